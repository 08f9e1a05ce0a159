"""The root daemon: it feeds the core, and carries out what that returns. `main` has the tour."""
