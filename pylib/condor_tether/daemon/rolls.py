"""Which processes each run and annex holds."""

from __future__ import annotations

from typing import NamedTuple

from ..linux import processes
from ..ownership.records import Annex, Run
from .origins import Holder


class _Roll(NamedTuple):
    numbers: list[int]
    cpu_seconds: float = -1
    settled: bool = False


class Rolls:
    """A slot in which nothing has run has gained and lost no process, and is not listed again."""

    def __init__(self) -> None:
        self._last: dict[str, _Roll] = {}
        self._listed: list[tuple[int, list[int]]] = []
        self._inside: dict[int, Holder] = {}

    def call(self, holders: list[Holder], afresh: bool) -> dict[int, Holder]:
        """Call it off the event loop. Of two that hold a process, the first counts. No change gives the same dict."""
        # What is in an ended run's cgroup may be the slot's next job.
        current = [holder for holder in holders if isinstance(holder, Annex) or not holder.starter_gone]
        table = processes.everyone() if any(holder.holding.by_lineage for holder in current) else None
        for holder in current:
            holder.holding.trace(table)
        self._last = {holder.id: _roll(holder, None if afresh else self._last.get(holder.id)) for holder in current}
        listed = [(id(holder), self._last[holder.id].numbers) for holder in current]
        if listed != self._listed:
            self._listed, self._inside = listed, {}
            for holder in reversed(current):
                self._inside.update(dict.fromkeys(self._last[holder.id].numbers, holder))
        return self._inside


def _roll(holder: Holder, last: _Roll | None) -> _Roll:
    holding = holder.holding
    if not (isinstance(holder, Run) and holding.cgroup) or holder.ended or holding.by_lineage:
        return _Roll(holding.numbers())
    cpu_seconds = holding.cpu_seconds()
    if not last or last.cpu_seconds != cpu_seconds:
        return _Roll(holding.numbers(), cpu_seconds)
    # Once more, because a process may have asked to be moved, and then slept until it was.
    return last if last.settled else _Roll(holding.numbers(), cpu_seconds, settled=True)
