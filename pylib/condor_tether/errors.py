class TetherError(Exception):
    """A failure that the user can act on. The message states the fact, then a hint."""
