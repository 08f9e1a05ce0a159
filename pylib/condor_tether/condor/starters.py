"""Recognise HTCondor's starters among the processes."""

from __future__ import annotations

import os

from ..linux import peeking, processes
from ..linux.processes import Process


def is_starter(process: Process, master: int) -> bool:
    """Of this node's own startd, and not of a glidein's, a container's or a second one: their slots have our names."""
    startd = processes.look(process.parent) if process.name == "condor_starter" else None
    if not (startd and startd.name == "condor_startd" and startd.parent == master):
        return False
    return b"-local-name" not in _arguments(startd)


def starter_above(process: Process, master: int) -> Process | None:
    return next((above for above in processes.ancestors(process) if is_starter(above, master)), None)


def is_daemon(process: Process) -> bool:
    """One that starts jobs, in any HTCondor on this node. By name, so it can only make us leave a process alone."""
    return process.name in ("condor_starter", "condor_schedd", "condor_master")


def slot_of(starter: Process) -> str | None:
    """Such as "slot1_2", or "" if the startd has one slot and names none. None if it serves no job.

    The startd also runs a starter with -classad, only to learn what starters can do.
    """
    arguments = _arguments(starter)
    if b"-classad" in arguments or arguments == [b""]:
        return None
    for option in (b"-slot-name", b"-a"):
        if option in arguments[:-1]:
            return os.fsdecode(arguments[arguments.index(option) + 1]).partition("@")[0]
    return ""


def _arguments(process: Process) -> list[bytes]:
    number = process.pid.number
    if (line := peeking.peek("cmdline", [number], 1).get(number)) is None:
        raise TimeoutError(f"cannot read the command line of {process.name} {number}")
    return line.split(b"\0")
