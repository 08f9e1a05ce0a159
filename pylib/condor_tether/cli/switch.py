"""The commands `off` and `on`, and what a switch to enforcing will end."""

from __future__ import annotations

import argparse
import contextlib
import os
from pathlib import Path

from ..client.channel import OFF_SWITCHES, SOCKET_PATH, exchange, switched_off
from ..errors import TetherError
from ..text import count
from .common import require_root, require_worker, say


def off(arguments: argparse.Namespace) -> int:
    """The emergency switch: stop ending, limiting and denying at once, even if the daemon is hung."""
    require_root("off")
    if not os.path.exists(SOCKET_PATH):  # where a daemon runs, nothing may delay the switch
        require_worker()
    for switch in map(Path, OFF_SWITCHES):
        try:
            with contextlib.suppress(FileExistsError):
                switch.parent.mkdir()
                switch.parent.chmod(0o755)  # jobs' wrappers look for the switch too
            switch.touch()
        except OSError as error:
            say(f"Cannot create {switch}: {error.strerror}.")
    from ..daemon.release import release_all  # it loads the enforcer, which would slow every other command

    released = release_all()
    if not switched_off():
        raise TetherError("the switch could not be set. Use `condor_off -daemon TETHER` to stop the daemon.")
    with contextlib.suppress(OSError):
        exchange("switched", 1)
    say(f"condor-tether is off on this host only, and has lifted its limits on {count(released, 'job')}.")
    say("`condor-tether on` undoes it.")
    return 0


def on(arguments: argparse.Namespace) -> int:
    """Undo `off`. It first says what ended jobs have left meanwhile, which is then ended."""
    require_root("on")
    if switched_off():
        announce("on", "will")
    else:
        require_worker()
    for switch in map(Path, OFF_SWITCHES):
        try:
            switch.unlink(missing_ok=True)
        except OSError as error:
            raise TetherError(f"cannot remove {switch}: {error.strerror}.") from None
    try:
        exchange("switched")
        say("condor-tether is on.")
    except OSError:
        say("condor-tether is on, but its daemon does not answer. Run `condor-tether doctor`.")
    return 0


def announce(switch: str, tense: str) -> None:
    """`switch` is "on" or "enforce", and `tense` is "will" or "would"."""
    try:
        reply = exchange("preview", switch=switch)
    except (FileNotFoundError, ConnectionRefusedError):
        from ..daemon.release import open_annexes

        reply = {"text": "the daemon is not running"} if open_annexes() else {"jobs": []}
    except OSError:
        reply = {"text": "the daemon does not answer"}
    if "jobs" not in reply:
        say(f"Enforcing {tense} end what ended jobs have left. That cannot be listed: {reply.get('text')}")
    elif reply["jobs"]:
        total = count(sum(job["count"] for job in reply["jobs"]), "process")
        say(f"Enforcing {tense} end {total} that ended jobs have left:")
        for job in reply["jobs"]:
            say(f"  job {job['job']} of {job['owner']}: {count(job['count'], 'process')}")
