"""Load the config, and keep the last good settings when the new ones are wrong."""

from __future__ import annotations

import contextlib
import socket
from dataclasses import replace
from pathlib import Path

from .. import codec
from ..client.channel import RUN_DIR
from ..condor import config
from ..condor.config import Config
from ..condor.knobs import Settings
from ..errors import TetherError

LAST_GOOD = Path(RUN_DIR, "settings.json")


def load(current: Config | None) -> Config:
    """With nothing good to go back to, the valid knobs count, but the mode is audit."""
    previous = current or _saved()
    try:
        new = config.load_apart()
    except (TetherError, codec.Malformed, IndexError) as error:
        fallback = previous or Config(node=socket.getfqdn().lower())
        return replace(fallback, errors=[f"cannot read HTCondor's configuration: {error}"])
    if new.errors:
        kept: Settings = previous.settings if previous else replace(new.settings, mode="audit", enforce_if="")
        return replace(new, settings=kept)
    with contextlib.suppress(OSError):
        LAST_GOOD.write_text(codec.dumps(codec.encode(new)))
    return new


def _saved() -> Config | None:
    with contextlib.suppress(OSError, codec.Malformed):
        return codec.decode(Config, codec.loads(LAST_GOOD.read_bytes()))
    return None
