"""The connections that this daemon opens. It acts on what comes back over these, and on nothing else."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import itertools
import random
import socket
import struct
import time
from typing import Callable

from ..tasks import Notifier, Supervisor, within
from .messages import LONGEST_ANSWER, AttemptState, CannotAnswer, Disowned, Done, Found, Message, Ping
from .wire import Identity, IsCalled, Wire

# Privileged, so that the other end knows that it talks to root. IANA has assigned none of them.
SOURCE_PORTS = range(297, 308)
CONNECT_SECONDS = 2.5
SILENCE = 4
IDLE = 60


class Link:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.closing = Notifier()
        self._ids = itertools.count(1)
        self._requests: dict[int, asyncio.Future[Message | None]] = {}
        self._failure = "it has gone silent"
        self._awaited = False
        wire.close_in(IDLE)

    def send(self, message: Message) -> None:
        """The link closes unless something comes back soon."""
        self.wire.send(message)
        if not self._awaited:
            self._awaited = True
            self.wire.close_in(SILENCE)

    async def request(self, make: Callable[[int], Message]) -> Message:
        """Wait for as long as the peer shows signs of life."""
        number = next(self._ids)
        answer: asyncio.Future[Message | None] = asyncio.get_running_loop().create_future()
        self._requests[number] = answer
        try:
            self.send(make(number))
            pause = 1
            while not self.wire.closed and not (await asyncio.wait([answer], timeout=pause))[0]:
                self.send(Ping(0))
                pause = min(pause + 1, 10)
            if result := answer.done() and answer.result():
                return result
            raise ConnectionError(self._failure)
        finally:
            self._requests.pop(number, None)

    async def listen(self, on_state: Callable[[Link, AttemptState], None]) -> None:
        try:
            while True:
                message, self._awaited = await self.wire.receive(), False
                self.wire.close_in(IDLE)
                if isinstance(message, AttemptState):
                    on_state(self, message)
                elif isinstance(message, (Done, Disowned, Found, CannotAnswer)) and message.id in self._requests:
                    self._requests.pop(message.id).set_result(message)
        except OSError as error:
            if not self.wire.closed:
                self._failure = error.strerror or str(error)
        finally:
            self.wire.close()
            for answer in self._requests.values():
                answer.set_result(None)
            self.closing.notify()


class Links:
    def __init__(
        self, identity: Identity, port: Callable[[], int], is_called: IsCalled, supervisor: Supervisor
    ) -> None:
        self._identity, self._port, self._is_called, self._supervisor = identity, port, is_called, supervisor
        self._open: list[Link] = []
        self._opening: dict[str, tuple[float, asyncio.Task[Link]]] = {}
        self.on_state: Callable[[Link, AttemptState], None] = lambda link, state: None

    async def to(self, address: str, local_address: str = "") -> Link:
        """Raises OSError."""
        if link := self._find(address):
            return link
        # Callers share an attempt to connect, unless it is so old that its packets may have been lost.
        now = time.monotonic()
        self._opening = {to: it for to, it in self._opening.items() if now - it[0] < 0.5 and not it[1].done()}
        if address not in self._opening:
            self._opening[address] = now, self._supervisor.start(self._connect(address, local_address), OSError)
        return await asyncio.shield(self._opening[address][1])

    def named(self, node: str) -> Link | None:
        return next((link for link in self._open if link.wire.peer.node == node and not link.wire.closed), None)

    def has_opened(self, nonce: str) -> bool:
        return any(link.wire.nonce == nonce for link in self._open)

    def close_all(self) -> None:
        for link in self._open:
            link.wire.close()

    def _find(self, address: str) -> Link | None:
        return next((link for link in self._open if link.wire.address == address and not link.wire.closed), None)

    async def _connect(self, address: str, local_address: str) -> Link:
        async def greet() -> Wire:
            reader, writer = await _dial(address, self._port(), local_address)
            unless_kept.callback(writer.transport.abort)
            await (wire := Wire(reader, writer, outbound=True)).greet(self._identity)
            return wire

        with contextlib.ExitStack() as unless_kept:
            wire = await within(CONNECT_SECONDS, greet())
            await wire.check_name(self._is_called)
            if not (link := self._find(address)):
                unless_kept.pop_all()
                self._open.append(link := Link(wire))
                self._supervisor.start(link.listen(self.on_state)).add_done_callback(lambda _: self._open.remove(link))
        return link


async def _dial(address: str, port: int, local_address: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for source_port in random.sample(SOURCE_PORTS, len(SOURCE_PORTS)):
        endpoint = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        try:
            endpoint.setblocking(False)
            endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            # Close by reset: with so few source ports, none can be spared for TIME_WAIT.
            endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            endpoint.bind((local_address, source_port))
            await asyncio.get_running_loop().sock_connect(endpoint, (address, port))
        except BaseException as error:
            endpoint.close()
            if not (isinstance(error, OSError) and error.errno in (errno.EADDRINUSE, errno.EADDRNOTAVAIL)):
                raise
        else:
            return await asyncio.open_connection(sock=endpoint, limit=LONGEST_ANSWER)
    raise ConnectionError("no source port is free")
