"""What leaves the node: stories and leaks for the collector, and the metrics file."""

from __future__ import annotations

import asyncio
import contextlib
import time

from ... import codec
from ...condor import collector
from ...errors import TetherError
from ...reports import journal, metrics
from ...reports.journal import Event
from ...reports.leaks import Leaks
from ...reports.stories import Stories
from ...tasks import Notifier, log, offload
from ..host import Host
from ..journal import Journal
from .status import Status

GATHER = 2
# The collector forgets everything when it restarts.
REPEAT = 1800
FIRST_RETRY = 30
METRICS_EVERY = 15


class Exports:
    def __init__(self, host: Host, written: Journal, status: Status) -> None:
        self._host, self._journal, self._status = host, written, status
        self._stories, self._leaks = Stories(), Leaks()
        self._news = Notifier()
        self._began, self._retry_after = time.time(), FIRST_RETRY
        self._early: list[Event] | None = []  # until the journal has been read back
        written.readers.append(self._add)

    async def keep_advertising(self) -> None:
        if self._early is not None:
            with contextlib.suppress(OSError):
                self._stories, self._leaks = await offload(self._read_back, list(self._early))
        early, self._early = self._early or [], None
        for event in early:
            self._add(event)
        while True:
            self._stories.changed = {key for key, story in self._stories.all.items() if story.notable}
            self._leaks.changed, repeat_at = True, time.monotonic() + REPEAT
            while await self._news.until(self._has_news, repeat_at - time.monotonic()) and time.monotonic() < repeat_at:
                await asyncio.sleep(GATHER)
                await self._advertise()

    def _read_back(self, written_since: list[Event]) -> tuple[Stories, Leaks]:
        stories, leaks, early = Stories(), Leaks(), {codec.dumps(event) for event in written_since}
        for event in journal.read(self._host.settings.journal, '"job":'):
            if event["time"] < self._began and not (early and codec.dumps(event) in early):
                with contextlib.suppress(KeyError, TypeError):
                    stories.add(event)
                    leaks.add(event)
        return stories, leaks

    def _add(self, event: Event) -> None:
        if self._early is not None:
            self._early.append(event)
            return
        self._stories.add(event)
        self._leaks.add(event)
        self._news.notify()

    def _has_news(self) -> bool:
        return bool(self._stories.changed) or self._leaks.changed

    async def _advertise(self) -> None:
        keys, self._stories.changed = self._stories.changed, set()
        with_leaks, self._leaks.changed = self._leaks.changed, False
        days, node = self._host.settings.story_days, self._host.name
        lifetimes = {key: int(self._stories.all[key].last + days * 86400 - time.time()) for key in keys}
        stories = [(key, self._stories.all[key], lifetime) for key, lifetime in lifetimes.items() if lifetime > 0]
        try:
            if days and stories:
                ads = [(key, story.job, {"node": node, **story.content()}, seconds) for key, story, seconds in stories]
                await offload(collector.advertise, collector.STORY, node, ads)
            if days and with_leaks:
                content = {"node": node, "leaks": [codec.encode(row) for row in self._leaks.rows()]}
                await offload(collector.advertise, collector.AUDIT, node, [("audit", "", content, days * 86400)])
            self._retry_after = FIRST_RETRY
        except TetherError as error:
            log.warning("`explain` and `audit --pool` will lack this node's part for now: %s", error)
            # A collector that lacks the authorization refuses every worker for good.
            await self._host.reconfigured.wait(self._retry_after)
            self._retry_after = min(2 * self._retry_after, REPEAT)
            self._stories.changed |= keys & self._stories.all.keys()
            self._leaks.changed = self._leaks.changed or with_leaks

    async def keep_writing_metrics(self) -> None:
        while True:
            if path := self._host.settings.metrics_file:
                try:
                    await offload(metrics.write, path, metrics.render(self._status.summary(), self._journal.counts))
                except OSError as error:
                    log.warning("cannot write %s: %s", path, error.strerror)
            await self._host.reconfigured.wait(METRICS_EVERY if path else 3600)
