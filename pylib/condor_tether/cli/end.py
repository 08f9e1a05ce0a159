"""End a suspect, after showing what it holds."""

from __future__ import annotations

import argparse
import sys

from ..errors import TetherError
from ..text import count
from . import tree
from .common import ask_daemon, process_id, require_root, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", type=process_id, metavar="PID", help="any process of the suspect")
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask")


def run(arguments: argparse.Namespace) -> int:
    require_root("end")
    suspect = ask_daemon("end", pid=arguments.pid)
    say(f"suspect of {suspect['user']}: {suspect['evidence']}")
    for line in [tree.HEADING, *tree.lines(suspect["processes"])]:
        say(line)
    if not arguments.yes:
        print("End these processes? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            print()
            raise TetherError("nothing was ended. Answer y, or pass --yes.")
    result = ask_daemon("end", pid=arguments.pid, confirm=suspect["token"])
    if not result["ended"]:
        raise TetherError(f"process {arguments.pid} is now another suspect's. Nothing was ended.")
    say(f"Ended {count(len(result['processes']), 'process')}.")
    return 0
