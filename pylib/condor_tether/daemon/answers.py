"""Answer a peer's requests."""

from __future__ import annotations

import contextlib

from ..linux.sockets import Connection
from ..ownership.logins import Finding
from ..peers.messages import AwaitClean, AwaitExit, Done, Found, Message, Unknown, Watch, Whose
from ..peers.wire import Wire
from .fence import KILL_SECONDS, Fence
from .leading import Leading
from .node import Node
from .origins import Origins
from .runs import Runs


class Answers:
    def __init__(self, node: Node, runs: Runs, origins: Origins, leading: Leading, fence: Fence) -> None:
        self._node, self._runs, self._origins, self._leading, self._fence = node, runs, origins, leading, fence

    async def answer(self, wire: Wire, request: Message) -> None:
        if isinstance(request, Watch):
            await self._leading.watched(wire, request)
        elif isinstance(request, Whose):
            wire.send(Found(request.id, await self._whose(wire, request)))
        elif isinstance(request, AwaitExit):
            await self._await_exit(request)
            wire.send(Done(request.id))
        elif isinstance(request, AwaitClean):
            await self._await_clean(request)
            wire.send(Done(request.id))
        else:
            wire.send(Unknown(getattr(request, "id", 0)))

    async def _whose(self, wire: Wire, request: Whose) -> Finding:
        with contextlib.suppress(ValueError):
            connection = Connection.parse(request.connection)
            if connection.server == wire.address:
                return await self._origins.whose(connection)
        return Finding(f"{self._node.name} tells of a connection only to its other end", certain=False)

    async def _await_exit(self, request: AwaitExit) -> None:
        """A run that has no name yet may be one of the attempt's."""
        await self._runs.discover_all()
        await self._node.changed.until(
            lambda: all(run.attempt not in ("", request.attempt) for run in self._runs.live())
        )

    async def _await_clean(self, request: AwaitClean) -> None:
        older = self._fence.older(request.job_key, request.started)
        for attempt in older:
            await self._leading.check_for_restart(attempt)
        ended = [attempt for attempt in older if attempt.ended]
        await self._fence.everywhere(ended, max((self._node.grace(a.job) for a in ended), default=0) + KILL_SECONDS)
