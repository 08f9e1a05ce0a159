"""Load the config, and keep the last good settings when the new ones are wrong."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from dataclasses import replace
from pathlib import Path

from .. import codec
from ..client.channel import RUN_DIR
from ..condor import config
from ..condor.config import Config
from ..errors import TetherError
from ..knobs import Settings
from ..tasks import offload

LAST_GOOD = Path(RUN_DIR, "settings.json")
UNREAD = "cannot read HTCondor's configuration"
FIRST_LOAD_SECONDS = 10


async def first_load() -> Config:
    """HTCondor's tools hang for a minute while this node's own name does not resolve. Logins cannot wait for that."""
    loading, saved = offload(load, None), _saved()
    if saved and not (await asyncio.wait([loading], timeout=FIRST_LOAD_SECONDS))[0]:
        return replace(saved, errors=[f"{UNREAD}: that takes too long. Does this node's own name resolve?"])
    return await loading


def load(current: Config | None) -> Config:
    """With nothing good to go back to, the valid knobs count, but the mode is audit."""
    previous = current or _saved()
    try:
        new = config.load_apart()
    except (TetherError, codec.Malformed) as error:
        return replace(previous or Config(node=socket.getfqdn().lower()), errors=[f"{UNREAD}: {error}"])
    if previous and previous.node.startswith(f"{new.node}."):
        new.node = previous.node  # HTCondor falls back to the short name
    if new.errors:
        kept: Settings = previous.settings if previous else replace(new.settings, mode="audit", enforce_if="")
        return replace(new, settings=kept)
    save(new)
    return new


def is_unread(loaded: Config) -> bool:
    return any(error.startswith(UNREAD) for error in loaded.errors)


def save(good: Config) -> None:
    with contextlib.suppress(OSError):
        LAST_GOOD.write_text(codec.dumps(replace(good, errors=[])))


def _saved() -> Config | None:
    with contextlib.suppress(OSError, codec.Malformed):
        return codec.decode(Config, codec.loads(LAST_GOOD.read_bytes()))
    return None
