"""A process that stays in a login's logind session, which sshd is about to leave, while the annex holds anything.

logind forgets a closed session whose scope is empty, and then removes the user's IPC objects and /run/user.
"""

import os
import select
import sys

NOBODY = 65534


def main(annex: str) -> None:
    sys.stdin.buffer.read()  # it ends when we are in the scope, and sshd is in the annex
    if os.fork():  # no descendant of the daemon's, whose family condor_master ends with it
        return
    events = os.open(f"{annex}/cgroup.events", os.O_RDONLY)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    changes = select.poll()
    changes.register(events, select.POLLPRI)
    while b"populated 1" in os.pread(events, 256, 0):
        changes.poll(60_000)


if __name__ == "__main__":
    main(sys.argv[1])
