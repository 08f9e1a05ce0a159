"""Keep all of the node's stories and leaks with each collector that takes them: more than a slot's ad has room for."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import time
from dataclasses import dataclass, field
from typing import Any

from ...condor import archive, packing
from ...condor.collector import AUDIT, STORY
from ...condor.queries import Ad
from ...errors import TetherError
from ...reports.stories import Story
from ...tasks import Allowance, Supervisor, log, offload
from ..host import Host
from .exports import Exports, pack_leaks, what_is_lacking

# How often to see whether a collector has restarted: while a slot's ad lacks something, and otherwise.
CHECK_EVERY, RARELY = 120, 1800
FIRST_RETRY = 30
# Each send starts a process that loads HTCondor's bindings.
SENDS_A_SECOND, SENDS_AT_ONCE = 1 / 20, 3
LEAK_BYTES = 40_000
Key = tuple[str, str]  # an ad's type and name


@dataclass
class _Collector:
    name: str
    started: int | None = None
    holds: dict[Key, object] = field(default_factory=dict)  # each ad's version


class Archives:
    def __init__(self, host: Host, exports: Exports, tasks: Supervisor) -> None:
        self._host, self._exports, self._tasks = host, exports, tasks
        self._names: list[str] = []
        self._served: set[str] = set()

    async def keep_up_with_the_collectors(self) -> None:
        """Each has a task of its own, so that a dead one delays no other."""
        while True:
            config = self._host.config
            with contextlib.suppress(TetherError):
                self._names = await offload(archive.collectors)
            for name in set(self._names) - self._served:
                self._served.add(name)
                self._tasks.keep(lambda name=name: self._keep_sending(_Collector(name)), "the archive")  # type: ignore[misc]
            if self._host.config is config:
                await self._host.reconfigured.wait(1e9 if self._names else RARELY)

    async def _keep_sending(self, collector: _Collector) -> None:
        exports, retry_after = self._exports, FIRST_RETRY
        allowance, last_sent = Allowance(SENDS_A_SECOND, SENDS_AT_ONCE), 0.0
        await exports.changed.until(lambda: exports.is_on)
        while collector.name in self._names:
            # There is no hurry while the slot's ad has all that the archive lacks.
            while collector.holds and exports.is_on and exports.since <= last_sent and not allowance.take():
                await exports.changed.wait(1)
            last_sent = time.time()
            try:
                await self._send(collector)
            except TetherError as error:
                if retry_after == FIRST_RETRY:
                    log.info("%s takes no archive, and has only the newest stories: %s", collector.name, error)
                await self._host.reconfigured.wait(retry_after)
                retry_after = min(2 * retry_after, RARELY)
                continue
            retry_after = FIRST_RETRY
            await exports.changed.until(
                lambda: self._versions() != collector.holds,
                CHECK_EVERY if exports.overflows else RARELY if exports.is_on else 1e9,
            )
        self._served.remove(collector.name)

    def _versions(self) -> dict[Key, object]:
        if not self._exports.is_on:
            return {}
        knobs = self._host.settings.story_days, self._host.settings.program_names
        stories = {(STORY, f"{key}@{self._host.name}"): (it.last, knobs) for key, it in self._exports.stories().items()}
        # It is sent with every story, and often enough not to expire.
        audit = self._exports.leaks.changed_at, max(stories.values(), default=0), knobs, time.time() // (6 * 3600)
        return {**stories, (AUDIT, f"audit@{self._host.name}"): audit}

    async def _send(self, collector: _Collector) -> None:
        exports, versions, node = self._exports, self._versions(), self._host.name
        due = {key for key, version in versions.items() if collector.holds.get(key) != version}
        due = due if collector.started is not None else set()
        lifetime, now, named = self._host.settings.story_days * 86400, time.time(), self._host.settings.program_names
        stories = {key: copy.copy(it) for key, it in exports.stories().items() if (STORY, f"{key}@{node}") in due}
        leaks = node, exports.leaks.changed_at, exports.leaks.rows(), LEAK_BYTES
        vouched = {"TetherTime": int(now) + 1, **what_is_lacking(exports.displaced)}

        def ads() -> list[Ad]:
            made = [_story_ad(key, node, it, named, int(it.last + lifetime - now) + 1) for key, it in stories.items()]
            return [*made, ad_of(AUDIT, "audit", node, "", pack_leaks(*leaks)[0], lifetime, **vouched)] if due else []

        withdrawn = [key for key in collector.holds if key not in versions]
        started = await offload(lambda: archive.send(collector.name, collector.started, ads(), withdrawn))
        if started == collector.started:
            collector.holds = versions
        else:
            collector.started, collector.holds = started, {}
            await asyncio.sleep(0 if started else 1)


def _story_ad(key: str, node: str, story: Story, with_names: bool, lifetime: int) -> Ad:
    return ad_of(STORY, key, node, story.job, packing.pack([{"node": node, **story.content(with_names)}])[0], lifetime)


def ad_of(kind: str, name: str, node: str, job: str, payload: str, lifetime: int, **others: Any) -> Ad:
    named = {"MyType": kind, "Name": f"{name}@{node}", "Machine": node, "TetherJob": job}
    return {**named, "ClassAdLifetime": lifetime, "TetherPayload": payload, **others}
