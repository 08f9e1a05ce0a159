"""Questions about a job whose ad is not on this node. They must not depend on the collector being well."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, TypeVar

from ... import codec
from ...client.channel import RUN_DIR
from ...condor import collector, schedd
from ...condor.collector import Address
from ...errors import TetherError
from ...ownership.model.actions import AskSchedd, Judge
from ...ownership.model.facts import QueueEntry, Silence
from ...ownership.model.records import Job
from ...tasks import Supervisor, offload, within

T = TypeVar("T")
SAVED = Path(RUN_DIR, "schedds.json")
REFRESH, RETRY = 3600, 60
CONNECT_SECONDS = 3
MOST_NAMES = 1000
MOST_QUERIES_AT_ONCE = 4


@dataclass
class _Directory:
    addresses: dict[str, str] = field(default_factory=dict)
    reached: list[str] = field(default_factory=list)  # the addresses whose hosts have ever answered


class Schedds:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._known = supervisor, _Directory()
        with contextlib.suppress(FileNotFoundError, codec.Malformed):
            self._known = codec.decode(_Directory, codec.loads(SAVED.read_bytes()))
        self._next_lookup: dict[str, float] = {}
        self._turns = asyncio.Semaphore(MOST_QUERIES_AT_ONCE)

    def prepare(self, name: str) -> None:
        """Learn its address while all is well."""
        if time.monotonic() >= self._next_lookup.get(name, 0):
            self._next_lookup = dict([*self._next_lookup.items()][-MOST_NAMES:])
            self._next_lookup[name] = time.monotonic() + RETRY
            self._supervisor.start(self._look_up(name), expected=(OSError, TetherError))

    async def ask(self, asked: AskSchedd) -> QueueEntry | Silence:
        address = self._known.addresses.get(asked.job.schedd)
        if not address or await _host_answers(address):
            return await self._query(asked.job, schedd.ask)
        reached, has_moved = address in self._known.reached, False
        with contextlib.suppress(TetherError):
            has_moved = await self._look_up(asked.job.schedd) != address
        if has_moved:
            return await self._query(asked.job, schedd.ask)
        if not reached or Address.parse(address).indirect:
            with contextlib.suppress(TetherError):  # HTCondor may have a way to it that we have not tried
                async with self._turns:
                    return await offload(schedd.ask, asked.job, address)
        return Silence(reached)

    async def judge(self, asked: Judge) -> bool:
        job, expression = asked.job, asked.expression
        async with self._turns:
            if (verdict := await offload(schedd.matches_unasked, job, expression)) is not None:
                return verdict
        return await self._query(job, lambda job, address: schedd.matches(job, address, expression))

    async def _query(self, job: Job, question: Callable[[Job, str], T]) -> T:
        async with self._turns:
            if not (known := self._known.addresses.get(job.schedd)):
                return await offload(question, job, await self._look_up(job.schedd))
            try:
                return await offload(question, job, known)
            except TetherError:
                # It gets a new address when its master restarts.
                if (address := await self._look_up(job.schedd)) == known:
                    raise
            return await offload(question, job, address)

    async def _look_up(self, name: str) -> str:
        address = self._known.addresses[name] = await offload(collector.schedd_address, name)
        self._next_lookup[name] = time.monotonic() + REFRESH
        if address not in self._known.reached and await _host_answers(address):
            self._known.reached = [*(it for it in self._known.reached if it in self._known.addresses.values()), address]
        with contextlib.suppress(OSError):
            SAVED.write_text(codec.dumps(self._known))
        return address


async def _host_answers(address: str) -> bool:
    """At any of its addresses."""
    if not (endpoints := Address.parse(address).endpoints):
        raise TetherError(f"{address} is no address")
    answers = await asyncio.gather(*(_answers(*endpoint) for endpoint in endpoints), return_exceptions=True)
    # Only the primary's error counts: this node may have no IPv6 at all.
    if True not in answers and isinstance(answers[0], BaseException):
        raise answers[0]
    return True in answers


async def _answers(host: str, port: int) -> bool:
    """A refusal is an answer. A failure of this node's own, such as a lack of descriptors, is raised."""
    try:
        (await within(CONNECT_SECONDS, asyncio.open_connection(host, port)))[1].close()
    except OSError as error:
        if isinstance(error, TimeoutError) or error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH):
            return False
        if not isinstance(error, ConnectionError):
            raise
    return True
