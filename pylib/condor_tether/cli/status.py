"""Show the daemon's state on this node, or on every worker."""

from __future__ import annotations

import argparse
from typing import Any

from ..condor import job_lookup, lost_jobs
from ..condor.roster import Worker
from ..errors import TetherError
from ..reports import survey
from ..text import count
from . import common
from .common import print_json, print_table, say

# By its name in JSON, each count's heading in the pool's table, and its meaning.
_COUNTS = {
    "runs": ("IN-SLOTS", "jobs in slots"),
    "annexes": ("OVER-SSH", "jobs with processes that came over ssh"),
    "guests": ("NO-SLOT", "of those have no slot here"),
    "suspects": ("UNPROVED", "logins or processes that may be a job's, and are left alone"),
    "stalled": ("STALLED", "stalled jobs"),
    "ghosts": ("BUSY-EMPTY", "Busy slots whose job is gone"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pool", action="store_true", help="every worker, also when run on a worker")
    parser.add_argument("--check", action="store_true", help="exit 1 unless every worker is healthy and enforces")
    common.add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.pool and common.is_worker():
        status = common.ask_daemon("status")
        (print_json if arguments.json else _show_node)(status)
        return int(arguments.check and not (status["healthy"] and status["mode"] == "enforce"))
    found = survey.workers()
    workers = [_row(node, it, found.reasons.get(node)) for node, it in sorted(found.roster.workers.items())]
    lost = _lost_jobs(found)
    report = {"workers": workers, "lost_jobs": lost, **common.coverage(found), "age_seconds": found.age}
    (print_json if arguments.json else _show_pool)(report)
    return int(not report["complete"] or (arguments.check and not all(worker["protected"] for worker in workers)))


def _lost_jobs(found: survey.Survey) -> list[dict[str, Any]]:
    running = []
    for schedd, jobs in job_lookup.running().items():
        if isinstance(jobs, TetherError):
            found.roster.notes.append(f"The schedd {schedd} does not tell which jobs it runs: {jobs}.")
        else:
            running += [(schedd, job) for job in jobs]
    return [job for job in lost_jobs.among(running, found.roster) if common.whose(None) in (None, job["owner"])]


def _show_node(status: dict[str, Any]) -> None:
    mode = "switched off" if status["off"] else f"in {status['mode']} mode"
    say(f"condor-tether {status['version']} on {status['node']} is {mode}, and tracks by {status['tracking']}.")
    if status["enforce_if"]:
        say(f"Only jobs for which TETHER_ENFORCE_IF is true are enforced: {status['enforce_if']}")
    print_table([[str(status[name]), meaning] for name, (_, meaning) in _COUNTS.items()])
    problems = [
        status["problem"],
        *status["settings_errors"],
        *(alarm["text"] for alarm in status["alarms"]),
        *(f"slot {entry['slot']} takes no job: {entry['reason']}" for entry in status["withheld"]),
    ]
    for problem in dict.fromkeys(filter(None, problems)):
        say(f"problem: {problem}")
    common.say_if_only_this_node()


def _row(node: str, worker: Worker, silence: str | None) -> dict[str, Any]:
    ad = worker.ad
    healthy = ad.get("TetherHealthy") is True and not silence
    return {
        "node": node,
        "version": ad.get("TetherVersion"),
        "mode": ad.get("TetherMode"),
        "enforce_if": ad.get("TetherEnforceIf"),
        "healthy": healthy,
        "protected": healthy and ad.get("TetherMode") == "enforce",
        "problem": silence or ad.get("TetherProblem", survey.NOT_SET_UP),
        "runs": sum(bool(slot.get("TetherAttempt")) for slot in worker.slots),
        "annexes": ad.get("TetherAnnexes"),
        "guests": ad.get("TetherGuests"),
        "suspects": ad.get("TetherSuspects", 0),
        "stalled": sum(slot.get("TetherStalled") is True for slot in worker.slots),
        "ghosts": sum(slot.get("TetherGhost") is True for slot in worker.slots),
    }


def _show_pool(report: dict[str, Any]) -> None:
    columns = ["node", "version", "mode", *_COUNTS, "problem"]
    workers = report["workers"]
    rows = [["-" if worker[name] is None else str(worker[name]) for name in columns] for worker in workers]
    print_table([[_COUNTS[name][0] if name in _COUNTS else name.upper() for name in columns], *rows])
    narrowed = [worker for worker in workers if worker["protected"] and worker["enforce_if"]]
    partly = f", {len(narrowed)} of them only for some jobs" if narrowed else ""
    say(f"Protected: {sum(worker['protected'] for worker in workers)} of {count(len(workers), 'worker')}{partly}.")
    for condition in dict.fromkeys(worker["enforce_if"] for worker in narrowed):
        nodes = survey.some([worker["node"] for worker in narrowed if worker["enforce_if"] == condition])
        say(f"On {nodes}, only jobs for which TETHER_ENFORCE_IF is true are enforced: {condition}")
    if unprotected := [worker["node"] for worker in workers if not worker["protected"]]:
        say(f"Not protected: {survey.some(unprotected)}.")
    say(*(job["text"] for job in report["lost_jobs"]))
    common.show_coverage(report)
