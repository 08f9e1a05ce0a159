"""The part of each job's journal that anyone may read, kept small enough to leave with the collector."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Callable

from .. import codec
from ..ownership.model.records import NAMELESS, PERSON
from .journal import Event
from .shares import greediest

MOST_STORIES = 500
MOST_EVENTS = 100
MOST_NODES = 32
# Command lines and file names are the owner's alone.
_PRIVATE = ("processes", "objects", "name", "seen_programs")
# Without TETHER_PROGRAM_NAMES, only numbers and these fields are told, so that a new field is private.
_PUBLIC = (
    *("node", "event", "job", "schedd", "owner", "attempt", "user", "lead", "slot", "place", "route"),
    *("reason", "states", "notice", "program_numbers", "by_node"),
)
# The evidence of these is in our own words. Any other may name a program or an address.
_PUBLIC_EVIDENCE = ("attempt-ended", "ended", "slot-lost", "ghost", "unconfined", "refused", "denied", "stray")
_ROUTINE = ("attempt-started", "attempt-ended", "usage")


@dataclass
class Story:
    job: str
    owner: str
    last: float = 0
    notable: bool = False
    packed: bytes = b""  # compressed, the lines take a quarter of the memory
    cut: bool = False  # its oldest lines are gone

    @property
    def lines(self) -> list[str]:
        return zlib.decompress(self.packed).decode().splitlines() if self.packed else []

    def append(self, event: Event) -> None:
        lines = [*self.lines, codec.dumps(event)]
        if event["event"] == "login":
            lines = list(map(codec.dumps, with_logins_folded(map(codec.loads, lines))))
        self.cut = self.cut or len(lines) > MOST_EVENTS
        packed = zlib.compress("\n".join(lines[-MOST_EVENTS:]).encode(), 1)
        self.packed = memoryview(packed).tobytes()  # zlib's is a large buffer cut down, which would fragment the heap

    def content(self, with_names: bool) -> dict[str, object]:
        events = [it if with_names else _only(_is_public, it) for it in map(codec.loads, self.lines)]
        return {"events": events, "logins_omitted": 0, "cut": self.cut}


class Stories:
    """Only of jobs that did more than start and exit in their own slot."""

    def __init__(self) -> None:
        self.all: dict[str, Story] = {}
        self.changed: set[str] = set()
        self.displaced: dict[str, int] = {}  # by owner: stories up to this time may have been dropped for newer ones

    def add(self, event: Event) -> None:
        if event.get("job", NAMELESS) in (NAMELESS, PERSON):
            return
        key, kind = f"{event.get('schedd')}#{event['job']}", event["event"]
        story = self.all[key] = self.all.pop(key, Story(event["job"], event.get("owner", "")))
        story.last = max(story.last, event["time"])
        story.notable = story.notable or is_notable(event)
        kept = _only(lambda _, name: name not in _PRIVATE, event)
        if "by_node" in kept:
            lead, *others = kept["by_node"]
            kept["by_node"] = [lead, *sorted(others, key=lambda it: -it["cpu_seconds"])][:MOST_NODES]
        story.append(kept)
        if story.notable:
            self.changed.add(key)
        elif kind == "usage" or (kind == "attempt-ended" and len(story.lines) == 1):
            del self.all[key]
        if len(self.all) > MOST_STORIES:
            owner = greediest(it.owner for it in self.all.values())
            self.changed.discard(oldest := next(key for key, it in self.all.items() if it.owner == owner))
            if (dropped := self.all.pop(oldest)).notable:
                self.displaced[owner] = int(dropped.last) + 1


def with_logins_folded(events: Iterable[Event]) -> list[Event]:
    """An attempt's first login by each route stands for the later ones."""
    kept: dict[object, Event] = {}
    for place, event in enumerate(events):
        key = str([event.get(name) for name in ("attempt", "node", "route")]) if event["event"] == "login" else place
        if (first := kept.setdefault(key, event)) is not event:
            logins = first.get("logins", 1) + event.get("logins", 1)
            kept[key] = {**first, "logins": logins, "until": event.get("until", event["time"])}
    return list(kept.values())


def _only(allowed: Callable[[Event, str], bool], event: Event) -> Event:
    """Its numbers, and the fields that are allowed."""
    kept = {name: it for name, it in event.items() if isinstance(it, (int, float)) or allowed(event, name)}
    return {**kept, "by_node": [_only(allowed, it) for it in kept["by_node"]]} if "by_node" in kept else kept


def _is_public(event: Event, name: str) -> bool:
    return name in _PUBLIC or (name == "evidence" and event["event"] in _PUBLIC_EVIDENCE)


def is_notable(event: Event) -> bool:
    abnormal_end = event.get("reason") not in (None, "exited", "starter-exited", "all-exited")
    is_again = bool(event.get("restart") or event.get("checkpoint"))
    return event["event"] not in _ROUTINE or abnormal_end or is_again or event.get("nodes", 1) > 1
