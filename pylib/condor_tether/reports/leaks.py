"""What jobs left behind, from the journal: the figures for deciding whether to enforce."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .journal import Event

MOST_ROWS = 1000
EARLIER = "earlier"


@dataclass
class Leak:
    """Of one attempt on one node. Old ones are folded into one row for each owner, with the job "earlier"."""

    owner: str
    job: str
    schedd: str
    node: str
    leaked: int = 0  # left running, because the job was audited
    ended: int = 0
    cpu_seconds: float = 0  # used by the leaked, after the job's end


class Leaks:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._rows: dict[str, Leak] = {}
        self._earlier: dict[str, Leak] = {}
        self.changed = False
        for event in events:
            self.add(event)

    def add(self, event: Event) -> None:
        kind = event["event"]
        if kind not in ("would-end", "ended", "leak"):
            return
        row = self._rows.setdefault(
            event["attempt"], Leak(event["owner"], event["job"], event["schedd"], event["node"])
        )
        if kind == "would-end":
            row.leaked = max(row.leaked, event["total"])
        elif kind == "ended":
            row.ended += event["count"]
        else:
            row.cpu_seconds = max(row.cpu_seconds, event["cpu_seconds"])
        self.changed = True
        if len(self._rows) > MOST_ROWS:
            # One that still burns CPU would come back, and be counted twice.
            self._fold(self._rows.pop(min(self._rows, key=lambda attempt: self._rows[attempt].cpu_seconds)))

    def rows(self) -> list[Leak]:
        return [*self._rows.values(), *self._earlier.values()]

    def _fold(self, row: Leak) -> None:
        total = self._earlier.setdefault(row.owner, Leak(row.owner, EARLIER, "", row.node))
        total.leaked += row.leaked
        total.ended += row.ended
        total.cpu_seconds += row.cpu_seconds
