"""Requests from the wrapper, the hooks, PAM, the commands and the peers, as events."""
