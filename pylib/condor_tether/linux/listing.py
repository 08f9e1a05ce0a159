"""Describe processes for the journal and the commands."""

from __future__ import annotations

from collections import Counter
from typing import Any

from . import load, peeking
from .processes import Process

# The most that one journal line names.
LISTED = 200
STATES = {"R": "running", "S": "sleeping", "D": "in disk wait", "T": "stopped", "t": "traced", "Z": "zombie"}


def describe(members: list[Process], seconds: float = 2) -> list[dict[str, Any]]:
    """Call it off the event loop. A command line that cannot be read in time gives way to the program's name."""
    commands = peeking.command_lines([process.pid.number for process in members], seconds)
    return [
        {
            "pid": process.pid.number,
            "parent": process.parent,
            "state": process.state,
            "cpu_seconds": round(process.cpu, 2),
            "cores": load.cores(process),
            "memory_bytes": process.memory,
            "program": process.name,
            "command": commands.get(process.pid.number) or f"[{process.name}]",
        }
        for process in members
    ]


def states(members: list[Process]) -> str:
    counts = Counter(STATES.get(process.state, "idle") for process in members)
    return ", ".join(f"{count} {state}" for state, count in counts.most_common())
