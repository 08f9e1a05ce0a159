"""The protocol between the daemons of different workers. It holds no ownership rules."""
