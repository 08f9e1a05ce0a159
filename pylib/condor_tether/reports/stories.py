"""The part of each job's journal that anyone may read, kept small enough to leave with the collector."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

from .. import codec
from ..ownership.records import NAMELESS, PERSON
from .journal import Event
from .shares import greediest

MOST_STORIES = 500
MOST_EVENTS = 100
MOST_LOGINS = 20
MOST_NODES = 32
# Command lines and file names are the owner's alone.
_PRIVATE = ("processes", "objects", "name")
_ROUTINE = ("attempt-started", "attempt-ended", "usage")


@dataclass
class Story:
    job: str
    owner: str
    last: float = 0
    notable: bool = False
    packed: bytes = b""  # compressed, the lines take a quarter of the memory
    logins: int = 0
    logins_omitted: int = 0

    @property
    def lines(self) -> list[str]:
        return zlib.decompress(self.packed).decode().splitlines() if self.packed else []

    def append(self, line: str) -> None:
        packed = zlib.compress("\n".join([*self.lines[1 - MOST_EVENTS :], line]).encode(), 1)
        self.packed = memoryview(packed).tobytes()  # zlib's is a large buffer cut down, which would fragment the heap

    def content(self) -> dict[str, object]:
        return {"events": [codec.loads(line) for line in self.lines], "logins_omitted": self.logins_omitted}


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
        story.notable = story.notable or _is_notable(event)
        story.logins = 0 if kind == "attempt-ended" else story.logins + (kind == "login")
        if kind == "login" and story.logins > MOST_LOGINS:
            story.logins_omitted += 1
        else:
            public = {name: value for name, value in event.items() if name not in _PRIVATE or isinstance(value, int)}
            if "by_node" in event:
                lead, *others = event["by_node"]
                public["by_node"] = [lead, *sorted(others, key=lambda it: -it["cpu_seconds"])][:MOST_NODES]
            story.append(codec.dumps(public))
        if story.notable:
            self.changed.add(key)
        elif kind == "usage" or (kind == "attempt-ended" and len(story.lines) == 1):
            del self.all[key]
        if len(self.all) > MOST_STORIES:
            owner = greediest(it.owner for it in self.all.values())
            self.changed.discard(oldest := next(key for key, it in self.all.items() if it.owner == owner))
            if (dropped := self.all.pop(oldest)).notable:
                self.displaced[owner] = int(dropped.last) + 1


def _is_notable(event: Event) -> bool:
    abnormal_end = event.get("reason") not in (None, "exited", "starter-exited", "all-exited")
    return event["event"] not in _ROUTINE or abnormal_end or bool(event.get("restart")) or event.get("nodes", 1) > 1
