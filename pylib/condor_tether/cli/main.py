"""Parse the command line and run one command."""

from __future__ import annotations

import argparse
import io
import os
import sys

from .. import __version__
from ..errors import TetherError
from ..text import printable
from . import audit, doctor, end, explain, ps, setup, status, switch, usage, why

# Each has a one-line docstring, add_arguments(parser) and run(arguments) -> exit status.
_MODULES = (setup, doctor, status, ps, why, explain, audit, usage, end)
COMMANDS = (*(module.__name__.rpartition(".")[2] for module in _MODULES), "off", "on")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="condor-tether", description="Ties whatever an HTCondor job starts, on any worker, to that job."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in zip(COMMANDS, _MODULES):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    for run in (switch.off, switch.on):
        commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__).set_defaults(run=run)
    return parser


def main(argv: list[str] | None = None) -> int:
    # Users' text, such as a command line or a path, may have characters that the terminal's encoding lacks.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        exit_status: int = arguments.run(arguments)
        sys.stdout.flush()
        return exit_status
    except TetherError as error:
        for line in str(error).split("\n"):
            print(f"condor-tether: {printable(line)}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
