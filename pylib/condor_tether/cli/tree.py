"""Draw processes as a tree."""

from __future__ import annotations

from typing import Any

from ..reports.narration import route, size
from .common import say

HEADING = f"  {'PID':>7} S {'CPU':>8} {'CORES':>5} {'MEMORY':>8}  COMMAND"


def show(processes: list[dict[str, Any]]) -> None:
    numbers = {process["pid"] for process in processes}
    children: dict[int | None, list[dict[str, Any]]] = {}
    for process in sorted(processes, key=lambda process: process["pid"]):
        children.setdefault(process["parent"] if process["parent"] in numbers else None, []).append(process)
    # A stack, since a job may nest deeper than Python recurses.
    pending = [(process, "", "") for process in reversed(children.get(None, []))]
    while pending:
        process, branch, below = pending.pop()
        hops = process.get("route", []) if not branch else []
        figures = f"{process['cpu_seconds']:>7.1f}s {process['cores']:>5.1f} {size(process['memory_bytes']):>8}"
        name = process.get("command") or process["program"] or "-"
        reached_by = f"  [{route(hops)}]" if len(hops) > 1 else ""
        say(f"  {process['pid']:>7} {process['state']} {figures}  {branch}{name}{reached_by}")
        for rank, child in enumerate(reversed(children.get(process["pid"], []))):
            pending.append((child, below + ("|- " if rank else "`- "), below[-120:] + ("|  " if rank else "   ")))
