"""Kernel interfaces: cgroups, processes, sockets, namespaces, IPC. No policy."""
