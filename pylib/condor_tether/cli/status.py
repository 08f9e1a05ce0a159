"""Show the daemon's state on this node, or on every worker."""

from __future__ import annotations

import argparse
import json
from typing import Any

from ..condor import tools
from ..text import count
from .common import add_json_option, ask_daemon, print_json, print_table, say

_ATTRIBUTES = (
    "Machine,TetherVersion,TetherMode,TetherHealthy,TetherProblem,TetherSuspects,"
    "TetherAnnexes,TetherGuests,TetherAttempt,TetherStalled,TetherGhost"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pool", action="store_true", help="every worker, as the collector has it")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    report = {"workers": _workers()} if arguments.pool else ask_daemon("status")
    (print_json if arguments.json else _show_pool if arguments.pool else _show_node)(report)
    return 0


def _show_node(status: dict[str, Any]) -> None:
    mode = "switched off" if status["off"] else f"in {status['mode']} mode"
    say(f"condor-tether {status['version']} on {status['node']} is {mode}, and tracks by {status['tracking']}.")
    if status.get("enforce_if"):
        say(f"Only jobs for which TETHER_ENFORCE_IF is true are enforced: {status['enforce_if']}")
    counts = [count(status[name], name[:-1]) for name in ("runs", "attempts", "suspects", "ghosts")]
    say(
        ", ".join(
            [
                *counts,
                count(status["annexes"], "annex"),
                count(status.get("guests", 0), "guest"),
                f"{status['stalled']} stalled",
            ]
        )
    )
    problems = [
        status["problem"],
        *status["settings_errors"],
        *(alarm["text"] for alarm in status["alarms"]),
        *(f"slot {entry['slot']} is withheld: {entry['reason']}" for entry in status["withheld"]),
    ]
    for problem in dict.fromkeys(filter(None, problems)):
        say(f"problem: {problem}")


def _workers() -> list[dict[str, Any]]:
    by_machine: dict[str, list[dict[str, Any]]] = {}
    for ad in json.loads(tools.run("condor_status", "-json", "-attributes", _ATTRIBUTES, seconds=120).strip() or "[]"):
        by_machine.setdefault(str(ad.get("Machine")), []).append(ad)
    return [
        {
            "node": machine,
            "version": first.get("TetherVersion"),
            "mode": first.get("TetherMode"),
            "healthy": first.get("TetherHealthy") is True,
            "protected": first.get("TetherHealthy") is True and first.get("TetherMode") == "enforce",
            "problem": first.get("TetherProblem", "condor-tether is not set up"),
            "runs": sum(bool(slot.get("TetherAttempt")) for slot in (first, *others)),
            "annexes": first.get("TetherAnnexes"),
            "guests": first.get("TetherGuests"),
            "suspects": first.get("TetherSuspects", 0),
            "stalled": sum(slot.get("TetherStalled") is True for slot in (first, *others)),
            "ghosts": sum(slot.get("TetherGhost") is True for slot in (first, *others)),
        }
        for machine, (first, *others) in sorted(by_machine.items())
    ]


def _show_pool(report: dict[str, Any]) -> None:
    columns, workers = (
        ["node", "version", "mode", "runs", "annexes", "guests", "suspects", "stalled", "ghosts", "problem"],
        report["workers"],
    )
    rows = [["-" if worker[name] is None else str(worker[name]) for name in columns] for worker in workers]
    print_table([[name.upper() for name in columns], *rows])
    say(f"Protected: {sum(worker['protected'] for worker in workers)} of {count(len(workers), 'worker')}.")
