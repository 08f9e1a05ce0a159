"""End a process that is not proved to be a job's, or what a job has here outside its slots, after showing it."""

from __future__ import annotations

import argparse
import sys

from ..errors import TetherError
from ..reports.narration import may_belong_to
from ..text import count
from . import tree
from .common import ask_daemon, job_id, process_id, require_root, say

_DECLINED = "nothing was ended. Answer y, or pass --yes."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("pid", nargs="?", type=process_id, metavar="PID", help="an unproved or an unowned process")
    target.add_argument("--job", type=job_id, metavar="JOB", help="all that this job has here outside its slots")
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask")


def run(arguments: argparse.Namespace) -> int:
    require_root("end")
    ended = _end_job(arguments.job, arguments.yes) if arguments.job else _end_suspect(arguments.pid, arguments.yes)
    say(f"Ended {count(ended, 'process')}.")
    return 0


def _end_suspect(pid: str, yes: bool) -> int:
    suspect = ask_daemon("end", pid=pid)
    whose = f", which {may_belong_to(suspect['jobs'])}" if suspect.get("jobs") else ""
    say(tree.HEADING)
    tree.show(f"processes of {suspect['user']}{whose}: {suspect['evidence']}", suspect)
    if not (yes or _agrees()):
        raise TetherError(_DECLINED)
    result = ask_daemon("end", pid=pid, confirm=suspect["token"])
    if not result["ended"]:
        raise TetherError(f"process {pid} is no longer what was shown. Nothing was ended.")
    return len(result["processes"])


def _end_job(job: str, yes: bool) -> int:
    if not (annexes := ask_daemon("end-job", job=job)["jobs"]):
        raise TetherError(f"job {job} has no process on this node outside its slots.")
    # Two submit hosts can each have a job of that number.
    if len(schedds := sorted({annex["schedd"] for annex in annexes})) > 1 and yes:
        raise TetherError(f"{' and '.join(schedds)} each have a job {job} here. Leave out --yes to choose.")
    chosen = []
    say(tree.HEADING)
    for schedd in schedds:
        own = [annex for annex in annexes if annex["schedd"] == schedd]
        for annex in own:
            tree.show(f"job {job} of {annex['owner']} from {schedd}, {annex['state']}", annex)
        chosen += own if yes or _agrees() else []
    if not chosen:
        raise TetherError(_DECLINED)
    ask_daemon("end-job", job=job, confirm=" ".join(annex["attempt"] for annex in chosen))
    return sum(len(annex["processes"]) for annex in chosen)


def _agrees() -> bool:
    print("End these processes? [y/N] ", end="", flush=True)
    agreed = sys.stdin.readline().strip().lower() in ("y", "yes")
    print(end="" if agreed else "\n")
    return agreed
