"""`ps --unowned`: users' processes that are no job's."""

from __future__ import annotations

import argparse
from typing import Any

from ..errors import TetherError
from ..reports.narration import size
from .common import ask_daemon, print_json, require_known, say

_UNITS = ((86400, "d"), (3600, "h"), (60, "m"))


def run(arguments: argparse.Namespace) -> int:
    if arguments.job or arguments.watch or arguments.pool:
        raise TetherError("--unowned shows this node once. It goes only with --user and --json.")
    report = ask_daemon("unowned")
    report["unowned"] = [process for process in report["unowned"] if arguments.user in (None, process["user"])]
    if not report["unowned"]:
        require_known(arguments.user)
    (print_json if arguments.json else _show)(report)
    return 0


def _show(report: dict[str, Any]) -> None:
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for process in sorted(report["unowned"], key=lambda process: -process["cpu_seconds"]):
        origin = f"may be a job's: {process['suspect']}" if process["suspect"] else process["origin"]
        groups.setdefault((process["user"], origin), []).append(process)
    if not groups:
        say(f"No process that you may see on {report['node']} is outside a job.")
        return
    say(f"  {'PID':>7} S {'AGE':>6} {'CPU':>9} {'CORES':>5} {'MEMORY':>8}  COMMAND")
    for (user, origin), processes in groups.items():
        say(f"{user}, {origin}")
        for it in processes:
            use = f"{it['cpu_seconds']:>8.1f}s {it['cores']:>5.2f} {size(it['memory_bytes']):>8}"
            say(f"  {it['pid']:>7} {it['state']} {_age(it['age_seconds']):>6} {use}  {it['command']}")


def _age(seconds: float) -> str:
    return next((f"{seconds / length:.1f}{unit}" for length, unit in _UNITS if seconds >= length), f"{seconds:.0f}s")
