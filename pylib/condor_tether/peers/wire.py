"""One connection between two daemons: framing, the greeting, and authentication."""

from __future__ import annotations

import asyncio
import hashlib
import hmac
import itertools
import os
import secrets
import socket
import stat
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Callable

from ..codec import Malformed
from ..errors import TetherError
from ..linux.sockets import plain
from .messages import LONGEST_ANSWER, Hello, Message, parse, render

MOST_UNSENT = 2 * LONGEST_ANSWER
SHORTEST_KEY, LARGEST_KEY_FILE = 32, 65536
# Whether the worker at an address may give a name.
IsCalled = Callable[[str, str], Awaitable[bool]]


@dataclass
class Identity:
    node: str
    incarnation: str
    # None when a key file is set and unusable: then no message can be sent or believed.
    keys: tuple[bytes, ...] | None = ()


def read_keys(path: str) -> tuple[bytes, ...]:
    """The first key signs, and any of them verifies, so that keys can be rotated one node at a time."""
    where = f"TETHER_KEY_FILE {path}"
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_KEY_FILE:
                raise TetherError(f"{where} is not a regular file of at most {LARGEST_KEY_FILE} bytes.")
            if status.st_uid != 0 or status.st_mode & 0o077:
                raise TetherError(f"{where} is open to others than root. Run `chown root` and `chmod 600` on it.")
            lines = [line.strip() for line in file.read().removeprefix(b"\xef\xbb\xbf").splitlines()]
    except OSError as error:
        raise TetherError(f"{where} cannot be read: {error.strerror}.") from None
    keys = tuple(line for line in lines if line and not line.startswith(b"#"))
    if not keys or min(map(len, keys)) < SHORTEST_KEY:
        raise TetherError(f"{where} must hold one key a line, each of {SHORTEST_KEY} characters or more.")
    return keys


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
        self._timer: asyncio.TimerHandle | None = None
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
        theirs = _parse(line := await self._read_line())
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
        return _parse(line)

    @property
    def closed(self) -> bool:
        return self._writer.is_closing()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._writer.transport.abort()

    def close_in(self, seconds: float) -> None:
        """Unless this is called again before then."""
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self.close)

    def _signature(self, key: bytes, outbound: bool, number: int, line: bytes) -> bytes:
        return hmac.new(key, b"%b %d %d %b" % (self._session, outbound, number, line), "sha256").hexdigest().encode()

    async def _read_line(self) -> bytes:
        try:
            return (await self._reader.readuntil(b"\n"))[:-1]
        except asyncio.LimitOverrunError:
            raise ConnectionError("its message is too long") from None
        except asyncio.IncompleteReadError:
            raise ConnectionError("it closed the connection; check its TETHER_PEERS and TETHER_KEY_FILE") from None


def _parse(line: bytes) -> Message:
    try:
        return parse(line)
    except Malformed as error:
        raise ConnectionError(f"its message is malformed: {error}") from None
