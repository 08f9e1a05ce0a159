"""A process's mounts. Users choose the names in this table, so it is parsed as bytes.

psutil 5.8 would call pathconf on every mount, and so wait for a dead file server.
"""

from __future__ import annotations

import errno
import os
import re
from typing import NamedTuple

from .processes import read

LONGEST_TABLE = 4 << 20
# The kernel escapes only space, tab, newline and backslash. Any other byte is part of a name, a carriage return too.
_ROW = re.compile(rb"^\d+ \d+ (\d+:\d+) ([^ \n]+) ([^ \n]+) (?:[^ \n]+ )+?- ([^ \n]+) ", re.MULTILINE)
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")


class Mount(NamedTuple):
    device: str  # MAJOR:MINOR
    root: str  # the folder of that file system which is mounted
    point: str  # as seen from the process's root
    kind: str


def of(number: int) -> list[Mount]:
    """In the kernel's order. Empty if the process is gone. An OSError if its user has made the table too long."""
    try:
        table = read(f"/proc/{number}/mountinfo", LONGEST_TABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:  # which is what a zombie answers
            raise
        return []
    if len(table) == LONGEST_TABLE:
        raise OSError(errno.EFBIG, f"process {number} has too many mounts")
    return parse(table)


def earliest() -> list[Mount]:
    """The start of our own table, which has the system's mounts however many users have added since."""
    return parse(read("/proc/self/mountinfo", LONGEST_TABLE))


def parse(table: bytes) -> list[Mount]:
    return [Mount(*map(_unescaped, row)) for row in _ROW.findall(table)]


def _unescaped(field: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda escape: bytes([int(escape[1], 8)]), field))
