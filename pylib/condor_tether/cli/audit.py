"""Sum up what jobs left behind, by user and by job, to help decide whether to enforce."""

from __future__ import annotations

import argparse
import os
import pwd
from typing import Any, Callable

from .. import codec
from ..condor import collector, config
from ..errors import TetherError
from ..reports import journal
from ..reports.leaks import EARLIER, Leak, Leaks
from ..text import count
from .common import add_json_option, print_json, print_table, say

SHOWN_JOBS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pool", action="store_true", help="every worker, through the collector")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    nodes, leaks = _of_pool() if arguments.pool else _of_node()
    if os.geteuid() != 0:
        user = pwd.getpwuid(os.geteuid()).pw_name
        leaks = [leak for leak in leaks if leak.owner == user]
    report = {
        "nodes": nodes,
        "users": _totals(leaks, lambda leak: {"owner": leak.owner}),
        "jobs": _totals(leaks, lambda leak: {"owner": leak.owner, "job": leak.job, "schedd": leak.schedd}),
    }
    (print_json if arguments.json else _show)(report)
    return 0


def _of_pool() -> tuple[list[str], list[Leak]]:
    parts = collector.fetch(collector.AUDIT)
    return sorted(part["node"] for part in parts), [codec.decode(Leak, row) for part in parts for row in part["leaks"]]


def _of_node() -> tuple[list[str], list[Leak]]:
    loaded = config.load()
    try:
        return [loaded.node], Leaks(journal.read(loaded.settings.journal)).rows()
    except OSError as error:
        raise TetherError(
            f"cannot read {loaded.settings.journal}: {error.strerror}. Use --pool, or ask root."
        ) from None


def _totals(leaks: list[Leak], group_of: Callable[[Leak], dict[str, str]]) -> list[dict[str, Any]]:
    groups: dict[tuple[tuple[str, str], ...], list[Leak]] = {}
    for leak in leaks:
        groups.setdefault(tuple(group_of(leak).items()), []).append(leak)
    totals: list[dict[str, Any]] = [
        {
            **dict(group),
            "jobs": len({(leak.schedd, leak.job) for leak in members if leak.job != EARLIER}),
            "nodes": len({leak.node for leak in members}),
            "leaked": sum(leak.leaked for leak in members),
            "ended": sum(leak.ended for leak in members),
            "core_hours": round(sum(leak.cpu_seconds for leak in members) / 3600, 6),
        }
        for group, members in groups.items()
    ]
    return sorted(totals, key=lambda total: (-total["core_hours"], -total["leaked"], -total["ended"]))


def _show(report: dict[str, Any]) -> None:
    if not report["users"]:
        say(f"No job has left anything behind on the {count(len(report['nodes']), 'node')} that reported.")
        return
    for rows, names in (
        (report["users"], ["owner", "jobs"]),
        (report["jobs"][:SHOWN_JOBS], ["job", "schedd", "owner"]),
    ):
        names += ["nodes", "leaked", "ended"]
        cells = [[*(str(row[name]) for name in names), f"{row['core_hours']:.3f}"] for row in rows]
        print_table([[*(name.upper() for name in names), "CORE-HOURS"], *cells])
        say()
    say(f"From {count(len(report['nodes']), 'node')}. Leaked processes were left running; core-hours are theirs.")
