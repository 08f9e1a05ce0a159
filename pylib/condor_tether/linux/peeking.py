"""Read what lies in other processes' memory. Any such read can hang for ever."""

from __future__ import annotations

import errno
import os
import threading
import time
from collections.abc import Iterable

from .processes import read

PATIENCE = 0.25
MOST_STUCK = 64
LONGEST_COMMAND = 400

# Processes on which a reader still hangs. They are passed over until it returns.
_stuck: set[int] = set()


class _Reader(threading.Thread):
    def __init__(self, name: str, pending: list[int], found: dict[int, bytes]) -> None:
        super().__init__(daemon=True)
        self._file, self._pending, self._found = name, pending, found
        self.current = 0
        self.abandoned = False
        self.failure: OSError | None = None

    def run(self) -> None:
        while self._pending and not self.abandoned:
            number = self.current = self._pending.pop()
            try:
                self._found[number] = read(f"/proc/{number}/{self._file}")
            except OSError as error:
                # Any other failure is that one process's, and leaves it out.
                self.failure = error if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM) else self.failure
        _stuck.discard(self.current)


def peek(name: str, numbers: Iterable[int], seconds: float = 10, trusted: bool = False) -> dict[int, bytes]:
    """The file /proc/NUMBER/NAME of each process that gives it up in time.

    A `trusted` process is no user's. It gets all of that time, however many of the users' have a reader stuck.
    """
    deadline = time.monotonic() + seconds
    pending = [number for number in numbers if number not in _stuck]
    found: dict[int, bytes] = {}
    while pending and (trusted or len(_stuck) < MOST_STUCK) and time.monotonic() < deadline:
        reader = _Reader(name, pending, found)
        reader.start()
        watched = None
        while reader.is_alive() and reader.current != watched and time.monotonic() < deadline:
            watched = reader.current
            reader.join(seconds if trusted else min(PATIENCE, seconds))
        reader.abandoned = True
        pending = list(pending)
        _stuck.add(reader.current)
        if reader.current in found or not reader.is_alive():
            _stuck.discard(reader.current)
        if reader.failure:
            raise reader.failure
    return dict(found)


def command_lines(numbers: Iterable[int], seconds: float = 10) -> dict[int, str]:
    return {
        number: os.fsdecode(content[:LONGEST_COMMAND].rstrip(b"\0").replace(b"\0", b" "))
        for number, content in peek("cmdline", numbers, seconds).items()
    }


def variable(name: str, numbers: Iterable[int]) -> dict[int, str]:
    """The variable's value, or "", for each process whose environment could be read."""
    return {number: value_in(content, name) for number, content in peek("environ", numbers).items()}


def value_in(environment: bytes, name: str) -> str:
    return os.fsdecode((b"\0" + environment).partition(b"\0" + name.encode() + b"=")[2].partition(b"\0")[0])
