"""Wire condor-tether into a worker's HTCondor and sshd, or a submit host's accounting, or take it out."""

from __future__ import annotations

import argparse
import fcntl
import os
import signal

from ..client.channel import switched_off
from ..condor import roles
from ..errors import TetherError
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
    ssh = parser.add_mutually_exclusive_group()
    ssh.add_argument(
        "--sessions",
        action="store_true",
        default=None,
        help="edit OpenSSH's files and reload sshd, so that each ssh session's owner is found; the default."
        " With --undo, take only that back",
    )
    ssh.add_argument(
        "--no-sessions",
        action="store_false",
        dest="sessions",
        default=None,
        help="take our lines out of OpenSSH's files, and leave those alone until --sessions is given",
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
        elif roles.of_this_host() == roles.Roles(worker=False, submit_host=True):
            pending = _set_up_submit_host(preview)
        else:
            pending = _set_up(arguments.mode, arguments.sessions, preview)
    except OSError as error:
        raise TetherError(f"{error}. Correct that, and run setup again.") from None
    return int(pending and arguments.check)


def _set_up(mode: str | None, with_sessions: bool | None, preview: bool) -> bool:
    """Return whether there was anything to do."""
    from ..install import running, set_up

    try:
        plan = set_up.plan(mode, with_sessions)
        edits = plan.config + plan.pam + plan.ssh
        if plan.mode == "enforce":
            for warning in set_up.warnings(plan):
                say(f"Warning: {warning}")
            switch.announce("enforce", "would" if preview else "will")
        if preview:
            steps = [f"Would copy the programs to {plan.libexec}."] if plan.programs else []
            steps += [line for edit in edits for line in edit.diff()]
            steps = steps or list(set_up.obstacles(plan))
            steps = steps or list(set_up.other_steps(plan))
            say(*steps or [f"Set up in {plan.mode} mode; nothing to do."])
            return bool(steps)
        reloaded = set_up.carry_out(plan)
    except TetherError as error:
        raise TetherError(f"{error}\nNothing was changed.") from None
    if plan.programs:
        say(f"Copied the programs to {plan.libexec}.")
    _tell_of(edits)
    if reloaded:
        say("Reloaded sshd.")
    if running.processes("condor_master"):
        say(f"The daemon runs in {plan.mode} mode. `condor-tether doctor` checks the rest.")
    else:
        say(f"HTCondor is not running. The daemon will start with it, in {plan.mode} mode.")
    if switched_off():
        say("This node is switched off. `condor-tether on` switches it on.")
    return bool(plan.programs or edits)


def _set_up_submit_host(preview: bool) -> bool:
    from ..install import accounting, wiring

    edits = accounting.plan()
    say("This is a submit host, which needs only the accounting. The mode and sessions are the workers' to set.")
    if wiring.included():
        say("It has been set up as a worker too. `condor-tether setup --undo` takes that out; then run setup again.")
    if preview:
        say(*[line for edit in edits for line in edit.diff()] or ["Nothing to do."])
    else:
        accounting.carry_out(edits)
        _tell_of(edits)
        say(f"The accounting is {'on' if accounting.is_wanted() else 'off, by TETHER_STOCK_USAGE'}.")
    return bool(edits)


def _undo(preview: bool) -> bool:
    from ..install import libexec, sessions, undo

    edits = undo.plan()
    copied = libexec.LOCAL.exists()
    if not edits and not copied:
        say("Not set up; nothing to undo.")
    if preview:
        say(*(line for edit in edits for line in edit.diff()), *[f"Would remove {libexec.LOCAL}."] * copied)
        return bool(edits or copied)
    of_ssh = sessions.undo()
    starters = undo.carry_out(edits)
    _tell_of(edits)
    _reload_after_undo(of_ssh)
    if copied and starters:
        say(f"Kept the wrapper and hooks in {libexec.LOCAL} for {count(starters, 'running job')}.")
        say("They only pass through now. `condor-tether setup --undo` removes them once no job runs.")
    elif copied:
        say(f"Removed {libexec.LOCAL}.")
    return bool(edits or copied)


def _undo_sessions(preview: bool) -> bool:
    from ..install import libexec, sessions

    if not (edits := sessions.plan(libexec.location(), wanted=False)):
        say("Sessions are not set up; nothing to undo.")
    if preview:
        say(*(line for edit in edits for line in edit.diff()))
    else:
        with applied(edits):
            _tell_of(edits)
        _reload_after_undo(edits)
    return bool(edits)


def _tell_of(edits: list[Edit]) -> None:
    for edit in edits:
        say(f"{'Wrote' if edit.before is None else 'Removed' if edit.after is None else 'Edited'} {edit.path}.")


def _reload_after_undo(edits: list[Edit]) -> None:
    """A failure stops no removal: an sshd that still accepts our variables does no harm."""
    from ..install import sessions

    try:
        if sessions.reload_sshd(edits):
            say("Reloaded sshd.")
    except TetherError as error:
        say(f"Warning: {error} sshd has not been reloaded.")
