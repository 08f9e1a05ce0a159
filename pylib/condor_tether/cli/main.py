"""Parse the command line and run one command."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys

from .. import __version__
from ..errors import TetherError
from ..text import printable

# Each is a module here with a one-line docstring, add_arguments(parser) and run(arguments) -> exit status.
COMMANDS = ("setup", "doctor", "status", "ps", "why", "explain", "audit", "usage", "end", "off", "on")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="condor-tether", description="Ties whatever an HTCondor job starts, on any worker, to that job."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__package__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: list[str] | None = None) -> int:
    # Users' text, such as a command line or a path, may have characters that the terminal's encoding lacks.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except TetherError as error:
        for line in str(error).split("\n"):
            print(f"condor-tether: {printable(line)}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
