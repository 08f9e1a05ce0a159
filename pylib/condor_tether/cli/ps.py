"""Show this node's processes as a tree, by job."""

from __future__ import annotations

import argparse
import json
import sys
import time
from typing import Any

from ..errors import TetherError
from ..reports.narration import confinement, short, size
from ..text import count
from . import tree
from .common import add_json_option, ask_daemon, job_id, print_json, say

CLEAR_SCREEN = "\x1b[H\x1b[2J"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", type=job_id, metavar="JOB", help="only this job")
    parser.add_argument("--watch", action="store_true", help="draw it again every two seconds, until interrupted")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    report = _report(arguments.job)
    if arguments.job and not (report["jobs"] or report["suspects"]):
        raise TetherError(
            f"job {arguments.job} has no process on this node that you may see. `condor-tether explain` tells its past."
        )
    if not arguments.watch:
        (print_json if arguments.json else _show)(report)
        return 0
    while True:
        if arguments.json:
            print(json.dumps(report))
        else:
            print(CLEAR_SCREEN if sys.stdout.isatty() else "\n", end="")
            _show(report)
        sys.stdout.flush()
        time.sleep(2)
        report = _report(arguments.job)


def _report(job: str | None) -> dict[str, Any]:
    report = ask_daemon("ps")
    for part in ("jobs", "suspects"):
        report[part] = [entry for entry in report[part] if job in (None, entry["job"])]
    return report


def _show(report: dict[str, Any]) -> None:
    say(tree.HEADING if report["jobs"] or report["suspects"] else f"No job has a process on {report['node']}.")
    for job in report["jobs"]:
        heading = f"job {job['job']} of {job['owner']}, {job['state']}, node 0 on {short(job['lead'])}"
        if total := job["total"]:
            heading += f"; on all nodes {count(total['processes'], 'process')}, {total['cpu_seconds']:.1f} CPU seconds"
            heading += f", peak {size(total['peak_memory'])}"
        say(heading + ("" if job["enforced"] else " (audit)"))
        for place in job["places"]:
            confined = f", {confinement(place['confinement'])}" if place.get("confinement") else ""
            say(f" {short(place['slot'] or place['place'])}{confined}")
            for line in tree.lines(place["processes"]):
                say(line)
    for suspect in report["suspects"]:
        say(f"suspect of {suspect['user']}: {suspect['evidence']}")
        for line in tree.lines(suspect["processes"]):
            say(line)
