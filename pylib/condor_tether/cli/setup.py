"""Wire condor-tether into this worker's HTCondor and sshd, or take it out."""

from __future__ import annotations

import argparse
import fcntl
import os
import signal

from ..client.channel import switched_off
from ..errors import TetherError
from ..install import sessions
from ..install.edits import Edit, applied
from ..text import count
from . import preview as switch
from .common import require_root, say

LOCK = "/run/condor-tether-setup.lock"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument(
        "--mode",
        choices=("audit", "enforce"),
        help="audit only tracks and records; without this option the mode stays as it is, audit at first",
    )
    goal.add_argument("--undo", action="store_true", help="remove our lines and stop the daemon; the journal stays")
    parser.add_argument(
        "--sessions",
        action="store_true",
        help="also find the owner of each ssh session on shared connections and behind jump hosts;"
        " with --undo, take only that back",
    )
    parser.add_argument("--dry-run", action="store_true", help="show the changes, and make none")
    parser.add_argument("--check", action="store_true", help="like --dry-run, but exit 1 if there is anything to do")


def run(arguments: argparse.Namespace) -> int:
    require_root("setup")
    # As an exception, so that a half-made change is taken back.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    preview = arguments.dry_run or arguments.check
    try:
        fcntl.flock(os.open(LOCK, os.O_CREAT | os.O_WRONLY, 0o600), fcntl.LOCK_EX)
        if arguments.undo:
            pending = _undo_sessions(preview) if arguments.sessions else _undo(preview)
        else:
            pending = _set_up(arguments.mode, arguments.sessions, preview)
    except OSError as error:
        raise TetherError(f"{error}. Correct that, and run setup again.") from None
    return int(pending and arguments.check)


def _set_up(mode: str | None, by_session: bool, preview: bool) -> bool:
    """Return whether there was anything to do."""
    from ..install import wire

    try:
        plan = wire.plan(mode, by_session)
        edits = plan.config + plan.pam + plan.ssh
        if plan.mode == "enforce":
            for warning in wire.warnings(plan):
                say(f"Warning: {warning}")
            switch.announce("enforce", "would" if preview else "will")
        if preview:
            steps = [f"Would copy the programs to {plan.libexec}."] if plan.programs else []
            steps += [line for edit in edits for line in edit.diff()]
            steps = steps or list(wire.obstacles(plan))
            steps = steps or ([] if wire.is_live(plan) else ["Would reconfigure HTCondor and wait for the daemon."])
            for line in steps or [f"Set up in {plan.mode} mode; nothing to do."]:
                say(line)
            return bool(steps)
        condor_runs = wire.carry_out(plan)
    except TetherError as error:
        raise TetherError(f"{error}\nNothing was changed.") from None
    if plan.programs:
        say(f"Copied the programs to {plan.libexec}.")
    for edit in edits:
        say(f"{'Wrote' if edit.before is None else 'Removed' if edit.after is None else 'Edited'} {edit.path}.")
    _ask_for_reload(edits)
    if condor_runs:
        say(f"The daemon runs in {plan.mode} mode. `condor-tether doctor` checks the rest.")
    else:
        say(f"HTCondor is not running. The daemon will start with it, in {plan.mode} mode.")
    if switched_off():
        say("This node is switched off. `condor-tether on` switches it on.")
    return bool(plan.programs or edits)


def _undo(preview: bool) -> bool:
    from ..install import libexec, unwire

    edits = unwire.plan()
    copied = libexec.LOCAL.exists()
    if not edits and not copied:
        say("Not set up; nothing to undo.")
    if preview:
        for line in [line for edit in edits for line in edit.diff()] + [f"Would remove {libexec.LOCAL}."] * copied:
            say(line)
        return bool(edits or copied)
    starters = unwire.carry_out(edits)
    _tell_of_removal(edits)
    if copied and starters:
        say(f"Kept the wrapper and hooks in {libexec.LOCAL} for {count(starters, 'running job')}.")
        say("They only pass through now. `condor-tether setup --undo` removes them once no job runs.")
    elif copied:
        say(f"Removed {libexec.LOCAL}.")
    return bool(edits or copied)


def _undo_sessions(preview: bool) -> bool:
    if not (edits := sessions.undo()):
        say("Sessions are not set up; nothing to undo.")
    for line in [line for edit in edits for line in edit.diff()] if preview else ():
        say(line)
    if not preview:
        with applied(edits):
            _tell_of_removal(edits)
    return bool(edits)


def _tell_of_removal(edits: list[Edit]) -> None:
    for edit in edits:
        say(f"Removed {edit.path}." if edit.after is None else f"Took our lines out of {edit.path}.")
    _ask_for_reload(edits)


def _ask_for_reload(edits: list[Edit]) -> None:
    if any(edit.path == sessions.SERVER for edit in edits):
        say(sessions.RELOAD)
