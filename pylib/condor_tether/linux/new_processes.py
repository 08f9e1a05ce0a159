"""Find the new processes by the kernel's counters. To list 10,000 at every sweep would take 0.14% of a core."""

from __future__ import annotations

import os

from .processes import is_process, read

# Beyond this many, to try each number costs as much as a listing.
MOST_TRIED = 4000
# A privileged process can choose its number, or set the counter.
LIST_EVERY = 20


class NewProcesses:
    def __init__(self) -> None:
        self._counters = (0, 0)
        self._inodes: dict[int, int] = {}
        self._unlisted = LIST_EVERY
        self._newest: set[int] = set()

    def recent(self, thorough: bool = False) -> set[int]:
        """Every live process that began since the call before the last, and maybe older ones."""
        (last, forks), self._counters = self._counters, _counters()
        now_last, now_forks = self._counters
        # Numbers are handed out in order, and so few forks cannot have taken them all the way round.
        in_order = 0 < last <= now_last <= last + MOST_TRIED and 0 < forks <= now_forks <= forks + MOST_TRIED
        self._unlisted += 1
        previous = self._newest
        if in_order and not thorough and self._unlisted < LIST_EVERY:
            self._newest = set(range(last + 1, now_last + 1))
        else:
            self._newest = self._list()
        return set(filter(is_process, previous | self._newest))

    def _list(self) -> set[int]:
        with os.scandir("/proc") as entries:
            inodes = {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}
        known, self._inodes, self._unlisted = self._inodes, inodes, 0
        # /proc gives a reused number a new inode. The last few may be forks that are still under way.
        under_way = range(max(1, self._counters[0] - 64), self._counters[0] + 1)
        return {number for number, inode in inodes.items() if known.get(number) != inode} | {*under_way}


def _counters() -> tuple[int, int]:
    """The last number that was handed out, and the forks since boot. Zero where the kernel does not tell."""
    forks = read("/proc/stat").partition(b"\nprocesses ")[2].partition(b"\n")[0]
    return int(read("/proc/sys/kernel/ns_last_pid") or 0), int(forks or 0)
