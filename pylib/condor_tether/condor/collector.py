"""Ask the collector about the pool, and leave ads of our own with it."""

from __future__ import annotations

import base64
import binascii
import contextlib
import re
import zlib
from typing import Any

from .. import codec
from ..errors import TetherError
from ..linux.sockets import plain
from ..text import ad_literal
from . import tools

STORY, AUDIT = "TetherStory", "TetherAudit"
LARGEST_PAYLOAD = 16 << 20


def submit_only_addresses() -> set[str]:
    """Of hosts that have a schedd and no startd."""
    return _addresses("-schedd") - _addresses("-startd")


def schedd_address(name: str) -> str:
    rows = tools.table(
        ["condor_status", "-schedd", "-constraint", f"Name == {ad_literal(name)}"], {"at": "MyAddress"}, 10
    )
    if not rows:
        raise TetherError(f"the collector knows no schedd {name}")
    return rows[0]["at"]


def tethered_addresses() -> set[str]:
    """Of the workers that are set up to run our daemon."""
    # Not with -startd, which asks for the daemons' own ads. Only the slots' have our attributes.
    return _addresses("-constraint", "TetherHealthy =!= undefined && SlotID == 1 && DynamicSlot =!= true")


def advertise(kind: str, node: str, ads: list[tuple[str, str, dict[str, Any], int]]) -> None:
    """Each ad is a name, a job id, its content, and its lifetime in seconds."""
    texts = [
        f'MyType = "{kind}"\nName = {ad_literal(f"{name}@{node}")}\nMachine = {ad_literal(node)}\n'
        f'TetherJob = {ad_literal(job)}\nClassAdLifetime = {lifetime}\nTetherPayload = "{_pack(content)}"\n'
        for name, job, content, lifetime in ads
    ]
    tools.run("condor_advertise", "-tcp", "-multiple", "UPDATE_AD_GENERIC", "-", text="\n".join(texts), seconds=60)


def fetch(kind: str, job: str = "") -> list[dict[str, Any]]:
    """The contents of the ads that the workers have left."""
    constraint = f"TetherJob == {ad_literal(job)}"
    contents = []
    for payload in tools.run(
        "condor_status", "-subsystem", kind, "-constraint", constraint, "-af", "TetherPayload"
    ).split():
        with contextlib.suppress(binascii.Error, zlib.error, ValueError):
            contents.append(codec.loads(zlib.decompressobj().decompress(base64.b64decode(payload), LARGEST_PAYLOAD)))
    return contents


def _pack(content: dict[str, Any]) -> str:
    """Base64 needs no escapes in either of the ClassAd syntaxes."""
    return base64.b64encode(zlib.compress(codec.dumps(content).encode())).decode()


def _addresses(*selection: str) -> set[str]:
    found = set()
    for row in tools.table(["condor_status", *selection], {"address": "MyAddress"}, 10):
        for word in re.split(r"[][<>?&=+]", row["address"]):
            for candidate in (word.replace("-", ":"), word.rpartition("-")[0], word.rpartition(":")[0]):
                with contextlib.suppress(ValueError):
                    found.add(plain(candidate))
    return found
