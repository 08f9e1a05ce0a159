"""Kernel interfaces, with no policy. Only `harm` acts on processes.

Start with `processes` and `cgroups`. `holdings` puts the two together, to list what a job holds. `peeking` has the
reads that a user can make hang. `sockets`, `sshd`, `ssh_clients` and `terminal_servers` show who stands at each end of
a connection. `grants` and `devices` read what a slot was given, and `leftovers` finds what outlives its processes.
"""
