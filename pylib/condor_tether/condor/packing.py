"""Carry JSON objects in one attribute of an ad: a line each, compressed, and in base64, which needs no escapes."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable
from typing import Any

from .. import codec

# A startd cuts a cron job's lines at 64 KB.
LONGEST = 60_000
LARGEST_UNPACKED = 16 << 20


def pack(objects: Iterable[Any], most_bytes: int = LONGEST) -> tuple[str, int]:
    """As many of the first objects as fit, and their number."""
    packer, packed, taken = zlib.compressobj(9), b"", 0
    for each in objects:
        trial = packer.copy()
        longer = packed + trial.compress(codec.dumps(each).encode() + b"\n")
        if len(longer) + len(trial.copy().flush()) > most_bytes // 4 * 3:
            break
        packer, packed, taken = trial, longer, taken + 1
    return base64.b64encode(packed + packer.flush()).decode() if taken else "", taken


def unpack(text: object, most_bytes: int = LARGEST_UNPACKED) -> list[dict[str, Any]]:
    """Raises codec.Malformed."""
    unpacker = zlib.decompressobj()
    try:
        lines = unpacker.decompress(base64.b64decode(str(text), validate=True), most_bytes).splitlines()
    except (zlib.error, ValueError):
        raise codec.Malformed("not a packed value") from None
    if text and not unpacker.eof:
        raise codec.Malformed("cut short, or too large")
    return [codec.loads(line) for line in lines]
