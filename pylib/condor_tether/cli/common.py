"""What the commands share: asking the daemon, and printing."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import pwd
import re
from typing import Any

from ..client.channel import DEADLINE, exchange
from ..condor import roles
from ..errors import TetherError
from ..reports.survey import Survey
from ..text import printable


def is_worker() -> bool:
    return roles.of_this_host().worker


def require_worker() -> None:
    if not is_worker():
        here = "a submit host" if roles.of_this_host().submit_host else "a host with no startd"
        raise TetherError(
            f"this command acts on the worker that it is run on, and this is {here}. "
            "Run it on each worker that you mean. Here, `status`, `ps`, `explain` and `audit` tell of all workers."
        )


def say_if_only_this_node() -> None:
    """On a submit host, people expect the whole pool."""
    if roles.of_this_host().submit_host:
        say("This is only of this host as a worker. --pool has all workers.")


def whose(asked: str | None) -> str | None:
    """The owner whose jobs to show, or None for all. Users see their own."""
    name = asked.partition("@")[0] if asked and not _is_account(asked) else asked
    if os.geteuid() == 0:
        return name
    try:
        own = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        raise TetherError(f"uid {os.geteuid()} has no name, so it can own no job.") from None
    if name not in (None, own):
        raise TetherError(f"only root can ask about {name}'s jobs.")
    return own


def require_known(owner: str | None) -> None:
    """For a report that has nothing of hers. With something, she may be a user of another submit host."""
    if owner and not _is_account(owner):
        raise TetherError(f"there is no user {owner}, and no job of one.")


def _is_account(name: str) -> bool:
    with contextlib.suppress(KeyError, ValueError):
        return bool(pwd.getpwnam(name))
    return False


def coverage(found: Survey) -> dict[str, Any]:
    """The fields that every report of the whole pool has."""
    gaps, missing = found.gaps(), [{"node": node, "reason": reason} for node, reason in sorted(found.reasons.items())]
    return {"complete": not gaps, "missing": missing, "gaps": gaps, "notes": found.roster.notes}


def show_coverage(report: dict[str, Any]) -> None:
    if report.get("age_seconds", 0) > 10:
        say(f"Some workers' figures are {report['age_seconds']} s old.")
    say(*report["notes"], *report["gaps"])
    if report["gaps"]:
        say("This report is incomplete.")


def ask_daemon(verb: str, **fields: str) -> dict[str, Any]:
    try:
        reply = exchange(verb, DEADLINE, **fields)
    except OSError as error:
        require_worker()
        hint = "Run `condor-tether doctor` to see why."
        raise TetherError(f"the daemon does not answer ({error.strerror or error}). {hint}") from None
    if "error" in reply:
        raise TetherError(printable(reply["text"]))
    return reply


def await_journal(**selection: str) -> str:
    """Lets this node's daemon finish with the jobs that have ended. Returns why its journal is still not whole."""
    try:
        return str(ask_daemon("catch-up", **selection)["gap"])
    except TetherError:
        return "the daemon does not answer"


def require_root(command: str) -> None:
    if os.geteuid() != 0:
        raise TetherError(f"only root can run `{command}`.")


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def job_id(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,10})?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a job id such as 12 or 12.0")
    cluster, _, proc = text.partition(".")
    return f"{int(cluster)}.{int(proc or 0)}"


def job_selection(text: str) -> str:
    """A job, or a whole cluster."""
    return job_id(text) if "." in text else job_id(text).partition(".")[0]


def is_selected(job: str, selection: str | None) -> bool:
    return selection in (None, job, job.partition(".")[0])


def process_id(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a process id")
    return text


def print_table(rows: list[list[str]]) -> None:
    widths = [max(len(printable(cell)) for cell in column) for column in zip(*rows)]
    for row in rows:
        print("  ".join(printable(cell).ljust(width) for cell, width in zip(row, widths)).rstrip())
