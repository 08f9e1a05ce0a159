"""List the jobs' processes for the first slot's ad, where `ps` on a submit host finds them. No argument is read."""

from __future__ import annotations

import contextlib
import heapq
import math
import time
from itertools import chain
from typing import Any, Callable, NamedTuple, TypeVar

from ...condor import attributes, packing
from ...handles import Holding
from ...linux import holdings, load, sshd
from ...linux.processes import Process
from ...ownership.model.node import Node
from ...ownership.model.records import Annex, Attempt, Holder, Run, Suspect
from ...reports.shares import in_turns
from ...tasks import offload
from ..host import Host

LIST_BYTES, MOST_ROWS = 8_000, 500
# The pause after a listing is at least this many seconds, and this many times its cost in CPU time.
AFTER_A_CHANGE, WHILE_BUSY, WHILE_ASLEEP = (1, 500), (5, 2000), (120, 10_000)
Heading = dict[str, Any]
T = TypeVar("T")


class _Row(NamedTuple):
    cores: float
    heading: int
    process: Process


class ProcessList:
    def __init__(self, host: Host, node: Node, number_programs: Callable[[Attempt, list[str]], dict[str, int]]) -> None:
        self._host, self._node, self._number_programs = host, node, number_programs
        self._made_at, self._cost = -math.inf, 0.0
        self._outline: object = None
        self._samples, self.is_unsettled = 0, False
        self.lines = ""

    def is_due(self, outline: object, samples: int) -> bool:
        """`outline` changes when a job or a login comes or goes, and `samples` when a job may have worked."""
        changed = outline != self._outline or self.is_unsettled
        seconds, costs = AFTER_A_CHANGE if changed else WHILE_BUSY if samples != self._samples else WHILE_ASLEEP
        return time.monotonic() - self._made_at >= max(seconds, costs * self._cost)

    async def refresh(self, outline: object, samples: int) -> None:
        # A login's programs start after the login, so it takes one more look.
        self.is_unsettled = outline != self._outline
        self._made_at, self._outline, self._samples = time.monotonic(), outline, samples
        node, settings = self._node, self._host.settings
        places = [
            (self._place(holder, node.attempts[holder.attempt]), holder.holding)
            for holder in node.holders()
            if holder.attempt in node.attempts
        ]
        places += [
            ({**self._place(suspect, attempts[0]), "jobs": job_ids(attempts)}, suspect.holding)
            for suspect in node.suspects.values()
            if (attempts := node.attempts_suspected(suspect))
        ]
        with contextlib.suppress(OSError):  # the last list stands, with its time
            (headings, rows), cost = await offload(_timed, _look, places, bool(settings.story_days))
            numbers = self._numbers(headings, rows)
            lines, more = await offload(_timed, _pack, headings, rows, numbers, settings.program_names)
            self.lines, self._cost = attributes.lines(lines), cost + more

    def _numbers(self, headings: list[Heading], rows: list[_Row]) -> list[dict[str, int]]:
        """Of each place's programs, the busiest first. A suspect may be a person's, so no job's ad names it."""
        names: list[list[str]] = [[] for _ in headings]
        for row in rows:
            names[row.heading].append(row.process.name)
        attempts = [None if it["place"] == "suspect" else self._node.attempts.get(it["attempt"]) for it in headings]
        return [self._number_programs(attempt, its) if attempt else {} for attempt, its in zip(attempts, names)]

    def _place(self, holder: Holder | Suspect, attempt: Attempt) -> dict[str, Any]:
        job = attempt.job
        return {
            **{"job": job.id, "schedd": job.schedd, "owner": job.owner, "attempt": attempt.id, "lead": attempt.lead},
            "state": state_of(attempt),
            "since": int(attempt.since),
            "place": "annex" if isinstance(holder, Annex) else "slot" if isinstance(holder, Run) else "suspect",
            "slot": holder.slot_name if isinstance(holder, Run) else None,
            "nodes": [*attempt.reports, attempt.lead],
        }


def job_ids(attempts: list[Attempt]) -> list[str]:
    return list(dict.fromkeys(attempt.job.id for attempt in attempts))


def state_of(attempt: Attempt) -> str:
    return (
        "ended" if attempt.ended else "suspended" if attempt.suspended else "stalled" if attempt.stalled else "running"
    )


def _timed(function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    began = time.thread_time()
    return function(*arguments), time.thread_time() - began


def _look(places: list[tuple[Heading, Holding]], published: bool) -> tuple[list[Heading], list[_Row]]:
    """It is taken even if nothing is published: the journal's `cores` go by it."""
    headings: list[Heading] = []
    cpu_by_key: dict[int, float] = {}
    by_owner: dict[str, list[_Row]] = {}
    # Place by place, so that a full node's processes are never all in memory.
    for place, holding in places:
        members = holdings.members(holding)
        cpu_by_key.update((load.key_of(process), process.cpu) for process in members)
        if here := [_Row(load.cores(it), len(headings), it) for it in members if published and not sshd.is_its_own(it)]:
            headings.append({**place, **_sums(here)})
            own = chain(by_owner.get(place["owner"], ()), here)
            by_owner[place["owner"]] = heapq.nlargest(MOST_ROWS, own, key=lambda row: (row.cores, row.process.memory))
    load.remember(cpu_by_key)
    return headings, in_turns(chain(*by_owner.values()), lambda row: headings[row.heading]["owner"])[:MOST_ROWS]


def _pack(
    headings: list[Heading], busiest: list[_Row], numbers: list[dict[str, int]], with_names: bool
) -> attributes.Attributes:
    top = [{"time": round(time.time(), 1), "places": len(headings)}, *headings]
    rows = (_fields(row, numbers[row.heading], with_names) for row in busiest)
    # The places have room of their own, so that one user's many places cost the others no rows.
    room = min(len(packing.pack(top)[0]) + LIST_BYTES, packing.LONGEST)
    jobs = (job for place in headings for job in place.get("jobs", [place["job"]]))
    return {
        "TetherProcessList": packing.pack(chain(top, rows), room)[0] if headings else "",
        "TetherLiveClusters": ",".join(dict.fromkeys(job.partition(".")[0] for job in jobs)),
        "TetherLiveOwners": ",".join(dict.fromkeys(place["owner"] for place in headings)),
    }


def _sums(rows: list[_Row]) -> dict[str, Any]:
    return {
        "count": len(rows),
        "cpu_seconds": round(sum(round(row.process.cpu, 1) for row in rows), 2),
        "cores": round(sum(row.cores for row in rows), 2),
        "memory_bytes": sum(row.process.memory for row in rows),
    }


def _fields(row: _Row, numbers: dict[str, int], with_names: bool) -> dict[str, Any]:
    process = row.process
    return {
        **{"in": row.heading, "pid": process.pid.number, "parent": process.parent},
        **{"state": process.state, "cpu_seconds": round(process.cpu, 1), "cores": row.cores},
        **{"memory_bytes": process.memory, "program": process.name if with_names else None},
        "program_number": numbers.get(process.name),
    }
