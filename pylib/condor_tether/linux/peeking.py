"""Read what lies in other processes' memory. Any such read can hang for ever, or be as slow and long as its user likes.

So each user's processes have a reader of their own, and a budget of stuck readers and of memory. A process that is left
out of an answer could not be read, which says nothing about it.
"""

from __future__ import annotations

import errno
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable
from typing import Callable

from .processes import read, real_uid

PATIENCE = 0.25
MOST_STUCK_OF_ONE_USER = 16
MOST_THREADS = 2000  # a rootless container gives one user many uids
LONGEST_FILE = 8 << 20  # the kernel allows 6 MiB of arguments and environment
MOST_BYTES_OF_ONE_USER = 16 << 20  # in one answer
LONGEST_COMMAND = 400
LONGEST_VALUE = 4096


class _Reader(threading.Thread):
    """Reads one user's pending processes in turn. Once it is abandoned, it leaves the rest to the next reader."""

    def __init__(self, uid: int, pending: list[int], read_one: Callable[[int, int], None]) -> None:
        super().__init__(daemon=True)
        self.uid, self._pending, self._read_one = uid, pending, read_one
        self.current, self.since = pending.pop(), time.monotonic()

    def run(self) -> None:
        while True:
            self._read_one(self.uid, self.current)
            with _lock:
                if self in _stuck or not self._pending:
                    self.current = 0
                    _stuck.discard(self)
                    return
                self.current, self.since = self._pending.pop(), time.monotonic()

    def abandon(self) -> None:
        with _lock:
            if self.current:
                _stuck.add(self)


# Readers that still hang. Their processes are passed over until they return.
_stuck: set[_Reader] = set()
_lock = threading.Lock()


def peek(
    name: str,
    numbers: Iterable[int],
    seconds: float = 10,
    trusted: bool = False,
    most: int | None = None,
    keep: Callable[[bytes], bytes] = bytes,
) -> dict[int, bytes]:
    """What `keep` makes of the file /proc/NUMBER/NAME, for each process that gives it up in time.

    With `most`, only the file's start is read. A `trusted` process is no user's, and gets all of the time.
    """
    found: dict[int, bytes] = {}
    sizes: Counter[int] = Counter()
    shortages: list[OSError] = []

    def read_one(uid: int, number: int) -> None:
        try:
            content = read(f"/proc/{number}/{name}", most or LONGEST_FILE)
            if len(content) < LONGEST_FILE and sizes[uid] + len(kept := keep(content)) <= MOST_BYTES_OF_ONE_USER:
                found[number], sizes[uid] = kept, sizes[uid] + len(kept)
        except OSError as error:
            # Any other failure is that one process's, and leaves it out.
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                shortages.append(error)

    deadline, patience = time.monotonic() + seconds, seconds if trusted else PATIENCE
    pending: dict[int, list[int]] = {}  # by uid
    with _lock:
        passed_over = {reader.current for reader in _stuck}
    for number in numbers:
        if number not in passed_over:
            pending.setdefault(real_uid(number) or 0, []).append(number)
    readers: dict[int, _Reader] = {}
    while time.monotonic() < deadline:
        for uid in pending:
            if uid not in readers and pending[uid] and (trusted or _has_room(uid)):
                readers[uid] = _Reader(uid, pending[uid], read_one)
                readers[uid].start()
        if not readers:
            break
        oldest = min(readers.values(), key=lambda reader: reader.since)
        oldest.join(min(oldest.since + patience, deadline) - time.monotonic())
        if not oldest.is_alive() or time.monotonic() >= oldest.since + patience:
            readers.pop(oldest.uid).abandon()
    for reader in readers.values():
        reader.abandon()
    if shortages:
        raise shortages[0]
    return found.copy()  # a stuck reader may yet add to it


def _has_room(uid: int) -> bool:
    with _lock:
        stuck = sum(reader.uid == uid for reader in _stuck)
    return stuck < MOST_STUCK_OF_ONE_USER and threading.active_count() < MOST_THREADS


def command_lines(numbers: Iterable[int], seconds: float = 10) -> dict[int, str]:
    lines = peek("cmdline", numbers, seconds, most=LONGEST_COMMAND)
    return {number: os.fsdecode(line.rstrip(b"\0").replace(b"\0", b" ")) for number, line in lines.items()}


def variable(name: str, numbers: Iterable[int]) -> dict[int, str]:
    """The variable's value, or "", for each process whose environment could be read."""
    values = peek("environ", numbers, keep=lambda environment: os.fsencode(value_in(environment, name)))
    return {number: os.fsdecode(value) for number, value in values.items()}


def value_in(environment: bytes, name: str) -> str:
    value = (b"\0" + environment).partition(b"\0" + name.encode() + b"=")[2]
    return os.fsdecode(value[:LONGEST_VALUE].partition(b"\0")[0])
