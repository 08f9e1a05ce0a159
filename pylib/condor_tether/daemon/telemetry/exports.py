"""Make the journal's stories and leaks ready to leave the node.

The newest go into the first slot's ad, which the startd sends with its own authorization, to every collector, and again
after one has restarted. A collector takes nothing else from a worker without showing it as a slot or a daemon.
"""

from __future__ import annotations

import asyncio
import copy
import functools
import time

from ...condor import attributes, packing
from ...errors import TetherError
from ...ownership.model.node import Node
from ...ownership.model.records import Attempt
from ...reports.journal import Event
from ...reports.leaks import Leak, folded
from ...reports.shares import in_turns
from ...tasks import Allowance, Notifier, log, offload
from ..host import Host
from ..journal import Journal
from . import read_back

GATHER = 1
# The negotiator reads every slot's ad in each cycle, so these are small.
STORY_BYTES, LEAK_BYTES = 12_000, 4_000
# Each change has the startd send all of its slots' ads.
CHANGES_A_SECOND, CHANGES_AT_ONCE = 0.1, 60


class Exports:
    def __init__(self, host: Host, written: Journal, node: Node) -> None:
        self._host, self._node, (self._stories, self.leaks) = host, node, read_back.empty()
        self._news, self._allowance = Notifier(), Allowance(CHANGES_A_SECOND, CHANGES_AT_ONCE)
        self._began = time.time()
        self._early: list[Event] | None = []  # until the journal has been read back
        self._is_whole = False
        self._made_from: object = None
        self.lines = self._progress = ""  # for the first slot's ad
        written.readers.append(self._add)

    def progress(self) -> str:
        """Up to when `lines` tell all, and the attempts of which there was more to come then."""
        if not self._has_news():
            self._progress = self._progress_now()
        return self._progress

    def _progress_now(self) -> str:
        attempts = tuple((f"{it.job.schedd}#{it.job.id}", it.id, bool(it.ended)) for it in unfinished(self._node))
        return attributes.lines({"TetherToldUntil": round(time.time(), 3), "TetherUnfinished": _pack_keys(attempts)})

    def _has_news(self) -> bool:
        return bool(self._stories.changed) or self._made_from != self._sources()

    async def keep_current(self) -> None:
        if self._early is not None:
            try:
                asked = self._host.settings.journal, self._began, list(self._early)
                self._stories, self.leaks = await offload(read_back.read, *asked)
                self._is_whole = True
            except TetherError as error:
                log.warning("`explain` and `audit --pool` will name this node as missing: %s", error)
        early, self._early = self._early or [], None
        for event in early:
            self._add(event)
        while True:
            await self._make()
            # The wait is limited since stories also go by growing old.
            await self._news.until(self._has_news, 3600)
            await asyncio.sleep(GATHER)
            while not self._allowance.take():
                await asyncio.sleep(GATHER)

    def reconfigured(self) -> None:
        self._news.notify()

    def _sources(self) -> object:
        return self.leaks.changed_at, self._host.settings.story_days, self._host.settings.program_names

    def _add(self, event: Event) -> None:
        if self._early is not None:
            self._early.append(event)
            return
        self._stories.add(event)
        self.leaks.add(event)
        self._news.notify()

    async def _make(self) -> None:
        sources, progress, self._made_from, self._stories.changed = self._sources(), self._progress_now(), None, set()
        node, days, displaced = self._host.name, self._host.settings.story_days, dict(self._stories.displaced)
        is_on, oldest = self._is_whole and days > 0, time.time() - days * 86400
        newest_first = reversed(self._stories.all.values()) if is_on else ()
        stories = [copy.copy(story) for story in newest_first if story.notable and story.last > oldest]
        stories = in_turns(stories, lambda it: it.owner, lambda it: len(it.packed))
        rows, changed_at = self.leaks.rows(), self.leaks.changed_at
        with_names = self._host.settings.program_names
        contents = ({"node": node, **it.content(with_names)} for it in stories)
        packed, taken = await offload(packing.pack, contents, STORY_BYTES)
        leaks = await offload(pack_leaks, node, changed_at, rows, LEAK_BYTES) if is_on else ""
        for story in stories[taken:]:
            displaced[story.owner] = max(displaced.get(story.owner, 0), int(story.last) + 1)
        report: attributes.Attributes = {
            "TetherStories": packed,
            "TetherClusters": ",".join(dict.fromkeys(story.job.partition(".")[0] for story in stories[:taken])),
            # Since when no story is lacking: of anybody, and of each owner who has lost one.
            "TetherStoriesSince": max(displaced.values(), default=0),
            "TetherDisplaced": packing.pack([displaced])[0],
            "TetherLeaks": leaks,
        }
        self.lines = attributes.lines(report) + f"TetherStoryDays = {days if self._is_whole else 'undefined'}\n"
        self._made_from, self._progress = sources, progress


def unfinished(node: Node) -> list[Attempt]:
    """Those whose last line is not in the journal yet."""
    return [attempt for attempt in node.attempts.values() if not attempt.settled or node.tasks_of(attempt)]


@functools.lru_cache(1)
def _pack_keys(attempts: tuple[tuple[str, str, bool], ...]) -> str:
    return packing.pack({"job": job, "attempt": it, "ended": f"{job} ended" * ended} for job, it, ended in attempts)[0]


def pack_leaks(node: str, changed_at: float, rows: list[Leak], most_bytes: int) -> str:
    """The rows that have no room are folded, so each owner's totals stay right."""
    rows = in_turns(rows, lambda row: row.owner)
    _, taken = packing.pack(rows, most_bytes)
    content = {"node": node, "time": changed_at, "leaks": rows[:taken] + folded(rows[taken:])}
    return packing.pack([content])[0]
