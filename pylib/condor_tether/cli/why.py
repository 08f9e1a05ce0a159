"""Say whose a process is and on what evidence, why it is nobody's, or why it was ended."""

from __future__ import annotations

import argparse
import contextlib
from typing import Any

from ..errors import TetherError
from ..ownership.model.records import PERSON
from ..reports.narration import confinement, may_belong_to, moment, route, signal_name
from .common import add_json_option, ask_daemon, print_json, process_id, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", type=process_id, metavar="PID")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    answer = _ask(arguments.pid)
    if arguments.json:
        print_json(answer)
        return 0
    job = answer["job"]
    say(f"process {answer['pid']}: {answer['command']}")
    if answer["verdict"] == "job":
        if job["job"] == PERSON:
            say(f"It belongs to a login of {job['owner']}, which ends with that user's last job on this node.")
        else:
            say(f"It belongs to job {job['job']} of {job['owner']}, which is {job['state']}.")
        say(f"Route: {route(answer['route'])}")
        if answer.get("confinement"):
            say(f"It is {confinement(answer['confinement'])}.")
    elif answer["verdict"] == "ended":
        say(f"It was ended at {moment(answer['time'])}, with {signal_name(answer['signal'])}.")
        if job:
            say(f"It belonged to job {job['job']} of {job['owner']}.")
    elif answer["verdict"] == "suspect":
        jobs = list(dict.fromkeys(it["job"] for it in answer.get("jobs", [])))
        say(f"It {may_belong_to(jobs)}. Without proof, only `condor-tether end` will end it.")
    else:
        say("It is no job's.")
    say(f"Evidence: {answer['evidence']}.")
    return 0


def _ask(pid: str) -> dict[str, Any]:
    """A live process comes first, as numbers are used again."""
    try:
        return ask_daemon("why", pid=pid)
    except TetherError:
        with contextlib.suppress(TetherError):
            if ended := ask_daemon("ended", pid=str(int(pid)))["process"]:
                return dict(ended)
        raise
