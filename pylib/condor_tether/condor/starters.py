"""Recognise HTCondor's starters among the processes."""

from __future__ import annotations

import contextlib
import functools
import os

from ..handles import Pid
from ..linux import peeking, processes
from ..linux.processes import Process

NAME = "condor_starter"
_PARENTS = ("condor_startd", "condor_schedd")
READ_SECONDS = 3
LOCAL = "local"  # stands for the slot of a job in the local universe, which has none


def is_starter(process: Process, master: int) -> bool:
    """Of this node's schedd or own startd. A glidein's, a container's or a second startd's slots have our names."""
    above = daemon_above(process, master)
    return bool(above and (above.name == "condor_schedd" or is_startd(above, master)))


def daemon_above(starter: Process, master: int) -> Process | None:
    """Whichever of the master's startds and schedds has started it, if it is a starter."""
    above = processes.look(starter.parent) if _is_roots(starter, NAME) else None
    return above if above and above.parent == master and any(_is_roots(above, name) for name in _PARENTS) else None


def is_startd(process: Process, master: int) -> bool:
    ours = process.parent == master and _is_roots(process, "condor_startd")
    return ours and b"-local-name" not in _arguments(process.pid)


def _is_roots(process: Process, program: str) -> bool:
    """A name proves nothing, and a master that is pid 1 adopts every orphan. By sudo, the uid alone proves as little.

    HTCondor's daemons keep the real uid 0. An upgrade gives the executable's name a suffix. The kernel does not show
    that name once a process is exiting, or in a container without CAP_SYS_PTRACE.
    """
    if process.name != program or processes.real_uid(process.pid.number) != 0:
        return False
    return os.path.basename(processes.link(process.pid.number, "exe") or program).startswith(program)


def starter_above(process: Process, master: int) -> Process | None:
    return next((above for above in processes.ancestors(process) if is_starter(above, master)), None)


def is_daemon(process: Process) -> bool:
    """One that starts jobs, in any HTCondor on this node. By name, so it can only make us leave a process alone."""
    return process.name in (NAME, "condor_schedd", "condor_master")


def slot_of(starter: Process) -> str | None:
    """Such as "slot1_2", or "" if the startd has one slot and names none. None if it serves no job.

    The startd also runs a starter with -classad, only to learn what starters can do.
    """
    arguments = _arguments(starter.pid)
    if b"-classad" in arguments or arguments == [b""]:
        return None
    return LOCAL if local_job(starter.pid) else _option(starter.pid, b"-slot-name", b"-a").partition("@")[0]


def local_job(starter: Pid) -> tuple[str, str] | None:
    """The address of the schedd that has started it, and its job's id."""
    job = f"{_option(starter, b'-job-cluster')}.{_option(starter, b'-job-proc')}"
    return (address, job) if (address := _option(starter, b"-schedd-addr")) else None


def has_schedd(starter: Pid) -> bool:
    """Nobody can say whose a job without one is, or that it is over: one that is fetched, on demand, or backfill."""
    return bool(local_job(starter)) or not _option(starter, b"-job-input-ad", b"-job-keyword")


def _option(daemon: Pid, *names: bytes) -> str:
    arguments = _arguments(daemon)
    return next((os.fsdecode(arguments[arguments.index(name) + 1]) for name in names if name in arguments[:-1]), "")


def is_helper(child: Process, starter: Process) -> bool:
    """Such as a fork that transfers files. A job may have any name, and by sudo any uid."""
    number = child.pid.number
    if not child.name.startswith("condor_"):
        return False
    return processes.real_uid(number) == 0 or processes.link(number, "exe") == processes.link(starter.pid.number, "exe")


def _arguments(daemon: Pid) -> list[bytes]:
    with contextlib.suppress(ProcessLookupError):
        return _command_line(daemon).split(b"\0")
    return [b""]


@functools.lru_cache(maxsize=1024)
def _command_line(daemon: Pid) -> bytes:
    line = peeking.peek("cmdline", [daemon.number], READ_SECONDS, trusted=True).get(daemon.number)
    if line is None:
        raise TimeoutError(f"cannot read the command line of HTCondor's process {daemon.number}")
    if not line:
        raise ProcessLookupError  # it is exiting or only just executing, which must not be remembered
    return line
