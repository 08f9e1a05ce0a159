"""Every call that signals, kills, moves, freezes, limits or removes. Only the enforcer may import this.

Each names its target in a way that cannot come to mean another: a pidfd, or a cgroup with its inode.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Callable

from ..handles import CGROUP_PREFIX, Cgroup, Holding, IpcObject, Pid
from . import cgroups, holdings, libc, namespaces, processes, refusal

_PIDFD_SEND_SIGNAL, _IPC_RMID, _MNT_DETACH = 424, 0, 2
# Python's own, where it has one, avoids the cost of ctypes.
_send: Callable[[int, int], object] = getattr(
    signal, "pidfd_send_signal", lambda pidfd, number: libc.call("syscall", _PIDFD_SEND_SIGNAL, pidfd, number, None, 0)
)


def signal_each(holding: Holding, signals: Sequence[int], allows: Callable[[int], bool]) -> int:
    """Signal each member that `allows` names by its number at that moment, and return how many that were."""
    inside = cgroups.numbers(holding.cgroup) if holding.cgroup else []
    listed, sent = set(inside), 0
    for pid in holding.family:
        if pid.number not in listed and processes.alive(pid):
            sent += _signal_batch({pid.number: processes.open_pidfd(pid)}, signals, allows)
    # One listing of the cgroup vouches for a whole batch of pidfds, in place of a look at each process.
    size = max(1, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)
    for first in range(0, len(inside), size):
        pidfds: dict[int, int | None] = {}
        try:
            for number in inside[first : first + size]:
                pidfds[number] = processes.pidfd_by_number(number)
            # Listed after the opening. So a pidfd names the listed process, or one that is dead and takes no signal.
            still = set(cgroups.numbers(holding.cgroup)) if holding.cgroup else set()
        except OSError:
            _signal_batch(pidfds, (), lambda number: False)
            raise
        sent += _signal_batch(pidfds, signals, lambda number: number in still and allows(number))  # noqa: B023
    return sent


def _signal_batch(pidfds: dict[int, int | None], signals: Sequence[int], allows: Callable[[int], bool]) -> int:
    """Closes the pidfds."""
    sent = 0
    try:
        for number, pidfd in pidfds.items():
            if pidfd is not None and allows(number):
                try:
                    for each in signals:
                        _send(pidfd, each)
                    sent += 1
                except (ProcessLookupError, PermissionError):  # contextlib.suppress would slow a crowd by an eighth
                    continue
        return sent
    finally:
        for pidfd in pidfds.values():
            if pidfd is not None:
                os.close(pidfd)


def kill_cgroup(cgroup: Cgroup) -> None:
    _control(cgroup, "cgroup.kill", 1)


def freeze_cgroup(cgroup: Cgroup, frozen: bool) -> None:
    _control(cgroup, "cgroup.freeze", int(frozen))


def limit(cgroup: Cgroup, memory_mb: int, cpus: int, swap: bool) -> bool:
    """As HTCondor limits a slot. Zero lifts a limit. Returns whether one is set: the node may lack the controllers."""
    parent = posixpath.dirname(cgroup.path)
    for controller, wanted in (("memory", memory_mb), ("cpu", cpus)):
        # HTCondor hands them down for its first job, which a node with only guests has not had.
        for path in (posixpath.dirname(parent), parent) if wanted else ():
            with contextlib.suppress(OSError):
                _write(cgroups.at(path), "cgroup.subtree_control", f"+{controller}")
    memory = _control(cgroup, "memory.max", memory_mb << 20 or "max")
    _control(cgroup, "memory.swap.max", 0 if memory_mb and not swap else "max")
    weight = _control(cgroup, "cpu.weight", min(100 * cpus, 10_000) or 100)
    offered = processes.read(f"{parent}/cgroup.controllers").split() if cgroups.exists(cgroup) else []
    if memory_mb and not memory and b"memory" in offered:
        raise OSError(f"the memory controller cannot be handed down to {cgroup.path}")
    return bool((memory and memory_mb) or (weight and cpus))


def make_cgroup(parent: str, name: str) -> Cgroup:
    os.makedirs(path := f"{parent}/{CGROUP_PREFIX}{name}", exist_ok=True)
    return cgroups.at(path)


def remove_cgroup(cgroup: Cgroup) -> bool:
    """Whether it is gone. The kernel refuses while a process is inside."""
    if cgroup.ours and cgroups.exists(cgroup):
        for path in reversed(list(cgroups.subtree(cgroup.path))):
            with contextlib.suppress(OSError):
                os.rmdir(path)
    return not cgroups.exists(cgroup)


def move(cgroup: Cgroup, pid: Pid) -> bool:
    """Put one process into the cgroup. False if it lives on outside."""
    if processes.alive(pid):
        with contextlib.suppress(OSError):
            _write(cgroup, "cgroup.procs", pid.number)
            return True
    return not processes.alive(pid)


def take(holding: Holding, newcomers: Holding, may_move: Callable[[int], bool]) -> Holding:
    """Move the newcomers and their descendants in, with their CPU time. What cannot be moved is followed instead."""
    moved: dict[Pid, float] = {}
    # Each round can miss what was forked during it.
    while holding.cgroup:
        newcomers, inside = holdings.trace(newcomers), set(cgroups.numbers(holding.cgroup))
        outside = (pid for pid in newcomers.family if pid.number not in inside and pid not in moved)
        fresh = [process for process in _find_all(outside) if may_move(process.pid.number)]
        if not fresh:
            return replace(holding, past_cpu=holding.past_cpu + sum(moved.values()))
        if not all([move(holding.cgroup, process.pid) for process in fresh]):
            break
        moved.update((process.pid, process.cpu + process.reaped_cpu) for process in fresh)
    newcomers = holdings.trace(newcomers)
    return holding.following([p for p in newcomers.family if may_move(p.number)], next(iter(newcomers.sessions), None))


def remove_ipc(found: IpcObject) -> None:
    if found.kind == "file":
        if os.lstat(found.name).st_ino == found.inode:
            os.unlink(found.name)
    elif found.kind == "sem":
        libc.call("semctl", int(found.name), 0, _IPC_RMID)
    else:
        libc.call(f"{found.kind}ctl", int(found.name), _IPC_RMID, None)


def remove_namespace(pin: namespaces.Pin) -> None:
    """The kernel then drops the namespace with its sockets and virtual interfaces, and hands real ones back."""
    path = f"{namespaces.PINS}/{pin.name}"
    libc.call("umount2", os.fsencode(path), _MNT_DETACH)
    os.unlink(path)


def refuse_login(root: Pid, text: str) -> None:
    """Returns when the login can no longer run anything. Its user is told why, if a tracer can be attached."""
    command = [sys.executable, "-I", "-m", refusal.__name__, str(root.number), str(root.start), text]
    tracer = subprocess.Popen(command, stdout=subprocess.PIPE)
    attached = tracer.stdout and tracer.stdout.readline()
    threading.Thread(target=tracer.communicate, daemon=True).start()
    if not attached:
        signal_each(Holding(family=(root,)), [signal.SIGKILL], lambda number: True)


def _find_all(pids: Iterable[Pid]) -> list[processes.Process]:
    return [process for process in map(processes.find, pids) if process]


def _control(cgroup: Cgroup, name: str, value: object) -> bool:
    """False if the cgroup, or that file in it, is not there."""
    if not cgroup.ours:
        raise PermissionError(f"{cgroup.path} is not a cgroup of condor-tether")
    with contextlib.suppress(FileNotFoundError):
        _write(cgroup, name, value)
        return True
    return False


def _write(cgroup: Cgroup, name: str, value: object) -> None:
    with contextlib.ExitStack() as descriptors:
        directory = os.open(cgroup.path, os.O_PATH | os.O_DIRECTORY)
        descriptors.callback(os.close, directory)
        if os.fstat(directory).st_ino != cgroup.inode:
            raise FileNotFoundError(f"{cgroup.path} is now another cgroup")
        file = os.open(name, os.O_WRONLY, dir_fd=directory)
        descriptors.callback(os.close, file)
        os.write(file, str(value).encode())
