"""Sum up what jobs left behind, by user and by job, to help decide whether to enforce."""

from __future__ import annotations

import argparse
import contextlib
import re
import time
from dataclasses import replace
from datetime import datetime
from typing import Any, Callable

from ..condor import config, endings, history, job_lookup
from ..condor.roster import Roster, Wanted
from ..errors import TetherError
from ..reports import journal, survey
from ..reports.leaks import EARLIER, Leak, Leaks, sum_of
from ..reports.survey import Survey
from ..text import count
from . import common
from .common import print_json, print_table, say

SHOWN_JOBS = 20
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_ENDINGS = (endings.EXITED, endings.STOPPED, endings.UNKNOWN)
_WORST_FIRST = ("core_hours", "leaked", "suspects", "cores_busy", "ended")
_LEGEND = """\
ENDING: "exited" by itself, and these outlived it; or "stopped", by a removal, a hold, an eviction or a fault.
LEAKED were left running, and have used CORE-HOURS since. ENDED kept CORES-BUSY when they were ended.
UNPROVED may be the job's, and are left alone. One that several jobs may own is in each job's row."""

Row = tuple[Leak, str]  # with its job's ending


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pool", action="store_true", help="every worker, also when run on a worker")
    parser.add_argument("--user", metavar="NAME", help="only this user's jobs")
    parser.add_argument("--since", type=moment, metavar="WHEN", help="only jobs that ended since, as 7d or 2026-03-01")
    common.add_json_option(parser)


def moment(text: str) -> float:
    if ago := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text.strip().lower()):
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    with contextlib.suppress(ValueError, OverflowError):
        if "-" in text:
            return datetime.fromisoformat(text.strip().replace("Z", "+00:00")).timestamp()
    raise argparse.ArgumentTypeError(f"{text!r} is no time such as 90m, 12h, 7d, 2026-03-01 or 2026-03-01T08:00")


def run(arguments: argparse.Namespace) -> int:
    owner, of_pool = common.whose(arguments.user), arguments.pool or not common.is_worker()
    found = _of_pool(owner) if of_pool else _of_node(owner)
    everything = [leak for part in found.parts for leak in part["leaks"]]
    if not any(leak.owner == owner for leak in everything):
        common.require_known(owner)
    leaks, undated = select(everything, arguments.since, owner)
    for node in undated:
        found.reasons.setdefault(node, "the older leftovers are summed up, and cannot be split at that time")
    nodes = sorted({*found.nodes, *(part["node"] for part in found.parts)} - found.reasons.keys())
    report, rows = {"nodes": nodes, **common.coverage(found), "age_seconds": found.age}, _with_endings(leaks)
    report["users"] = _totals(rows, lambda leak: {"owner": leak.owner})
    # A suspect of several jobs is each one's, and counts once in any sum over jobs.
    rows = [(replace(leak, shared=0), ending) for leak, ending in rows]
    report["jobs"] = _totals(rows, lambda leak: {"owner": leak.owner, "job": leak.job, "schedd": leak.schedd})
    (print_json if arguments.json else _show)(report)
    if not (of_pool or arguments.json):
        common.say_if_only_this_node()
    return int(not report["complete"])


def _of_pool(owner: str | None) -> Survey:
    try:
        ends, notes = history.recent_ends(history.just_stopped(owner)), []
    except TetherError as error:
        ends, notes = [], [f"The schedd does not tell which jobs have just ended, so those may be lacking: {error}."]
    found = survey.leaks(ends)
    found.roster.notes += notes
    return found


def _of_node(owner: str | None) -> Survey:
    loaded, found = config.load(), Survey(Roster(Wanted()))
    path, gap = loaded.settings.journal, common.await_journal(owner=owner or "")
    found.reasons = {loaded.node: gap} if gap else {}
    try:
        found.parts = [{"node": loaded.node, "leaks": Leaks(journal.read(path)).rows()}]
        if next(journal.read(path), None) is None:
            found.roster.notes.append(f"{path} is empty: the daemon has noted no job here.")
    except OSError as error:
        raise TetherError(f"cannot read {path}: {error.strerror}. Use --pool, or ask root.") from None
    return found


def select(leaks: list[Leak], since: float | None, owner: str | None) -> tuple[list[Leak], set[str]]:
    """And the nodes that have a row which lies on both sides of `since`."""
    leaks = [leak for leak in leaks if owner in (None, leak.owner)]
    if since is None:
        return leaks, set()
    start = int(since)
    undated = {leak.node for leak in leaks if leak.first < start <= leak.last}
    return [leak for leak in leaks if leak.first >= start], undated


def _with_endings(leaks: list[Leak]) -> list[Row]:
    open_ones = [leak for leak in leaks if leak.job != EARLIER and not leak.stopped]
    since = min((leak.last for leak in open_ones), default=0)
    ads = job_lookup.job_ads({(leak.schedd, leak.job) for leak in open_ones}, since, endings.WANTED)
    return [
        (leak, endings.STOPPED if leak.stopped else endings.of_attempt(ads.get((leak.schedd, leak.job)), leak.last))
        for leak in leaks
    ]


def _totals(rows: list[Row], group_of: Callable[[Leak], dict[str, str]]) -> list[dict[str, Any]]:
    groups: dict[tuple[tuple[str, str], ...], dict[str, list[Leak]]] = {}
    for leak, ending in rows:
        groups.setdefault(tuple(group_of(leak).items()), {}).setdefault(ending, []).append(leak)
    totals: list[dict[str, Any]] = [
        {
            **dict(group),
            **_figures([leak for leaks in by_ending.values() for leak in leaks]),
            "endings": [{"ending": it, **_figures(by_ending[it])} for it in _ENDINGS if it in by_ending],
        }
        for group, by_ending in groups.items()
    ]
    return sorted(totals, key=lambda it: [-(it[name] or 0) for name in _WORST_FIRST])


def _figures(leaks: list[Leak]) -> dict[str, Any]:
    return {
        "jobs": len({(leak.schedd, leak.job) for leak in leaks if leak.job != EARLIER}),
        "nodes": len({leak.node for leak in leaks}),
        "leaked": sum(leak.leaked for leak in leaks),
        "ended": sum(leak.ended for leak in leaks),
        "suspects": sum(leak.suspects - leak.shared for leak in leaks),
        "core_hours": round(sum(leak.cpu_seconds for leak in leaks) / 3600, 6),
        "cores_busy": sum_of(leak.cores for leak in leaks),
    }


def _show(report: dict[str, Any]) -> None:
    nodes = count(len(report["nodes"]), "node")
    if report["users"]:
        _show_table(report["users"], ["owner", "ending", "jobs"])
        _show_table(report["jobs"][:SHOWN_JOBS], ["job", "schedd", "owner", "ending"])
        say(*_LEGEND.splitlines(), f"From {nodes}.")
    elif report["nodes"]:
        say(f"No job has left anything behind on the {nodes} that reported.")
    common.show_coverage(report)


def _show_table(totals: list[dict[str, Any]], names: list[str]) -> None:
    rows = [[*(name.upper() for name in names), "NODES", "LEAKED", "CORE-HOURS", "ENDED", "CORES-BUSY", "UNPROVED"]]
    for row in ({**total, **part} for total in totals for part in total["endings"]):
        hours = f"{row['core_hours']:.3f}" if row["leaked"] or row["core_hours"] else "-"
        cores = "-" if row["cores_busy"] is None else f"{row['cores_busy']:.1f}"
        cells = [*(row[name] for name in (*names, "nodes", "leaked")), hours, row["ended"], cores, row["suspects"]]
        rows.append(list(map(str, cells)))
    print_table(rows)
    say("")
