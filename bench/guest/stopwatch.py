"""Usage: stopwatch.py SOCKET

Runs each command that arrives on the socket, and answers with its exit status and duration. So the bench can take
turns between logins that come from inside different jobs.
"""

import os
import socket
import sys
import time

with socket.socket(socket.AF_UNIX) as link:
    link.connect(sys.argv[1])
    for line in link.makefile():
        command, began = line.split(), time.monotonic()
        _, status = os.waitpid(os.posix_spawnp(command[0], command, os.environ), 0)
        link.sendall(f"{status} {time.monotonic() - began}\n".encode())
