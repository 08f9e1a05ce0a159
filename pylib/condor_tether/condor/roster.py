"""The workers that the collectors know, each with what its first slot's ad holds."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from ..errors import TetherError
from . import queries
from .collector import FIRST_SLOT, STATISTICS, names_in, time_to_learn, uptime
from .queries import Ad

# Beyond this many, a report makes do with the collector's copies.
MOST_ASKED_DIRECTLY = 100
_OF_A_WORKER = (
    *("Machine", "Name", "MyAddress", "LastHeardFrom", "CondorVersion", "Offline"),
    *("TetherVersion", "TetherMode", "TetherHealthy", "TetherProblem", "TetherSuspects"),
    *("TetherAnnexes", "TetherGuests", "TetherStoryDays", "TetherStoriesSince", "TetherDisplaced"),
    *("TetherEnforceIf", "TetherToldUntil", "TetherUnfinished"),
)
# Each series of HTCondor, from its first version, and the first in it that sends a cron job's news at once.
_FIXES = {(0,): (24, 0, 18), (24, 1): (24, 12, 18), (25,): (25, 0, 8), (25, 1): (25, 7, 2)}
_OF_A_SLOT = ("Machine", "JobId", "GlobalJobId", "TetherAttempt", "TetherStalled", "TetherGhost")


@dataclass(frozen=True)
class Wanted:
    """Reports are large, so only those come that a constraint selects."""

    attribute: str = ""  # of the first slot
    where: str = "true"
    slots: str = ""


@dataclass
class Worker:
    ad: Ad
    heard: float
    slots: list[Ad] = field(default_factory=list)

    @property
    def hides_news(self) -> bool:
        """Such a startd keeps what a cron job tells it from the collector until its next regular update."""
        version = tuple(map(int, re.findall(r"\d+", str(self.ad.get("CondorVersion")))[:3]))
        return not version or any(first <= version < fixed for first, fixed in _FIXES.items())


@dataclass
class Roster:
    wanted: Wanted
    workers: dict[str, Worker] = field(default_factory=dict)
    # A report of the whole pool cannot be had while there is a doubt. It can in spite of a note.
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    update_interval: int = 300
    asked_directly: set[str] = field(default_factory=set)

    def refresh(self, nodes: Iterable[str]) -> None:
        """Those that have not been asked yet, as long as there are few."""
        self.ask(set(nodes) - self.asked_directly, MOST_ASKED_DIRECTLY - len(self.asked_directly))

    def ask(self, nodes: Iterable[str], most: int = MOST_ASKED_DIRECTLY) -> set[str]:
        """Ask their startds, and return those that have answered. For the others, the collector's copy stands."""
        chosen = sorted(self.workers.keys() & set(nodes), key=lambda node: self.workers[node].heard)[: max(most, 0)]
        self.asked_directly.update(chosen)
        questions = [partial(_workers, self.workers[node].ad.get("MyAddress"), self.wanted) for node in chosen]
        answers = zip(chosen, queries.at_once(questions))
        fresh = {node: it[node] for node, it in answers if not isinstance(it, TetherError) and node in it}
        self.workers.update((node, replace(worker, heard=time.time())) for node, worker in fresh.items())
        return set(fresh)


def take(wanted: Wanted) -> Roster:
    """From every collector, as one that has just restarted knows little."""
    from .bindings import evaluate, param

    roster, collectors, uptimes = Roster(wanted), names_in(param("COLLECTOR_HOST")), []
    with contextlib.suppress(ValueError):
        roster.update_interval = int(evaluate(param("UPDATE_INTERVAL")))
    for name, answer in zip(collectors, queries.at_once([partial(_ask, name, wanted) for name in collectors])):
        if isinstance(answer, TetherError):
            roster.notes.append(f"The collector {name} does not answer: {answer}.")
            continue
        seconds, workers = answer
        uptimes.append(seconds)
        for node, worker in workers.items():
            roster.workers[node] = max(roster.workers.get(node, worker), worker, key=lambda it: it.heard)
    if not uptimes:
        roster.doubts, roster.notes = roster.notes or ["COLLECTOR_HOST names no collector."], []
    elif max(uptimes) < (needed := time_to_learn(roster.update_interval)):
        roster.doubts.append(
            f"The collector started {max(uptimes)} s ago, and may not know every worker until {needed} s have passed."
        )
    elif not roster.workers:
        roster.doubts.append("The collector knows no worker.")
    return roster


def schedds() -> dict[str, Ad]:
    """Where each is, by its name. A dead collector hides none that another knows."""
    from .bindings import param

    where = ("MyType", "Name", "MyAddress", "CondorVersion")
    questions = [partial(queries.ads, name, "Schedd", "true", where) for name in names_in(param("COLLECTOR_HOST"))]
    return {ad["Name"]: ad for ads in queries.at_once(questions) if not isinstance(ads, TetherError) for ad in ads}


def _ask(collector: str, wanted: Wanted) -> tuple[int, dict[str, Worker]]:
    return uptime(queries.ads(collector, "Collector", "true", STATISTICS)), _workers(collector, wanted)


def _workers(address: str | None, wanted: Wanted) -> dict[str, Worker]:
    ads = queries.ads(address, "Startd", FIRST_SLOT, _OF_A_WORKER)
    if wanted.attribute:
        ads += queries.ads(address, "Startd", f"{FIRST_SLOT} && ({wanted.where})", [*_OF_A_WORKER, wanted.attribute])
    # A host may have a glidein's startd beside its own.
    ads.sort(key=lambda ad: "TetherHealthy" in ad)
    workers = {node_of(ad): Worker(ad, ad.get("LastHeardFrom", 0)) for ad in ads}
    for slot in queries.ads(address, "Startd", wanted.slots, _OF_A_SLOT) if wanted.slots else []:
        if node_of(slot) in workers:
            workers[node_of(slot)].slots.append(slot)
    return workers


def node_of(ad: Ad) -> str:
    return str(ad.get("Machine")).lower()
