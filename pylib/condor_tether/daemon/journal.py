"""Writes the journal behind the daemon's back, so that a full or hung disk delays no decision."""

from __future__ import annotations

import asyncio
import time
from collections import Counter, defaultdict
from typing import Any, Callable

from ..knobs import Settings
from ..ownership.model.records import MOST_PROGRAMS, Attempt
from ..reports import endings, journal
from ..reports.journal import Event
from ..tasks import Notifier, offload

UNWRITTEN_BYTES = 8 << 20  # for each user


class Journal:
    def __init__(self, node: str, settings: Callable[[], Settings]) -> None:
        self._node, self._settings = node, settings
        self._unwritten: list[bytes] = []
        self._unwritten_bytes: Counter[bytes] = Counter()
        self._changed = Notifier()
        self.readers: list[Callable[[Event], None]] = []
        self.number_programs: Callable[[Attempt, list[str]], dict[str, int]] = lambda attempt, names: {}
        self.counts: Counter[str] = Counter()
        self.totals: dict[tuple[str, str], float] = defaultdict(float)  # as `metrics` has them
        self.problem = ""

    def note(self, kind: str, attempt: Attempt | None = None, **fields: Any) -> None:
        event: Event = {"v": journal.FORMAT, "time": round(time.time(), 3), "node": self._node, "event": kind}
        if attempt:
            job = attempt.job
            event.update(job=job.id, schedd=job.schedd, owner=job.owner, attempt=attempt.id)
        event.update(fields)
        if isinstance(listed := fields.get("processes"), list):
            names = event["programs"] = list(dict.fromkeys(process["program"] for process in listed))[:MOST_PROGRAMS]
            if attempt and kind != "suspect-ended":  # a suspect may be a person's, so no job's ad names it
                event["program_numbers"] = list(map(self.number_programs(attempt, names).get, names))
        if ended := endings.newly_ended(event):
            self.totals["ended", event.get("owner", "")] += ended
        self.totals["killed", ""] += event["count"] if kind == "killed" else 0
        self.counts[kind] += 1
        user = journal.user_of(line := journal.line_of(event))
        if self._unwritten_bytes[user] < UNWRITTEN_BYTES:
            self._unwritten.append(line)
            self._unwritten_bytes[user] += len(line)
        self._changed.notify()
        for reader in self.readers:
            reader(event)

    async def flushed(self) -> None:
        await self._changed.until(lambda: self.problem or not self._unwritten, 1)

    async def keep_writing(self) -> None:
        while await self._changed.until(lambda: self._unwritten):
            settings, batch = self._settings(), list(self._unwritten)
            try:
                await offload(journal.append, settings.journal, settings.journal_max_mb << 20, batch)
            except OSError as error:
                self.problem = f"cannot write {settings.journal}: {error.strerror}"
                self._changed.notify()
                await asyncio.sleep(2)
            else:
                del self._unwritten[: len(batch)]
                for line in batch:
                    self._unwritten_bytes[journal.user_of(line)] -= len(line)
                self.problem = ""
                self._changed.notify()
