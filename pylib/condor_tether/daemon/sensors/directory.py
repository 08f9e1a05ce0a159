"""What the collector has said of the workers that this node has met. It is asked about no others."""

from __future__ import annotations

import asyncio
import contextlib
import time
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ... import codec
from ...client.channel import RUN_DIR
from ...condor import collector
from ...condor.collector import Worker
from ...errors import TetherError
from ...tasks import Notifier, Supervisor, offload
from ..alarms import Alarms

SAVED = Path(RUN_DIR, "workers.json")
# How long an answer stands: of a worker that runs our daemon, and any other answer.
REFRESH, RECHECK = 600, 5
LONGEST_WAIT = 5
MOST_IN_ONE_QUERY, MOST_WANTED = 500, 5000


@dataclass
class _Saved:
    workers: list[Worker] = field(default_factory=list)


def _query(keys: list[str]) -> tuple[list[Worker], bool]:
    """With whether a key that it does not know is no worker's."""
    found = collector.workers(keys)
    missing = set(keys).difference(*((worker.name, *worker.addresses) for worker in found))
    return found, not missing or collector.knows_every_worker()


class Directory:
    """A key is a worker's name or one of its addresses. One query is out at a time, for all keys that are wanted."""

    def __init__(self, alarms: Alarms, supervisor: Supervisor) -> None:
        self._alarms, self._supervisor = alarms, supervisor
        self._workers: list[Worker] = []
        with contextlib.suppress(OSError, codec.Malformed):
            self._workers = codec.decode(_Saved, codec.loads(SAVED.read_bytes())).workers
        self._answers: dict[str, tuple[float, bool]] = {}  # when, and whether the collector knew all workers then
        self._wanted: dict[str, None] = {}
        self._asking: asyncio.Task[None] | None = None
        self._news = Notifier()
        self.failing = False

    def known(self, key: str) -> list[Worker]:
        """Several can have one address, such as that of a container engine's bridge."""
        return [worker for worker in self._workers if key == worker.name or key in worker.addresses]

    async def find(self, key: str, latest: bool = False) -> list[Worker] | None:
        """None if it cannot be told. Only with `latest` does anybody wait for news of a worker that is known."""
        found = self.known(key)
        lifetime = REFRESH if any(worker.tethered for worker in found) else RECHECK
        if key in self._answers and time.monotonic() - self._answers[key][0] < lifetime:
            return found or ([] if self._answers[key][1] else None)
        self._answers.pop(key, None)
        if len(self._wanted) < MOST_WANTED:
            self._wanted[key] = None
        if not self._asking or self._asking.done():
            self._asking = self._supervisor.start(self._ask())
        if latest or not found:
            await self._news.until(lambda: self.failing or key not in self._wanted, LONGEST_WAIT)
        return self.known(key) or ([] if self._answers.get(key, (0, False))[1] else None)

    async def _ask(self) -> None:
        while keys := list(islice(self._wanted, MOST_IN_ONE_QUERY)):
            try:
                self._learn(keys, *await offload(_query, keys))
                trouble = ""
            except (OSError, TetherError) as error:
                trouble = f"the collector cannot say which hosts are workers: {error}"
            self.failing = bool(trouble)
            self._alarms.set("cannot-tell", "workers", "" if all(map(self.known, keys)) else trouble)
            self._news.notify()
            await asyncio.sleep(RECHECK if trouble else 0)

    def _learn(self, keys: list[str], found: list[Worker], complete: bool) -> None:
        now, outdated = time.monotonic(), {worker.name for worker in found}.union(keys if complete else ())
        kept = [worker for worker in self._workers if outdated.isdisjoint([worker.name, *worker.addresses])]
        self._answers = {key: answer for key, answer in self._answers.items() if now - answer[0] < REFRESH}
        for key in [*keys, *(key for worker in found for key in (worker.name, *worker.addresses))]:
            self._answers[key] = now, complete
            self._wanted.pop(key, None)
        if set(workers := kept + found) != set(self._workers):
            self._workers = workers
            with contextlib.suppress(OSError):
                SAVED.touch(0o600)
                SAVED.write_text(codec.dumps(_Saved(workers)))
