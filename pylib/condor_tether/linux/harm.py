"""Every call that signals, kills, moves, freezes, limits or removes. Only the enforcer may import this.

Each names its target in a way that cannot come to mean another: a pidfd, an open folder of /proc, or a cgroup with its
inode. For a move and for a thread's CPUs the kernel takes only a number. Those are checked before and after, and undone
if the number has passed to a new process in between.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import resource
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Callable

from ..handles import CGROUP_PREFIX, Cgroup, Holding, IpcObject, Pid
from ..ownership.model.resources import Confinement, Controls
from . import cgroups, devices, holdings, libc, placeholder, processes

FOLDER_PREFIX = "condor-tether-"
_TERMINAL = re.compile(r"/dev/pts/[0-9]+")
_PIDFD_SEND_SIGNAL, _IPC_RMID = 424, 0
# conda-forge's Python 3.9 lacks this call too, as it does `libc.pidfd_open`.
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


def warn(numbers: list[int], uid: int, text: str) -> None:
    """On those of the processes' terminals that are that user's. One that takes no output is passed over."""
    files = {processes.link(number, f"fd/{descriptor}") for number in numbers for descriptor in (0, 1, 2)}
    for path in filter(_TERMINAL.fullmatch, files):
        with contextlib.suppress(OSError):
            terminal = os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                if os.fstat(terminal).st_uid == uid:
                    os.write(terminal, os.fsencode(f"\r\n{text}\r\n"))
            finally:
                os.close(terminal)


def kill_cgroup(cgroup: Cgroup) -> None:
    _control(cgroup, "cgroup.kill", 1)


def freeze_cgroup(cgroup: Cgroup, frozen: bool) -> None:
    _control(cgroup, "cgroup.freeze", int(frozen))


def limit(cgroup: Cgroup, controls: Controls) -> bool:
    """Returns whether a limit is set: the node may lack the controllers."""
    parent, has_max = posixpath.dirname(cgroup.path), controls.memory_max is not None
    for controller, wanted in (("memory", has_max or controls.memory_low), ("cpu", controls.cpu_weight)):
        # HTCondor hands them down for its first job, which a node with only guests has not had.
        for path in (posixpath.dirname(parent), parent) if wanted else ():
            with contextlib.suppress(OSError):
                _write(cgroups.at(path), "cgroup.subtree_control", f"+{controller}")
    _control(cgroup, "memory.swap.max", "max" if controls.swap_max is None else controls.swap_max)
    memory = _control(cgroup, "memory.max", controls.memory_max if has_max else "max")
    _control(cgroup, "memory.low", controls.memory_low)
    weight = _control(cgroup, "cpu.weight", controls.cpu_weight or 100)
    offered = processes.read(f"{parent}/cgroup.controllers").split() if cgroups.exists(cgroup) else []
    if has_max and not memory and b"memory" in offered:
        raise OSError(f"the memory controller cannot be handed down to {cgroup.path}")
    return bool((memory and has_max) or (weight and controls.cpu_weight))


def shrink(cgroup: Cgroup, most: int) -> None:
    """It returns when the kernel has reclaimed or killed enough. The caller then sets the limit that is to stay."""
    _control(cgroup, "memory.max", most)


def hide_gpus(cgroup: Cgroup, but: tuple[str, ...] | None) -> None:
    """None lifts the filter. A device that is open stays usable."""
    _require_ours(cgroup)
    with contextlib.suppress(FileNotFoundError):  # the cgroup is gone, or had no filter
        if hidden := [] if but is None else devices.all_but(but):
            with devices.filter_against(hidden) as program:
                devices.command(devices.ATTACH, cgroup, program)
        elif devices.gpus():
            devices.command(devices.DETACH, cgroup)


def pin(pid: Pid, affinity: tuple[int, ...], oom_score: int, former: Confinement) -> None:
    """What we set before is replaced. Within the new CPUs, a process keeps those that it has chosen for itself."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError), contextlib.ExitStack() as opened:
        opened.callback(os.close, folder := os.open(f"/proc/{pid.number}", os.O_RDONLY | os.O_DIRECTORY))
        if not processes.alive(pid):  # only now is it certain whose folder that is
            return
        for thread in processes.threads(pid.number) if affinity or former.affinity else ():
            with contextlib.suppress(OSError):  # it is gone, or its cpuset has none of them
                _pin_thread(folder, thread, set(affinity), set(former.affinity))
        score = processes.oom_score(pid.number)
        if score != oom_score and (score == former.oom_score or (oom_score and score < oom_score)):
            with contextlib.suppress(OSError):
                _write_in(folder, "oom_score_adj", oom_score)


def _pin_thread(folder: int, thread: int, cpus: set[int], former: set[int]) -> None:
    def is_there() -> bool:
        return os.access(f"task/{thread}", os.F_OK, dir_fd=folder)

    current, allowed = os.sched_getaffinity(thread), cpus or os.sched_getaffinity(0)
    if (current == former or (cpus and not current <= allowed)) and is_there():
        os.sched_setaffinity(thread, allowed if current == former else current & allowed or allowed)
        if not is_there() and (successor := processes.look(thread)):
            os.sched_setaffinity(thread, os.sched_getaffinity(successor.parent))


def make_folder(parent: str) -> str:
    """For anyone to write in, inside one that only root can enter. So it is reached only where it is mounted."""
    os.mkdir(path := f"{tempfile.mkdtemp(prefix=FOLDER_PREFIX, dir=parent)}/inside")
    os.chmod(path, 0o1777)
    return path


def remove_folder(path: str) -> None:
    """By `rm`, which follows no link and takes any depth."""
    with contextlib.suppress(FileNotFoundError):
        status = os.lstat(outer := posixpath.dirname(path))
        ours = posixpath.basename(outer).startswith(FOLDER_PREFIX) and (status.st_uid, status.st_mode) == (0, 0o40700)
        if ours and subprocess.run(["rm", "-rf", "--one-file-system", outer], capture_output=True).returncode:
            raise OSError(f"cannot remove {outer}")


@contextlib.contextmanager
def session_kept(scope: Cgroup, annex: Cgroup) -> Iterator[None]:
    """Leave a placeholder in a logind session, while its login is moved from there into the annex."""
    command = [sys.executable, "-IS", placeholder.__file__, annex.path]
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=quiet, env={}, start_new_session=True)
    try:
        with contextlib.suppress(OSError):
            _write(scope, "cgroup.procs", process.pid)
        yield
    finally:
        threading.Thread(target=process.communicate, daemon=True).start()


def make_cgroup(parent: str, name: str) -> Cgroup:
    os.makedirs(path := f"{parent}/{CGROUP_PREFIX}{name}", exist_ok=True)
    return cgroups.at(path)


def enclose(pid: Pid, mount: str, name: str) -> Cgroup | None:
    """Move the process into a cgroup of that name below its own. None without a tree, or if it is gone."""
    own = cgroups.name_of(pid.number)
    if not (mount and own and processes.alive(pid)) or cgroups.slot_above(mount + own):
        return None
    cgroup = make_cgroup((mount + own).rstrip("/"), name)
    return cgroup if move(cgroup, pid) or not remove_cgroup(cgroup) else None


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
            if (successor := processes.look(pid.number)) and successor.pid != pid:
                _move_back(successor, cgroup)
            return True
    return not processes.alive(pid)


def _move_back(successor: processes.Process, cgroup: Cgroup) -> None:
    """It was born a moment ago, and so in its parent's cgroup."""
    here, home = cgroups.name_of(successor.pid.number), cgroups.name_of(successor.parent)
    if here and home and cgroup.path.endswith(here):
        _write(cgroups.at(cgroup.path.removesuffix(here) + home), "cgroup.procs", successor.pid.number)


def take(holding: Holding, newcomers: Holding, may_move: Callable[[int], bool]) -> Holding:
    """Move the newcomers and their descendants in, with their CPU time. What cannot be moved is followed instead."""
    moved: dict[Pid, float] = {}
    # Each round can miss what was forked during it.
    while holding.cgroup:
        newcomers, inside = holdings.trace(newcomers), set(cgroups.numbers(holding.cgroup))
        outside = (pid for pid in newcomers.family if pid.number not in inside and pid not in moved)
        fresh = [process for process in map(processes.find, outside) if process and may_move(process.pid.number)]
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


def _control(cgroup: Cgroup, name: str, value: object) -> bool:
    """False if the cgroup, or that file in it, is not there."""
    _require_ours(cgroup)
    with contextlib.suppress(FileNotFoundError):
        _write(cgroup, name, value)
        return True
    return False


def _require_ours(cgroup: Cgroup) -> None:
    if not cgroup.ours:
        raise PermissionError(f"{cgroup.path} is not a cgroup of condor-tether")


def _write(cgroup: Cgroup, name: str, value: object) -> None:
    with cgroups.opened(cgroup) as directory:
        _write_in(directory, name, value)


def _write_in(directory: int, name: str, value: object) -> None:
    file = os.open(name, os.O_WRONLY, dir_fd=directory)
    try:
        os.write(file, str(value).encode())
    finally:
        os.close(file)
