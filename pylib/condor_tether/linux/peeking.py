"""Read what lies in other processes' memory. Any such read can hang for ever, or be as slow and long as its user likes.

So each user's processes have a reader of their own, and a budget of stuck readers and of memory. A process that is left
out of an answer could not be read, which says nothing about it.
"""

from __future__ import annotations

import errno
import os
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Callable

from .processes import read, real_uid

PATIENCE = 0.25
MOST_STUCK_OF_ONE_USER = 16
MOST_THREADS = 2000  # a rootless container gives one user many uids
LONGEST_FILE = 8 << 20  # the kernel allows 6 MiB of arguments and environment
MOST_BYTES_OF_ONE_USER = 16 << 20  # in one answer
LONGEST_COMMAND = 400
LONGEST_VALUE = 4096


@dataclass
class _Share:
    """One user's part of a question."""

    uid: int
    read: Callable[[int], bytes]
    pending: list[int] = field(default_factory=list)
    found: dict[int, bytes] = field(default_factory=dict)
    size: int = 0
    shortage: OSError | None = None


class _Reader(threading.Thread):
    def __init__(self, share: _Share) -> None:
        super().__init__(daemon=True)
        self.uid, self._share = share.uid, share
        self.current, self.since = share.pending.pop(), time.monotonic()
        self.abandoned = False

    def run(self) -> None:
        share = self._share
        while True:
            try:
                content = share.read(self.current)
                if share.size + len(content) <= MOST_BYTES_OF_ONE_USER:
                    share.found[self.current], share.size = content, share.size + len(content)
            except OSError as error:
                # Any other failure is that one process's, and leaves it out.
                share.shortage = error if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM) else share.shortage
            with _lock:
                if self.abandoned or not share.pending:
                    self.current = 0
                    _stuck.discard(self)
                    return
                self.current, self.since = share.pending.pop(), time.monotonic()

    def abandon(self) -> None:
        with _lock:
            self.abandoned = True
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

    def read_one(number: int) -> bytes:
        if len(content := read(f"/proc/{number}/{name}", most or LONGEST_FILE)) == LONGEST_FILE:
            raise OSError(errno.EFBIG, "too long")
        return keep(content)

    deadline, patience = time.monotonic() + seconds, seconds if trusted else PATIENCE
    shares: dict[int, _Share] = {}
    with _lock:
        passed_over = {reader.current for reader in _stuck}
    for number in numbers:
        if number not in passed_over:
            uid = real_uid(number) or 0
            shares.setdefault(uid, _Share(uid, read_one)).pending.append(number)
    readers: dict[int, _Reader] = {}
    while time.monotonic() < deadline:
        for uid, share in shares.items():
            if uid not in readers and share.pending and (trusted or _has_room(uid)):
                readers[uid] = _Reader(share)
                readers[uid].start()
        if not readers:
            break
        oldest = min(readers.values(), key=lambda reader: reader.since)
        oldest.join(min(oldest.since + patience, deadline) - time.monotonic())
        if not oldest.is_alive() or time.monotonic() >= oldest.since + patience:
            readers.pop(oldest.uid).abandon()
    for reader in readers.values():
        reader.abandon()
    for share in shares.values():
        if share.shortage:
            raise share.shortage
    return {number: content for share in shares.values() for number, content in share.found.copy().items()}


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
