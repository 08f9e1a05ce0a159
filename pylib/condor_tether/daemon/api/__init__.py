"""Turn requests into events for the core.

`server` reads the local sockets, and passes each request to `hooks`, `logins` or `commands`. `peers` answers other
workers' daemons.
"""
