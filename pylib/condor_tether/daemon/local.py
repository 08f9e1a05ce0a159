"""The unix sockets. Every user can connect, so each gets only a share."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import struct
from collections import Counter
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, Callable

from .. import codec
from ..client.channel import DEADLINE, ROOT_SOCKET_PATH, SOCKET_PATH
from ..errors import TetherError
from ..linux import processes
from ..linux.processes import Process
from ..tasks import Allowance, log, spawn, within

LONGEST_REQUEST = 4096
REQUEST_SECONDS = 5
REPLY_SECONDS = 30
MOST_OF_ONE_USER = 512
MOST_OF_ALL_USERS = 4096
A_SECOND, BURST = 100, 1000
_CREDENTIALS = struct.Struct("3i")


@dataclass(frozen=True)
class Request:
    verb: str
    fields: dict[str, str]
    # From the kernel. Nothing that the caller says of itself is believed.
    uid: int
    caller: Process

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "")


Handler = Callable[[Request], Awaitable[dict[str, Any]]]


def parse(line: bytes) -> tuple[str, dict[str, str]]:
    """Raises codec.Malformed, and nothing else."""
    fields = codec.loads(line)
    version, verb = fields.pop("v", None), fields.pop("verb", None)
    if type(version) is not int or version < 1 or not isinstance(verb, str):
        raise codec.Malformed("the request has no version or no verb")
    return verb, {name: value for name, value in fields.items() if isinstance(value, str)}


class LocalServer:
    def __init__(self, handlers: dict[str, Handler]) -> None:
        self._handlers = handlers
        self._open: Counter[int] = Counter()
        self._allowances: dict[int, Allowance] = {}

    def listen(self) -> None:
        for path, mode in ((SOCKET_PATH, 0o666), (ROOT_SOCKET_PATH, 0o600)):
            listener = socket.socket(socket.AF_UNIX)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{path}.new")
            listener.bind(f"{path}.new")
            os.chmod(f"{path}.new", mode)
            listener.listen(1024)
            listener.setblocking(False)
            os.replace(f"{path}.new", path)  # a client sees a refusal or an answer, never a missing file
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(64):
            try:
                client, _ = listener.accept()
            except OSError:
                return
            number, uid, _ = _CREDENTIALS.unpack(client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            caller = processes.look(number) if self._admits(uid) else None
            if caller:
                self._open[uid] += 1
                spawn(self._serve(client, uid, caller))
            else:
                client.close()

    def _admits(self, uid: int) -> bool:
        if uid == 0:
            return True
        if len(self._allowances) > MOST_OF_ALL_USERS:
            self._allowances.clear()
        share = MOST_OF_ONE_USER if sum(self._open.values()) < MOST_OF_ALL_USERS else 4
        return self._open[uid] < share and self._allowances.setdefault(uid, Allowance(A_SECOND, BURST)).take()

    async def _serve(self, client: socket.socket, uid: int, caller: Process) -> None:
        try:
            with client, contextlib.suppress(OSError):
                client.setblocking(False)
                line = await within(REQUEST_SECONDS, _read_line(client))
                reply = spawn(self._reply(line, uid, caller))
                while not (await asyncio.wait([reply], timeout=DEADLINE / 2))[0]:
                    await _write_line(client, {"pending": True})
                await _write_line(client, reply.result())
        finally:
            self._open -= Counter([uid])

    async def _reply(self, line: bytes, uid: int, caller: Process) -> dict[str, Any]:
        if len(line) > LONGEST_REQUEST:
            return {"error": "too-long", "text": f"a request may have {LONGEST_REQUEST} bytes at most"}
        try:
            verb, fields = parse(line)
            if verb not in self._handlers:
                return {"error": "unknown-verb", "text": "the running daemon does not know this request"}
            return await self._handlers[verb](Request(verb, fields, uid, caller))
        except codec.Malformed as error:
            return {"error": "malformed", "text": str(error)}
        except TetherError as error:
            return {"error": "refused", "text": str(error)}
        except Exception:  # noqa: BLE001 - the caller must be let go, whatever went wrong
            log.exception("a request failed")
            return {"error": "internal", "text": "the daemon failed; TetherLog has the cause"}


async def _read_line(client: socket.socket) -> bytes:
    line = b""
    while b"\n" not in line and len(line) <= LONGEST_REQUEST:
        chunk = await asyncio.get_running_loop().sock_recv(client, LONGEST_REQUEST + 1)
        if not chunk:
            break
        line += chunk
    return line.partition(b"\n")[0]


async def _write_line(client: socket.socket, message: dict[str, Any]) -> None:
    await within(REPLY_SECONDS, asyncio.get_running_loop().sock_sendall(client, codec.dumps(message).encode() + b"\n"))
