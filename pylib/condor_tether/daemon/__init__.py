"""The root daemon: gathers facts, has `ownership` decide, and acts."""
