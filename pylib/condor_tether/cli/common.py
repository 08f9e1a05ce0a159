"""What the commands share: asking the daemon, and printing."""

from __future__ import annotations

import argparse
import json
import os
from typing import Any

from ..client.channel import exchange
from ..errors import TetherError
from ..text import printable


def ask_daemon(verb: str, **fields: str) -> dict[str, Any]:
    try:
        reply = exchange(verb, **fields)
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
