"""The peer port. What arrives here is answered, and never makes this daemon end anything."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Coroutine
from typing import Any, Callable

from ..tasks import Allowance, Listener, Supervisor, within
from .messages import LONGEST_REQUEST, Done, Message, Ping
from .wire import Identity, IsCalled, Wire

MOST_CONNECTIONS = 8192
MOST_FROM_ONE_ADDRESS = 16
MOST_REQUESTS_AT_ONCE = 1024
REQUESTS_A_SECOND = 2000
GREETING_SECONDS = 5
IDLE = 120


class PeerServer:
    def __init__(
        self,
        identity: Identity,
        is_worker: Callable[[str], Awaitable[bool | None]],
        is_called: IsCalled,
        answer: Callable[[Wire, Message], Coroutine[Any, Any, None]],
        tell_trouble: Callable[[str], None],
        supervisor: Supervisor,
    ) -> None:
        self._identity, self._is_worker, self._answer, self._supervisor = identity, is_worker, answer, supervisor
        self._is_called, self._tell_trouble = is_called, tell_trouble
        self._listener: Listener | None = None
        self._wires: list[Wire] = []  # the oldest first
        self.port = 0

    def listen(self, port: int) -> None:
        """Raises OSError."""
        if self._listener:
            self._listener.close()
        self._listener, self.port = None, 0
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        bound = socket.create_server(("", port), family=family, dualstack_ipv6=both)
        self._listener, self.port = Listener(bound, self._take, self._tell_trouble), port

    def close_all(self) -> None:
        for wire in self._wires:
            wire.close()

    def _take(self, client: socket.socket) -> None:
        self._supervisor.start(self._serve(client), expected=OSError)

    async def _serve(self, client: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=client, limit=LONGEST_REQUEST)
        with contextlib.ExitStack() as at_the_end:
            at_the_end.callback(writer.transport.abort)
            at_the_end.callback((wire := Wire(reader, writer, outbound=False)).close)
            if wire.port >= 1024 or len(self._wires) >= MOST_CONNECTIONS or not self._make_room(wire.address):
                return
            self._wires.append(wire)
            at_the_end.callback(self._wires.remove, wire)
            if await self._is_worker(wire.address):
                await within(GREETING_SECONDS, wire.greet(self._identity))
                await wire.check_name(self._is_called)
                await self._converse(wire)

    def _make_room(self, address: str) -> bool:
        """A container on that worker can use its address and any port, and must not keep its daemon out."""
        wires = [wire for wire in self._wires if wire.address == address and not wire.closed]
        if len(wires) < MOST_FROM_ONE_ADDRESS:
            return True
        if oldest := next((wire for wire in wires if not wire.confirmed), None):
            oldest.close()
        return bool(oldest)

    async def _converse(self, wire: Wire) -> None:
        allowance = Allowance(REQUESTS_A_SECOND, REQUESTS_A_SECOND)
        requests: set[asyncio.Task[None]] = set()
        try:
            while len(requests) < MOST_REQUESTS_AT_ONCE:
                wire.close_in(IDLE)
                if isinstance(message := await wire.receive(), Ping):
                    wire.send(Done(message.id))
                else:
                    requests.add(request := self._supervisor.start(self._answer(wire, message)))
                    request.add_done_callback(requests.discard)
                # Buffered input must not keep the loop from its other work.
                await asyncio.sleep(0 if allowance.take() else 0.01)
        finally:
            for request in requests:
                request.cancel()
