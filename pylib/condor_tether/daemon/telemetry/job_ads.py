"""Put each attempt's figures into its job ad, through node 0's starter.

The starter keeps the latest values and sends them with every update, also with its last. That needs no hook, and
works whatever the update interval is.
"""

from __future__ import annotations

import asyncio
import contextlib
import time

from ...client import chirp
from ...condor import attributes
from ...linux.sockets import plain
from ...ownership.node import Node
from ...ownership.records import Attempt, Run
from ...tasks import Notifier, Supervisor, within
from ..host import Host

SECONDS = 10
KEEP_OPEN = 3


def job_attributes(node: Node, attempt: Attempt) -> dict[str, str]:
    return attributes.for_job_ad(figures_of(node, attempt))


def figures_of(node: Node, attempt: Attempt) -> attributes.Attributes:
    """None at all, rather than false ones, for a job whose processes have not been found."""
    if any(run.leads and not run.uid for run in node.runs_of(attempt)):
        return {}
    return attributes.of_attempt(attempt, node.usage_everywhere(attempt))


class JobAds:
    def __init__(self, host: Host, node: Node, supervisor: Supervisor) -> None:
        self._host, self._node, self._supervisor = host, node, supervisor
        self._wanted: dict[str, dict[str, str]] = {}  # by run
        self._sent: dict[str, dict[str, str]] = {}
        self._senders: dict[str, Notifier] = {}

    def update(self, attempt: Attempt) -> None:
        for run in self._node.runs_of(attempt):
            if run.leads and run.chirp and not run.starter_gone:
                self._wanted[run.id] = job_attributes(self._node, attempt)
                if run.id in self._senders:
                    self._senders[run.id].notify()
                elif self._unsent(run):
                    self._senders[run.id] = Notifier()
                    self._supervisor.start(self._send(run))

    def forget(self, run_id: str) -> None:
        self._wanted.pop(run_id, None)
        self._sent.pop(run_id, None)

    def _unsent(self, run: Run) -> dict[str, str]:
        sent = self._sent.get(run.id, {})
        return {name: value for name, value in self._wanted.get(run.id, {}).items() if sent.get(name) != value}

    async def _send(self, run: Run) -> None:
        try:
            with contextlib.suppress(OSError, EOFError, ValueError, OverflowError):
                host, port, cookie = run.chirp.split()
                # The job can name any port. Root must not be made to call a privileged one, or another host's.
                if self._host.network.is_local(plain(host)) and int(port) >= 1024 and cookie.isalnum():
                    await self._converse(run, host, int(port), cookie)
        finally:
            del self._senders[run.id]
            if run.ended:
                self.forget(run.id)

    async def _converse(self, run: Run, host: str, port: int, cookie: str) -> None:
        reader, writer = await within(SECONDS, asyncio.open_connection(host, port, limit=256))

        async def say(*requests: bytes) -> None:
            writer.write(b"".join(requests))
            agreed = b"0\n" * len(requests)
            if await within(SECONDS, reader.readexactly(len(agreed))) != agreed:
                raise ConnectionError("the starter refused")

        try:
            await say(f"cookie {cookie}\n".encode())
            all_sent = 0.0
            while await self._senders[run.id].until(lambda: self._unsent(run), KEEP_OPEN):
                # The starter passes each value on once, and one of its updates can be lost.
                if time.monotonic() - all_sent > 1:
                    self._sent[run.id], all_sent = {}, time.monotonic()
                unsent = self._unsent(run)
                await say(*chirp.requests(unsent))
                self._sent[run.id] = {**self._sent.get(run.id, {}), **unsent}
        finally:
            writer.close()
