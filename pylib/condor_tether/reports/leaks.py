"""What jobs left behind, from the journal: the figures for deciding whether to enforce."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Optional

from ..ownership.model.records import PERSON
from .endings import newly_ended
from .journal import Event
from .shares import greediest

MOST_ROWS = 1000
EARLIER = "earlier"
# With any other reason for its end, an attempt has not exited by itself.
_MAY_HAVE_EXITED = ("exited", "starter-exited", "all-exited", "unobserved", "not-running")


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
    cores: Optional[float] = None  # that the ended kept busy. The first release's lines do not tell
    stopped: bool = False  # the worker itself knows that the job did not exit
    # When the first and the last of the row's attempts ended.
    first: int = 0
    last: int = 0
    suspects: int = 0  # that are there, or that outlived the attempt
    shared: int = 0  # of the suspects, those that a newer row has too


class Leaks:
    def __init__(self, events: Iterable[Event] = (), most_rows: int = MOST_ROWS) -> None:
        self._most_rows = most_rows
        self.by_attempt: dict[str, Leak] = {}
        self.earlier: list[Leak] = []
        self.suspects: dict[str, set[str]] = {}  # by attempt
        self.reasons: dict[str, str] = {}  # of the latest attempts' ends
        self.changed_at: float = 0
        for event in events:
            self.add(event)

    def add(self, event: Event) -> None:
        kind = event["event"]
        if kind == "attempt-ended":
            self._note_end(event)
        elif kind == "suspect-gone" and not event["outlived"]:
            self._clear_suspect(event)
        ended = newly_ended(event) if kind != "suspect-ended" else 0
        if not (ended or kind in ("would-end", "leak", "suspect")) or event.get("job", PERSON) == PERSON:
            return
        new = Leak(event["owner"], event["job"], event["schedd"], event["node"])
        new.first = new.last = int(event["time"])
        new.stopped = self.reasons.get(event["attempt"], "exited") not in _MAY_HAVE_EXITED
        row = self.by_attempt.setdefault(event["attempt"], new)
        # After `off`, `on` or a change of the mode, a process has lines of both kinds. It counts by the last.
        if kind == "would-end":
            more = max(event["total"] - row.leaked, 0)
            row.leaked, row.ended = row.leaked + more, max(row.ended - more, 0)
        elif ended:
            row.leaked, row.ended = max(row.leaked - ended, 0), row.ended + ended
            row.stopped = row.stopped or "evidence" in event  # it has some of its own if its attempt goes on
            row.cores = sum_of([row.cores, *(process.get("cores") for process in event.get("processes", ()))])
        elif kind == "suspect":
            row.suspects += 1
            self.suspects.setdefault(event["attempt"], set()).update(filter(None, [event.get("suspect")]))
        else:
            row.cpu_seconds = max(row.cpu_seconds, event["cpu_seconds"])
        self.changed_at = event["time"]
        if len(self.by_attempt) > self._most_rows:
            owner = greediest(it.owner for it in self.by_attempt.values())
            own = (attempt for attempt, it in self.by_attempt.items() if it.owner == owner)
            # One that still burns CPU would come back, and be counted twice.
            least = min(own, key=lambda attempt: self.by_attempt[attempt].cpu_seconds)
            suspects = self.suspects.pop(least, set())
            shared = sum(any(name in others for others in self.suspects.values()) for name in suspects)
            self.earlier = folded([*self.earlier, replace(self.by_attempt.pop(least), shared=shared)])

    def _note_end(self, event: Event) -> None:
        self.reasons[event["attempt"]] = event["reason"]
        if len(self.reasons) > self._most_rows:
            del self.reasons[next(iter(self.reasons))]
        if (row := self.by_attempt.get(event["attempt"])) and row.suspects:
            row.first = row.last = int(event["time"])
            row.stopped, self.changed_at = row.stopped or event["reason"] not in _MAY_HAVE_EXITED, event["time"]

    def _clear_suspect(self, event: Event) -> None:
        if (row := self.by_attempt.get(event["attempt"])) and row.suspects:
            row.suspects, self.changed_at = row.suspects - 1, event["time"]
            self.suspects[event["attempt"]].discard(event.get("suspect", ""))
            if not (row.suspects or row.leaked or row.ended):
                del self.by_attempt[event["attempt"]], self.suspects[event["attempt"]]

    def rows(self) -> list[Leak]:
        """Copies, the newest first, and the folded ones last."""
        rows: list[Leak] = []
        seen: set[str] = set()
        for attempt, row in reversed(self.by_attempt.items()):
            rows.append(replace(row, shared=len(seen.intersection(self.suspects.get(attempt, ())))))
            seen.update(self.suspects.get(attempt, ()))
        return rows + [replace(row) for row in self.earlier]


def folded(rows: Iterable[Leak]) -> list[Leak]:
    totals: dict[str, Leak] = {}
    for row in rows:
        total = totals.setdefault(row.owner, Leak(row.owner, EARLIER, "", row.node, first=row.first))
        total.leaked += row.leaked
        total.ended += row.ended
        total.suspects += row.suspects - row.shared
        total.cpu_seconds += row.cpu_seconds
        total.cores = sum_of([total.cores, row.cores])
        total.first, total.last = min(total.first, row.first), max(total.last, row.last)
    return list(totals.values())


def sum_of(cores: Iterable[float | None]) -> float | None:
    """None if nothing was measured."""
    measured = [each for each in cores if each is not None]
    return round(sum(measured), 2) if measured else None
