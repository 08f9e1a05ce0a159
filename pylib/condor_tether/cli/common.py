"""What the commands share: asking the daemon, and printing."""

from __future__ import annotations

import argparse
import json
import os
import re
from typing import Any

from ..client.channel import DEADLINE, exchange
from ..errors import TetherError
from ..text import printable


def ask_daemon(verb: str, **fields: str) -> dict[str, Any]:
    try:
        reply = exchange(verb, DEADLINE, **fields)
    except OSError as error:
        raise TetherError(
            f"the daemon does not answer ({error.strerror or error}). Run `condor-tether doctor` to see why."
        ) from None
    if "error" in reply:
        raise TetherError(printable(reply["text"]))
    return reply


def require_root(command: str) -> None:
    if os.geteuid() != 0:
        raise TetherError(f"only root can run `{command}`.")


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def say(line: str = "") -> None:
    print(printable(line))


def job_id(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,10})?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a job id such as 12 or 12.0")
    cluster, _, proc = text.partition(".")
    return f"{int(cluster)}.{int(proc or 0)}"


def process_id(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a process id")
    return text


def print_table(rows: list[list[str]]) -> None:
    widths = [max(len(printable(cell)) for cell in column) for column in zip(*rows)]
    for row in rows:
        print("  ".join(printable(cell).ljust(width) for cell, width in zip(row, widths)).rstrip())
