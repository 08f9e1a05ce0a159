"""The answers to the wrapper, the hooks and the PAM module: lines of "NAME VALUE", of which the last is "end"."""

from __future__ import annotations

import os
import re
from typing import Any

REQUEST = b'{"v":1,"lines":"yes"'  # how theirs begin
WAIT = b"wait\n"


def encode(reply: dict[str, Any]) -> bytes:
    """A list gives a line for each item. To an error they say nothing, and the caller goes on as it is."""
    pairs = [] if "error" in reply else reply.items()
    lines = [f"{name} {one}" for name, value in pairs for one in (value if isinstance(value, list) else [value])]
    return b"".join(os.fsencode(line.replace("\n", "?")) + b"\n" for line in [*lines, "end"])


def plain(text: str) -> str:
    """The module takes nothing but printable ASCII."""
    return re.sub(r"[^ -~]", "?", text)
