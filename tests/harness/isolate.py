"""`python -m harness.isolate COMMAND...` runs a command that may make and kill cgroups and processes freely.

It gets its own mount, pid, net, ipc and cgroup namespaces, a fresh /proc, /run and /dev/shm, and the loopback
interface. /sys/fs/cgroup is a cgroup v2 subtree of its own, in which it runs in /init.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys

from . import cgroups

NAMESPACES = ["--mount", "--pid", "--net", "--ipc", "--cgroup"]

# Bash stays as pid 1 to reap orphans, so that the command has ordinary signal semantics.
INIT = """
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir -m 1777 /run/lock
    mount -t tmpfs tmpfs /dev/shm
    umount --recursive --lazy /sys
    mount -t sysfs sysfs /sys
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    ip link set lo up
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    TETHER_TEST_ISOLATED=1 "$@"
    exit
"""


def isolate(command: list[str]) -> int:
    _clear_abandoned()
    cgroup = cgroups.own(f"isolated-{os.getpid()}")
    cgroups.create(cgroup)
    try:
        unshare = ["setpriv", "--pdeathsig", "KILL", "unshare", *NAMESPACES, "--kill-child", "--mount-proc"]
        return subprocess.call([*cgroups.entering(cgroup), *unshare, "bash", "-ec", INIT, "isolate", *command])
    finally:
        cgroups.destroy(cgroup)


def _clear_abandoned() -> None:
    for cgroup in cgroups.own("").glob("isolated-*"):
        if not os.path.exists(f"/proc/{cgroup.name.partition('-')[2]}"):
            cgroups.destroy(cgroup)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(isolate(sys.argv[1:]))
