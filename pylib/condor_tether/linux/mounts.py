"""A process's mounts, and whether one of its paths lies where only a job can reach it.

Users choose the names in the table, so it is parsed as bytes. psutil 5.8 would call pathconf on every mount, and so
wait for a dead file server.
"""

from __future__ import annotations

import errno
import os
import re
from typing import NamedTuple

from .processes import link, name_of, read

LONGEST_TABLE = 4 << 20
# The kernel escapes only space, tab, newline and backslash. Any other byte is part of a name, a carriage return too.
_ROW = re.compile(rb"^\d+ \d+ (\d+:\d+) ([^ \n]+) ([^ \n]+) (?:[^ \n]+ )+?- ([^ \n]+) ", re.MULTILINE)
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")
_SCRATCH = re.compile(r"/dir_([0-9]+)/")
_ANNEXS_OWN = re.compile(r"/condor-tether-[^/]+/inside/")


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


def is_private(number: int, path: str) -> bool:
    """Whether that path of the process's lies in a job's scratch folder, as the job's own /tmp does too."""
    if path.startswith("\0"):  # an abstract name, which everybody can reach
        return False
    path = os.path.join(link(number, "cwd"), path)
    names = "\n".join(_names_of(path, of(number)))
    in_scratch = any(name_of(int(starter)) == "condor_starter" for starter in _SCRATCH.findall(names))
    if not (in_scratch or _ANNEXS_OWN.search(names)) or ".." in (parts := path.split("/")):
        return False
    return not any(os.path.islink(f"/proc/{number}/root{'/'.join(parts[:n])}") for n in range(2, len(parts)))


def _names_of(path: str, table: list[Mount]) -> list[str]:
    """Its path within its file system, and under each mount of that. A scratch folder can be a volume of its own."""
    above = [mount for mount in reversed(table) if _below(path, mount.point)]
    if not (own := max(above, key=lambda mount: len(mount.point), default=None)):
        return []
    inside = own.root.rstrip("/") + _below(path, own.point)
    others = (mount for mount in table if mount.device == own.device and _below(inside, mount.root))
    return [inside, *(mount.point.rstrip("/") + _below(inside, mount.root) for mount in others)]


def _below(path: str, folder: str) -> str:
    """The rest of the path, from its slash on, or "" if it is not in that folder."""
    top = folder.rstrip("/")
    return path[len(top) :] if path.startswith(f"{top}/") else ""
