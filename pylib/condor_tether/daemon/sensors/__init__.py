"""Answer the core's questions. They only look, and raise OSError or TetherError when they cannot tell."""
