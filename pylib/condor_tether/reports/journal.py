"""The journal's files: one JSON object a line, rotated under a cap."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from .. import codec

FORMAT = 1
FILES = 4
Event = dict[str, Any]


def append(path: str, cap_bytes: int, events: list[Event]) -> None:
    """Raises OSError."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    lines = [codec.dumps(event).encode() + b"\n" for event in events][::-1]
    while lines:
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o600)) as file:
            size = file.tell()
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                size += file.write(b"\n")  # a torn line must not take the next one with it
            while lines and (not size or size + len(lines[-1]) <= cap_bytes // FILES):
                size += file.write(lines.pop())
        if lines:
            _rotate(path)


def read(path: str, containing: str = "") -> Iterator[Event]:
    """The oldest first. A damaged line is passed over."""
    for name in reversed(_names(path)):
        with contextlib.suppress(FileNotFoundError), open(name, "rb") as file:
            for line in file:
                if containing.encode() in line:
                    with contextlib.suppress(codec.Malformed):
                        event = codec.loads(line)
                        if isinstance(event.get("event"), str) and isinstance(event.get("time"), (int, float)):
                            yield event


def _names(path: str) -> list[str]:
    return [path, *(f"{path}.{number}" for number in range(1, FILES))]


def _rotate(path: str) -> None:
    names = _names(path)
    for newer, older in reversed(list(zip(names, names[1:]))):
        with contextlib.suppress(FileNotFoundError):
            os.replace(newer, older)
