"""Show jobs' processes as a tree: on a worker its own, and on a submit host those on every node."""

from __future__ import annotations

import argparse
import json
import sys
import time
from typing import Any

from ..condor import summary
from ..errors import TetherError
from ..reports import survey
from . import common, tree
from .common import ask_daemon, is_selected, print_json, require_known, whose

_OF_A_JOB = ("job", "schedd", "owner", "attempt", "lead", "state")
CLEAR_SCREEN = "\x1b[H\x1b[2J"
REDRAW_NODE, REDRAW_POOL = 2, 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job", nargs="?", type=common.job_selection, metavar="JOB", help="only this job, or this cluster"
    )
    parser.add_argument("--user", metavar="NAME", help="only this user's jobs")
    parser.add_argument("--pool", action="store_true", help="every node, also when run on a worker")
    parser.add_argument("--watch", action="store_true", help="draw it again and again, until interrupted")
    parser.add_argument("--unowned", action="store_true", help="users' processes on this node that are no job's")
    common.add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.unowned:
        return _run_unowned(arguments)
    is_pool = arguments.pool or not common.is_worker()
    make, show = (of_pool, tree.show_pool) if is_pool else (_of_node, tree.show_node)
    report = make(arguments.job, arguments.user)
    is_empty = not (report["jobs"] or report["suspects"])
    if arguments.user and is_empty:
        require_known(whose(arguments.user))
    if arguments.job and is_empty and not report.get("gaps"):
        job, where = common.job_id(arguments.job), "any worker" if is_pool else "this node"
        raise TetherError(f"job {job} has no process on {where} that you may see. `explain` tells its past.")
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
        time.sleep(REDRAW_POOL if is_pool else REDRAW_NODE)
        report = make(arguments.job, arguments.user)


def _of_node(job: str | None, user: str | None) -> dict[str, Any]:
    owner, report = whose(user) if user else None, ask_daemon("ps")
    for part, name in (("jobs", "owner"), ("suspects", "user")):
        report[part] = [it for it in report[part] if _has(it, job) and owner in (None, it[name])]
    return report


def of_pool(job: str | None, user: str | None) -> dict[str, Any]:
    owner = whose(user)
    found = survey.processes(job and job.partition(".")[0], owner)
    jobs: dict[str, dict[str, Any]] = {}
    suspects = []
    places = [place for place in found.parts if _has(place, job) and owner in (None, place["owner"])]
    if not _name_programs(places):
        found.roster.notes.append("A program shown as - is not named in its job's ad. `ps` on its worker names it.")
    for place in sorted(places, key=lambda it: (it["node"] != it["lead"], it["node"], it["place"] != "slot")):
        shown = {name: place[name] for name in ("node", "place", "slot", *tree.SUMMED, "processes")}
        shown["age_seconds"] = max(round(time.time() - place["time"]), 0)
        if place["place"] == "suspect":
            suspects.append({"user": place["owner"], "job": place["job"], "jobs": place["jobs"], **shown})
        else:
            entry = jobs.setdefault(place["attempt"], {**{name: place[name] for name in _OF_A_JOB}, "places": []})
            entry["places"].append(shown)
    if not jobs:
        _name_lists_that_lag(found, job)
    in_order = sorted(jobs.values(), key=lambda it: (it["schedd"], [part.zfill(10) for part in it["job"].split(".")]))
    return {"nodes": found.nodes, "jobs": in_order, "suspects": suspects, **common.coverage(found)}


def _name_programs(places: list[survey.Part]) -> bool:
    """From the jobs' own ads. Returns whether each process has a name."""
    rows = [(place, process, process.pop("program_number", None)) for place in places for process in place["processes"]]
    wanted = [(place, it, number) for place, it, number in rows if it["program"] is None and number is not None]
    since = min((place["since"] for place, _, _ in wanted), default=0)
    known = summary.programs_of({(place["schedd"], place["job"]) for place, _, _ in wanted}, since)
    for place, process, number in wanted:
        process["program"] = known[place["schedd"], place["job"]].get((place["attempt"], place["node"]), {}).get(number)
    return all(process["program"] is not None for _, process, _ in rows)


def _name_lists_that_lag(found: survey.Survey, job: str | None) -> None:
    """A list is seconds old at best, so a job that it lacks may well run."""
    listed = {place["job"] for place in found.parts if place["place"] != "suspect"}
    for node, worker in found.roster.workers.items():
        if any(is_selected(held, job) for held in {str(slot.get("JobId")) for slot in worker.slots} - listed):
            found.reasons.setdefault(node, "a slot has such a job, whose processes are not listed yet")


def _has(entry: dict[str, Any], selection: str | None) -> bool:
    """For a job, or for a suspect with all the jobs that it may belong to."""
    return any(is_selected(job, selection) for job in (entry["job"], *entry.get("jobs", ())))


def _run_unowned(arguments: argparse.Namespace) -> int:
    if arguments.job or arguments.watch or arguments.pool:
        raise TetherError("--unowned shows this node once. It goes only with --user and --json.")
    report = ask_daemon("unowned")
    report["unowned"] = [process for process in report["unowned"] if arguments.user in (None, process["user"])]
    if not report["unowned"]:
        require_known(arguments.user)
    (print_json if arguments.json else tree.show_unowned)(report)
    return 0
