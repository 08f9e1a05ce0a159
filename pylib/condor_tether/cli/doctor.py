"""Check that the promise holds on this worker, and say how to mend what does not."""

from __future__ import annotations

import argparse
import dataclasses

from ..text import count
from .common import add_json_option, print_json, require_root, require_worker, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("peer", nargs="?", metavar="PEER", help="another worker, whose daemon must be in reach")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    from ..install.checkup import examine
    from ..install.findings import PROBLEM

    require_worker()
    require_root("doctor")
    findings = list(examine(arguments.peer))
    problems = sum(finding.level == PROBLEM for finding in findings)
    if arguments.json:
        print_json({"holds": not problems, "findings": [dataclasses.asdict(finding) for finding in findings]})
        return int(bool(problems))
    for finding in findings:
        say(f"{finding.level.upper() if finding.level == PROBLEM else finding.level:8}{finding.topic:9}{finding.text}")
        if finding.fix:
            say(f"{'':17}Fix: {finding.fix}")
    say("", f"{count(problems, 'problem')}: the promise does not hold here." if problems else "The promise holds here.")
    return int(bool(problems))
