"""Logins wait for the daemon, also on a node whose cores are all taken. Most of all they do while it starts."""

from __future__ import annotations

import contextlib
import os

STARTING, SERVING = -20, -5


def take(niceness: int) -> None:
    """For the daemon's threads, and for its session if that is its keeper's own."""
    with contextlib.suppress(OSError):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.setpriority(os.PRIO_PROCESS, int(thread), niceness)
        # With the scheduler's autogroups, a process's own niceness counts only within its session.
        if os.getsid(0) == os.getppid():
            with open("/proc/self/autogroup", "w") as file:
                file.write(str(niceness))
