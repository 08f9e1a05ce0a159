"""The connections that this daemon opens. It acts on what comes back over these, and on nothing else."""

from __future__ import annotations

import asyncio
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
        self._timer = asyncio.get_running_loop().call_later(IDLE, wire.close)

    def send(self, message: Message) -> None:
        """The link closes unless something comes back soon."""
        self.wire.send(message)
        if not self._awaited:
            self._close_in(SILENCE, awaited=True)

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
            del self._requests[number]

    def _close_in(self, seconds: float, awaited: bool) -> None:
        self._timer.cancel()
        self._awaited = awaited
        self._timer = asyncio.get_running_loop().call_later(seconds, self.wire.close)

    async def listen(self, on_state: Callable[[Link, AttemptState], None]) -> None:
        try:
            while True:
                message = await self.wire.receive()
                self._close_in(IDLE, awaited=False)
                if isinstance(message, AttemptState):
                    on_state(self, message)
                elif isinstance(message, (Done, Disowned, Found, CannotAnswer)):
                    self._answer(message.id, message)
        except OSError as error:
            if not self.wire.closed:
                self._failure = error.strerror or str(error)
        finally:
            self._timer.cancel()
            self.wire.close()
            for number in self._requests:
                self._answer(number, None)
            self.closing.notify()

    def _answer(self, number: int, message: Message | None) -> None:
        if (answer := self._requests.get(number)) and not answer.done():
            answer.set_result(message)


class Links:
    def __init__(
        self, identity: Identity, port: Callable[[], int], is_called: IsCalled, supervisor: Supervisor
    ) -> None:
        self._identity, self._port, self._is_called, self._supervisor = identity, port, is_called, supervisor
        self._open: list[Link] = []
        self._opening: dict[tuple[str, str], tuple[float, asyncio.Task[Link]]] = {}
        self.on_state: Callable[[Link, AttemptState], None] = lambda link, state: None

    async def to(self, address: str, local_address: str = "") -> Link:
        """Raises OSError."""
        if link := self._find(address, local_address):
            return link
        key = (address, local_address)
        # Callers share an attempt to connect, unless it is so old that its packets may have been lost.
        if key not in self._opening or time.monotonic() - self._opening[key][0] > 0.5:
            self._opening[key] = time.monotonic(), self._supervisor.start(self._connect(*key), expected=OSError)
        return await asyncio.shield(self._opening[key][1])

    def has_opened(self, nonce: str) -> bool:
        return any(link.wire.nonce == nonce for link in self._open)

    def close_all(self) -> None:
        for link in self._open:
            link.wire.close()

    def _find(self, address: str, local_address: str) -> Link | None:
        usable = (link for link in self._open if link.wire.address == address and not link.wire.closed)
        return next((link for link in usable if local_address in ("", link.wire.local_address)), None)

    async def _connect(self, address: str, local_address: str) -> Link:
        key = (address, local_address)
        try:
            wire = await within(CONNECT_SECONDS, self._dial(address, local_address))
            try:
                await wire.check_name(self._is_called)
            except BaseException:
                wire.close()
                raise
        finally:
            if key in self._opening and self._opening[key][1] is asyncio.current_task():
                del self._opening[key]
        if link := self._find(address, local_address):
            wire.close()
            return link
        link = Link(wire)
        self._open.append(link)
        self._supervisor.start(link.listen(self.on_state)).add_done_callback(lambda _: self._open.remove(link))
        return link

    async def _dial(self, address: str, local_address: str) -> Wire:
        for source_port in random.sample(SOURCE_PORTS, len(SOURCE_PORTS)):
            endpoint = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
            try:
                endpoint.setblocking(False)
                endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                # Close by reset: with so few source ports, none can be spared for TIME_WAIT.
                endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                endpoint.bind((local_address, source_port))
                await asyncio.get_running_loop().sock_connect(endpoint, (address, self._port()))
            except BaseException as error:
                endpoint.close()
                if isinstance(error, OSError) and error.errno in (errno.EADDRINUSE, errno.EADDRNOTAVAIL):
                    continue
                raise
            return await self._greet(endpoint)
        raise ConnectionError("no source port is free")

    async def _greet(self, endpoint: socket.socket) -> Wire:
        reader, writer = await asyncio.open_connection(sock=endpoint, limit=LONGEST_ANSWER)
        try:
            wire = Wire(reader, writer, outbound=True)
            await wire.greet(self._identity)
        except BaseException:
            writer.transport.abort()
            raise
        return wire
