"""Let go of every annex, without the daemon."""

from __future__ import annotations

import contextlib
from pathlib import Path

from .. import codec
from ..client.channel import RUN_DIR
from .holding import Holding

STATE_DIR = Path(RUN_DIR, "state")


def release_all() -> int:
    """Thaw the annexes and lift their limits. Returns how many there are."""
    released = 0
    for path in STATE_DIR.glob("annex-*.json"):
        with contextlib.suppress(OSError, codec.Malformed):
            record = codec.loads(path.read_bytes())
            holding = codec.decode(Holding, record.get("holding"))
            if holding.cgroup:
                holding.cgroup.limit(0, 0, swap=True)
                holding.cgroup.freeze(False)
            if record.get("frozen"):
                holding.freeze(False)
            released += 1
    return released
