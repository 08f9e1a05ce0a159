"""One connection between two daemons: framing, the greeting, and authentication."""

from __future__ import annotations

import asyncio
import hashlib
import hmac
import itertools
import secrets
import socket
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Callable

from ..codec import Malformed
from ..linux.sockets import plain
from .messages import LONGEST_ANSWER, Hello, Message, parse, render

MOST_UNSENT = 2 * LONGEST_ANSWER
# Whether the worker at an address may give a name.
IsCalled = Callable[[str, str], Awaitable[bool]]


@dataclass
class Identity:
    node: str
    incarnation: str
    # None when a key file is set and unusable: then no message can be sent or believed.
    keys: tuple[bytes, ...] | None = ()


class Wire:
    """Every failure is an OSError."""

    peer: Hello
    nonce: str  # of our own greeting
    confirmed = False  # the daemon of the worker that it comes from has said that it opened it

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, outbound: bool) -> None:
        self._reader, self._writer, self._outbound = reader, writer, outbound
        self._sent, self._received = itertools.count(), itertools.count()
        self._keys: tuple[bytes, ...] = ()
        self._session = b""
        remote = writer.get_extra_info("peername")
        if not remote:
            raise ConnectionError("the peer has gone")
        self.address, self.port = plain(remote[0]), int(remote[1])
        self.local_address = plain(writer.get_extra_info("sockname")[0])
        # Or an attempt's end waits 40 ms for the message before it to be acknowledged.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def greet(self, us: Identity) -> None:
        if us.keys is None:
            raise ConnectionError("our key file is unusable")
        ours = Hello(us.node, us.incarnation, secrets.token_hex(16), keyed=bool(us.keys))
        self.send(ours)
        line = await self._read_line()
        theirs = self._parse(line)
        if not isinstance(theirs, Hello):
            raise ConnectionError("it did not greet")
        if theirs.keyed != ours.keyed:
            raise ConnectionError("only one of the two has TETHER_KEY_FILE set")
        # Each signature covers both greetings and both addresses, so it is good on this connection alone.
        ends = [render(ours) + self.local_address.encode(), line + self.address.encode()]
        self._session = hashlib.sha256(b"\n".join(ends if self._outbound else ends[::-1])).digest()
        self._keys, self.peer, self.nonce = us.keys, theirs, ours.nonce

    async def check_name(self, is_called: IsCalled) -> None:
        if not await is_called(self.address, self.peer.node):
            raise ConnectionError(f"it calls itself {self.peer.node[:100]!a}, which is no worker with that address")

    def send(self, message: Message) -> None:
        line = render(message)
        if self._keys:
            line = self._signature(self._keys[0], self._outbound, next(self._sent), line) + b" " + line
        if self._writer.transport.get_write_buffer_size() > MOST_UNSENT:
            self.close()
        if not self.closed:
            self._writer.write(line + b"\n")

    async def receive(self) -> Message:
        line = await self._read_line()
        if self._keys:
            signature, _, line = line.partition(b" ")
            number = next(self._received)
            expected = (self._signature(key, not self._outbound, number, line) for key in self._keys)
            if not any(hmac.compare_digest(signature, one) for one in expected):
                raise ConnectionError("its message is not signed with any of our keys")
        return self._parse(line)

    @property
    def closed(self) -> bool:
        return self._writer.is_closing()

    def close(self) -> None:
        self._writer.transport.abort()

    def _signature(self, key: bytes, outbound: bool, number: int, line: bytes) -> bytes:
        return hmac.new(key, b"%b %d %d %b" % (self._session, outbound, number, line), "sha256").hexdigest().encode()

    async def _read_line(self) -> bytes:
        try:
            return (await self._reader.readuntil(b"\n"))[:-1]
        except asyncio.LimitOverrunError:
            raise ConnectionError("its message is too long") from None
        except asyncio.IncompleteReadError:
            raise ConnectionError("it closed the connection; check its TETHER_PEERS and TETHER_KEY_FILE") from None

    @staticmethod
    def _parse(line: bytes) -> Message:
        try:
            return parse(line)
        except Malformed as error:
            raise ConnectionError(f"its message is malformed: {error}") from None
