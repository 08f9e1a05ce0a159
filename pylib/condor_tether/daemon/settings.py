"""Load the config, and keep the last good settings when the new ones are wrong."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from dataclasses import replace
from pathlib import Path

from .. import codec
from ..client.channel import RUN_DIR
from ..condor import config, site_programs
from ..condor.config import Config
from ..errors import TetherError
from ..knobs import Settings
from ..tasks import log, offload

LAST_GOOD = Path(RUN_DIR, "settings.json")
UNREAD = "cannot read HTCondor's configuration"
PAUSED = "That line may be meant to spare processes, so this node only audits until it is corrected."
FIRST_LOAD_SECONDS = 10


async def first_load() -> Config:
    """HTCondor's tools hang for a minute while this node's own name does not resolve. Logins cannot wait for that."""
    loading, last = offload(load, None), saved()
    if last and not (await asyncio.wait([loading], timeout=FIRST_LOAD_SECONDS))[0]:
        return replace(last, errors=[f"{UNREAD}: that takes too long. Does this node's own name resolve?"])
    return await loading


def load(current: Config | None) -> Config:
    previous = current or saved()
    try:
        new = config.load_apart()
    except (TetherError, codec.Malformed) as error:
        return replace(previous or Config(node=socket.getfqdn().lower()), errors=[f"{UNREAD}: {error}"])
    try:
        site_programs.record(new.site_programs)
    except OSError as error:
        log.error("cannot write %s: %s", site_programs.FILE, error.strerror)
    if previous and previous.node.startswith(f"{new.node}."):
        new.node = previous.node  # HTCondor falls back to the short name
    if new.errors:
        errors = [*new.errors, PAUSED] if new.may_spare_more else new.errors
        return replace(new, errors=errors, settings=_while_wrong(new, previous.settings if previous else None))
    save(new)
    return new


def _while_wrong(loaded: Config, good: Settings | None) -> Settings:
    """The last good settings, but sparing all that either they or the new ones may be meant to spare."""
    new = loaded.settings
    if good is None:
        return replace(new, mode="audit", enforce_if="")
    conditions = {good.enforce_if, new.enforce_if} - {""}
    in_doubt = loaded.may_spare_more or len(conditions) > 1
    return replace(
        good,
        mode="audit" if in_doubt or new.mode == "audit" else good.mode,
        enforce_if=good.enforce_if or ("" if in_doubt else new.enforce_if),
        exempt_users=tuple(dict.fromkeys(good.exempt_users + new.exempt_users)),
        exempt_groups=tuple(dict.fromkeys(good.exempt_groups + new.exempt_groups)),
        min_uid=max(good.min_uid, new.min_uid),
        kill_grace=max(good.kill_grace, new.kill_grace),
        remove_ipc=good.remove_ipc and new.remove_ipc,
    )


def is_unread(loaded: Config) -> bool:
    return any(error.startswith(UNREAD) for error in loaded.errors)


def save(good: Config) -> None:
    with contextlib.suppress(OSError):
        LAST_GOOD.write_text(codec.dumps(replace(good, errors=[])))


def saved() -> Config | None:
    with contextlib.suppress(OSError, codec.Malformed):
        return codec.decode(Config, codec.loads(LAST_GOOD.read_bytes()))
    return None
