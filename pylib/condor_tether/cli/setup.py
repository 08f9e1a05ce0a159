"""Wire condor-tether into a worker's HTCondor and sshd, or a submit host's accounting, or take it out."""

from __future__ import annotations

import argparse
import fcntl
import os
import signal

from ..condor import roles
from ..errors import TetherError
from .common import require_root, say
from .switch import announce

LOCK = "/run/condor-tether-setup.lock"
NO_CHANGE = "\nNothing was changed."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("--mode", choices=("audit", "enforce"), help="by default it stays as it is, audit at first")
    goal.add_argument("--undo", action="store_true", help="remove our lines and stop the daemon; the journal stays")
    ssh = parser.add_mutually_exclusive_group()
    on = "edit OpenSSH's files, so that each ssh session's owner is found; the default. With --undo, undo only that"
    off = "take our lines out of OpenSSH's files, and leave those alone until --sessions is given"
    ssh.add_argument("--sessions", action="store_const", const=True, help=on)
    ssh.add_argument("--no-sessions", action="store_const", const=False, dest="sessions", help=off)
    parser.add_argument("--dry-run", action="store_true", help="show the changes, and make none")
    parser.add_argument("--check", action="store_true", help="like --dry-run, but exit 1 if there is anything to do")


def run(arguments: argparse.Namespace) -> int:
    require_root("setup")
    # As an exception, so that a half-made change is taken back.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        fcntl.flock(os.open(LOCK, os.O_CREAT | os.O_WRONLY, 0o600), fcntl.LOCK_EX)
        return _reach_goal(arguments)
    except OSError as error:
        raise TetherError(f"{error}. Correct that, and run setup again.") from None
    except TetherError as error:
        raise TetherError(f"{error}{'' if arguments.undo else NO_CHANGE}") from None


def _reach_goal(arguments: argparse.Namespace) -> int:
    from ..install import goals

    goal: goals.Goal
    preview = arguments.dry_run or arguments.check
    if arguments.undo:
        goal = goals.UndoSessions() if arguments.sessions else goals.Undo()
    elif roles.of_this_host() == roles.Roles(worker=False, submit_host=True):
        goal = goals.SetUpSubmitHost()
        say(*goal.warnings())
    else:
        goal = goals.SetUpWorker(arguments.mode, arguments.sessions)
        if goal.mode == "enforce":
            say(*goal.warnings())
            announce("enforce", "would" if preview else "will")
    if preview:
        say(*(steps := goal.steps()) or ["Nothing to do."])
        return int(arguments.check and bool(steps))
    remarks = goal.carry_out()
    say(*[*map(str, goal.edits), *remarks] or ["Nothing to do."])
    return 0
