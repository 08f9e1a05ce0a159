"""Show jobs' processes as a tree: on a worker its own, and on a submit host those on every node."""

from __future__ import annotations

import argparse
import json
import sys
import time
from typing import Any

from ..errors import TetherError
from ..ownership.model.records import PERSON
from ..reports.narration import confinement, may_belong_to, short, size
from ..text import count
from . import pool_ps, tree, unowned
from .common import (
    add_json_option,
    any_selected,
    ask_daemon,
    is_worker,
    job_selection,
    print_json,
    require_known,
    say,
    say_if_only_this_node,
    whose,
)

CLEAR_SCREEN = "\x1b[H\x1b[2J"
REDRAW_NODE, REDRAW_POOL = 2, 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", type=job_selection, metavar="JOB", help="only this job, or this cluster")
    parser.add_argument("--user", metavar="NAME", help="only this user's jobs")
    parser.add_argument("--pool", action="store_true", help="every node, also when run on a worker")
    parser.add_argument("--watch", action="store_true", help="draw it again and again, until interrupted")
    parser.add_argument("--unowned", action="store_true", help="users' processes on this node that are no job's")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.unowned:
        return unowned.run(arguments)
    of_pool = arguments.pool or not is_worker()
    make, show = (pool_ps.report, pool_ps.show) if of_pool else (_report, _show)
    report = make(arguments.job, arguments.user)
    is_empty = not (report["jobs"] or report["suspects"])
    if arguments.user and is_empty:
        require_known(whose(arguments.user))
    if arguments.job and is_empty and not report.get("gaps"):
        where = "any worker" if of_pool else "this node"
        job = arguments.job if "." in arguments.job else f"{arguments.job}.0"
        raise TetherError(
            f"job {job} has no process on {where} that you may see. `condor-tether explain` tells its past."
        )
    if not arguments.watch:
        (print_json if arguments.json else show)(report)
        return int(bool(report.get("gaps")))
    while True:
        if arguments.json:
            print(json.dumps(report))
        else:
            print(CLEAR_SCREEN if sys.stdout.isatty() else "\n", end="")
            show(report)
        sys.stdout.flush()
        time.sleep(REDRAW_POOL if of_pool else REDRAW_NODE)
        report = make(arguments.job, arguments.user)


def _report(job: str | None, user: str | None) -> dict[str, Any]:
    owner, report = whose(user) if user else None, ask_daemon("ps")
    for part, name in (("jobs", "owner"), ("suspects", "user")):
        report[part] = [it for it in report[part] if any_selected(it, job) and owner in (None, it[name])]
    return report


def _show(report: dict[str, Any]) -> None:
    say(tree.HEADING if report["jobs"] or report["suspects"] else f"No job has a process on {report['node']}.")
    for job in report["jobs"]:
        heading = f"job {job['job']} of {job['owner']}, {job['state']}, node 0 on {short(job['lead'])}"
        if job["job"] == PERSON:
            heading = f"the logins of {job['owner']}, adopted, {job['state']}"
        if total := job["total"]:
            heading += "; " if job["job"] == PERSON else "; on all nodes "
            heading += f"{count(total['processes'], 'process')}, {total['cpu_seconds']:.1f} CPU seconds"
            heading += f", peak {size(total['peak_memory'])}"
            heading += f", and {total['suspects']} unproved" if total.get("suspects") else ""
        say(heading + ("" if job["enforced"] else " (audit)"))
        for place in job["places"]:
            confined = f", {confinement(place['confinement'])}" if place["confinement"] else ""
            say(f" {short(place['slot'] or 'over ssh')}{confined}")
            tree.show(place["processes"])
    for suspect in report["suspects"]:
        say(f"unproved processes of {suspect['user']}, which {may_belong_to(suspect['jobs'])}: {suspect['evidence']}")
        tree.show(suspect["processes"])
    say_if_only_this_node()
