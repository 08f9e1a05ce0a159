"""The journal's files: one JSON object a line, rotated under a cap of which each user has a share."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from .. import codec
from .shares import largest_share

FORMAT = 1
FILES = 4
Event = dict[str, Any]
# A quote inside a value is escaped, so no text can pose as this.
_USER = re.compile(rb'"(?:owner|user)":"?([^",}]*)')


def line_of(event: Event) -> bytes:
    return codec.dumps(event).encode() + b"\n"


def user_of(line: bytes) -> bytes:
    """The job's owner, or else the login's user. The daemon's own lines have none, and share one room."""
    return found[1] if (found := _USER.search(line)) else b""


def append(path: str, cap_bytes: int, lines: list[bytes]) -> None:
    """Raises OSError."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    lines = lines[::-1]
    while lines:
        with open(path, "a+b", opener=_for_root) as file:
            size = file.tell()
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                size += file.write(b"\n")  # a torn line must not take the next one with it
            while lines and (not size or size + len(lines[-1]) <= cap_bytes // FILES):
                size += file.write(lines.pop())
        if lines:
            _rotate(path, cap_bytes // FILES)


def read(path: str, containing: str = "") -> Iterator[Event]:
    """The oldest first. A damaged line is passed over."""
    wanted = containing.encode()
    for line in _lines(reversed(_names(path))):
        if wanted in line:
            with contextlib.suppress(codec.Malformed):
                event = codec.loads(line)
                if isinstance(event.get("event"), str) and isinstance(event.get("time"), (int, float)):
                    yield event


def _names(path: str) -> list[str]:
    return [path, *(f"{path}.{number}" for number in range(1, FILES))]


def _for_root(name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW, 0o600)


def _lines(names: Iterable[str]) -> Iterator[bytes]:
    for name in names:
        with contextlib.suppress(FileNotFoundError), open(name, "rb") as file:
            yield from file


def _rotate(path: str, room: int) -> None:
    *newer, older, oldest = names = _names(path)
    if os.path.exists(older):
        with open(f"{oldest}.new", "wb", opener=_for_root) as file:
            file.writelines(_each_users_newest([oldest, older], room))
        os.replace(file.name, oldest)
        os.unlink(older)
    for name, next_name in reversed(list(zip(newer, names[1:]))):
        with contextlib.suppress(FileNotFoundError):
            os.replace(name, next_name)


def _each_users_newest(names: list[str], room: int) -> Iterator[bytes]:
    to_come: Counter[bytes] = Counter()
    for line in _lines(names):
        to_come[user_of(line)] += len(line)
    share = largest_share(to_come.values(), room)
    for line in _lines(names):
        user = user_of(line)
        if to_come[user] <= share and line.endswith(b"\n"):
            yield line
        to_come[user] -= len(line)
