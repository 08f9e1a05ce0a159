"""Say whose a process is and on what evidence, or why it is nobody's."""

from __future__ import annotations

import argparse

from ..ownership.records import PERSON
from ..reports.narration import confinement, route
from .common import add_json_option, ask_daemon, print_json, process_id, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", type=process_id, metavar="PID")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    answer = ask_daemon("why", pid=arguments.pid)
    if arguments.json:
        print_json(answer)
        return 0
    job = answer["job"]
    say(f"process {answer['pid']}: {answer['command']}")
    if answer["verdict"] == "job":
        if job["job"] == PERSON:
            say(f"It belongs to a login of {job['owner']}, which ends with that user's last job on this node.")
        else:
            say(f"It belongs to job {job['job']} of {job['owner']} (attempt {job['attempt']}, {job['state']}).")
        say(f"Route: {route(answer['route'])}")
        if answer.get("confinement"):
            say(f"Its annex is {confinement(answer['confinement'])}.")
    elif answer["verdict"] == "suspect":
        whose = f"job {job['job']}" if job else "a job"
        say(f"It may belong to {whose}. Without proof, only `condor-tether end` will end it.")
    else:
        say("It is no job's.")
    say(f"Evidence: {answer['evidence']}.")
    return 0
