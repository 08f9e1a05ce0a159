"""The journal's files: one JSON object a line, rotated under a cap of which each user has a share."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Callable

from .. import codec
from ..errors import TetherError
from .shares import largest_share

FORMAT = 1
FILES = 4
PAGE_BYTES = 1 << 20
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
    """The oldest first."""
    wanted = containing.encode()
    return parse(line for line in _lines(reversed(_names(path))) if wanted in line)


def parse(lines: Iterable[bytes | str]) -> Iterator[Event]:
    """A damaged line is passed over."""
    for line in lines:
        with contextlib.suppress(codec.Malformed):
            event = codec.loads(line)
            if isinstance(event.get("event"), str) and isinstance(event.get("time"), (int, float)):
                yield event


def page(path: str, is_wanted: Callable[[bytes], bool], start: str) -> tuple[bytes, str]:
    """The oldest lines from `start` on, and where the next page starts if there is one. Raises TetherError."""
    inode, _, offset = start.partition(":")
    found = bytearray()
    for name in reversed(_names(path)):
        with contextlib.suppress(FileNotFoundError), open(name, "rb") as file:
            if inode in ("", own := str(os.fstat(file.fileno()).st_ino)):
                file.seek(int(offset) if re.fullmatch("[0-9]{1,12}", offset) else 0)
                inode = offset = ""
                # Whoever asks chooses the offset, which may be inside another user's line.
                for line in (it for it in file if it.startswith(b'{"v"') and it.endswith(b"\n") and is_wanted(it)):
                    found += line
                    if len(found) >= PAGE_BYTES:
                        return bytes(found), f"{own}:{file.tell()}"
    if inode:
        raise TetherError("the journal has been rotated meanwhile.")
    return bytes(found), ""


def whole_since(path: str) -> float:
    """Older lines are in the last file, where others may have displaced them."""
    *_, older, oldest = _names(path)
    return next(parse(_lines([older])), {"time": 0})["time"] if os.path.exists(oldest) else 0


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
