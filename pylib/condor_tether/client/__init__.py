"""How the commands reach the daemon, and the paths that both use. The job's client is in C, in hooks/."""
