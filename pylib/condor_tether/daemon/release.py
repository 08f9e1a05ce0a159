"""Let go of every annex, without the daemon."""

from __future__ import annotations

import contextlib

from ..client.channel import STATE_DIR
from ..ownership.model.records import Annex, AnnexState
from . import enforcer
from .store import Store


def open_annexes() -> list[Annex]:
    return [annex for annex in Store(STATE_DIR).read("annex") if annex.state is not AnnexState.CLOSED]


def release_all() -> int:
    """Thaw the open annexes and lift their confinement. Returns how many there are."""
    annexes = open_annexes()
    for annex in annexes:
        with contextlib.suppress(OSError):
            enforcer.release(annex.holding, annex.bounds.confinement, annex.bounds.frozen)
    return len(annexes)
