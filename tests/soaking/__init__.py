"""The soak, which `./soak` runs."""
