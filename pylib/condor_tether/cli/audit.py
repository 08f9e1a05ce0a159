"""Sum up what jobs left behind, by user and by job, to help decide whether to enforce."""

from __future__ import annotations

import argparse
import contextlib
import re
import time
from datetime import datetime
from typing import Any, Callable

from ..condor import config, endings, job_lookup
from ..errors import TetherError
from ..reports import journal, survey
from ..reports.leaks import EARLIER, Leak, Leaks, sum_of
from ..text import count
from .common import add_json_option, coverage, is_worker, print_json, print_table, say, show_coverage, whose

SHOWN_JOBS = 20
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_ENDINGS = (endings.EXITED, endings.STOPPED, endings.UNKNOWN)
_WORST_FIRST = ("core_hours", "leaked", "suspects", "cores_busy", "ended")
_LEGEND = """\
ENDING: "exited" by itself, and these outlived it; or "stopped", by a removal, a hold, an eviction or a fault.
LEAKED were left running, and have used CORE-HOURS since. ENDED kept CORES-BUSY when they were ended.
SUSPECTS may be the job's, and are left alone for want of proof. One that several jobs may own counts for each."""

Row = tuple[Leak, str]  # with its job's ending


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pool", action="store_true", help="every worker, also when run on a worker")
    parser.add_argument("--user", metavar="NAME", help="only this user's jobs")
    parser.add_argument(
        "--since",
        type=moment,
        metavar="WHEN",
        help="only jobs that ended since: 12h, 7d, 2026-03-01 or 2026-03-01T08:00",
    )
    add_json_option(parser)


def moment(text: str) -> float:
    if ago := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text.strip().lower()):
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    with contextlib.suppress(ValueError, OverflowError):
        if "-" in text:
            return datetime.fromisoformat(text.strip().replace("Z", "+00:00")).timestamp()
    raise argparse.ArgumentTypeError(f"{text!r} is no time such as 90m, 12h, 7d, 2026-03-01 or 2026-03-01T08:00")


def run(arguments: argparse.Namespace) -> int:
    owner = whose(arguments.user)
    report, leaks = (_of_pool if arguments.pool or not is_worker() else _of_node)(arguments.since, owner)
    rows = _with_endings(leaks)
    report["users"] = _totals(rows, lambda leak: {"owner": leak.owner})
    report["jobs"] = _totals(rows, lambda leak: {"owner": leak.owner, "job": leak.job, "schedd": leak.schedd})
    (print_json if arguments.json else _show)(report)
    return int(not report["complete"])


def _of_pool(since: float | None, owner: str | None) -> tuple[dict[str, Any], list[Leak]]:
    found = survey.leaks()
    leaks, undated = select([leak for part in found.parts for leak in part["leaks"]], since, owner)
    for node in undated:
        found.reasons.setdefault(node, "the older leftovers are summed up, and cannot be split at that time")
    nodes = sorted({*found.nodes, *(part["node"] for part in found.parts)} - found.reasons.keys())
    return {"nodes": nodes, **coverage(found), "age_seconds": found.age}, leaks


def _of_node(since: float | None, owner: str | None) -> tuple[dict[str, Any], list[Leak]]:
    loaded = config.load()
    path = loaded.settings.journal
    try:
        leaks, undated = select(Leaks(journal.read(path)).rows(), since, owner)
        is_empty = next(journal.read(path), None) is None
    except OSError as error:
        raise TetherError(f"cannot read {path}: {error.strerror}. Use --pool, or ask root.") from None
    gaps = ["The older leftovers are summed up, and cannot be split at that time."] if undated else []
    notes = [f"{path} is empty: the daemon has noted no job here."] if is_empty else []
    return {"nodes": [loaded.node], "complete": not gaps, "missing": [], "gaps": gaps, "notes": notes}, leaks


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
        "suspects": sum(leak.suspects for leak in leaks),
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
    if report.get("age_seconds", 0) > 10:
        say(f"Some workers' figures are {report['age_seconds']} s old.")
    show_coverage(report)


def _show_table(totals: list[dict[str, Any]], names: list[str]) -> None:
    rows = [[*(name.upper() for name in names), "NODES", "LEAKED", "CORE-HOURS", "ENDED", "CORES-BUSY", "SUSPECTS"]]
    for row in ({**total, **part} for total in totals for part in total["endings"]):
        hours = f"{row['core_hours']:.3f}" if row["leaked"] else "-"
        cores = "-" if row["cores_busy"] is None else f"{row['cores_busy']:.1f}"
        cells = [*(row[name] for name in (*names, "nodes", "leaked")), hours, row["ended"], cores, row["suspects"]]
        rows.append(list(map(str, cells)))
    print_table(rows)
    say("")
