"""The journal, and what is told from it."""
