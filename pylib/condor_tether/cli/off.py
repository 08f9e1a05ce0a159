"""The emergency switch: stop ending, limiting and denying at once, even if the daemon is hung."""

from __future__ import annotations

import argparse
import contextlib
import os
from pathlib import Path

from ..client.channel import OFF_SWITCHES, SOCKET_PATH, exchange, switched_off
from ..daemon.release import release_all
from ..errors import TetherError
from ..text import count
from .common import require_root, require_worker, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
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
    released = release_all()
    if not switched_off():
        raise TetherError("the switch could not be set. Use `condor_off -daemon TETHER` to stop the daemon.")
    with contextlib.suppress(OSError):
        exchange("switched", 1)
    say(f"condor-tether is off on this host only, and has lifted its limits on {count(released, 'job')}.")
    say("`condor-tether on` undoes it.")
    return 0
