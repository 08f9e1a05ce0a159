"""Runs, attempts, logins, annexes and the rules between them. No I/O."""
