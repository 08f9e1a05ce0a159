"""Undo `off`. It first says what ended jobs have left meanwhile, which is then ended."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..client.channel import OFF_SWITCHES, exchange, switched_off
from ..errors import TetherError
from . import preview
from .common import require_root, require_worker, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    require_root("on")
    if switched_off():
        preview.announce("on", "will")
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
