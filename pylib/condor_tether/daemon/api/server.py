"""The unix sockets. Every user can connect, so each gets only a share."""

from __future__ import annotations

import asyncio
import contextlib
import os
import resource
import select
import socket
import struct
from collections import Counter
from collections.abc import Awaitable
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

from ... import codec
from ...client.channel import HUNG_SINCE, ROOT_SOCKET_PATH, SOCKET_PATH
from ...errors import TetherError
from ...linux import processes
from ...linux.processes import Process
from ...tasks import Allowance, Listener, Patience, Supervisor, within
from ..alarms import Alarms
from . import lines

LONGEST_REQUEST = 4096
REQUEST_SECONDS = 5
REPLY_SECONDS = 30
SIGN_OF_LIFE_EVERY = 1  # a caller gives up after 5 s without one
MOST_OF_ONE_USER = 512
MOST_OF_ALL_USERS = 4096
A_SECOND, BURST = 100, 1000
UNREAD_BYTES = 4 << 20  # of one user's answers, which stay in our memory until they are read
# Their callers ask only once, and to begin one again does no harm.
REPEATABLE = ("start", "session", "sshrc")
_UNREAD = {"error": "refused", "text": "your other commands have yet to read their answers."}
_CREDENTIALS = struct.Struct("3i")


@dataclass(frozen=True)
class Request:
    verb: str
    fields: dict[str, str]
    # From the kernel. Nothing that the caller says of itself is believed.
    uid: int
    caller: Process
    is_waiting: Callable[[], bool]  # threads call it too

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
    def __init__(
        self, handlers: dict[str, Handler], shortage: Patience, alarms: Alarms, supervisor: Supervisor
    ) -> None:
        self._handlers, self._shortage, self._alarms, self._supervisor = handlers, shortage, alarms, supervisor
        self._listeners: dict[str, Listener] = {}
        self.root_has_left: Callable[[], None] = lambda: None  # before its request was read
        self._open: Counter[int] = Counter()
        self._unread: Counter[int] = Counter()
        self._allowances: dict[int, Allowance] = {}

    def listen(self) -> None:
        for path, mode in ((SOCKET_PATH, 0o666), (ROOT_SOCKET_PATH, 0o600)):
            if old := self._listeners.pop(path, None):
                old.close()
            bound = socket.socket(socket.AF_UNIX)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{path}.new")
            bound.bind(f"{path}.new")
            os.chmod(f"{path}.new", mode)
            self._listeners[path] = Listener(bound, self._take, self._tell)
            os.replace(f"{path}.new", path)  # a client sees a refusal or an answer, never a missing file

    def is_reachable(self) -> bool:
        return all(map(os.path.exists, (SOCKET_PATH, ROOT_SOCKET_PATH)))

    def _tell(self, why: str) -> None:
        self._alarms.set("cannot-tell", "accept", why and f"cannot accept a request: {why}")

    def _take(self, client: socket.socket) -> None:
        with contextlib.ExitStack() as unless_served:
            unless_served.callback(client.close)
            number, uid, _ = _CREDENTIALS.unpack(client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if caller := processes.look(number) if self._admits(uid) else None:
                self._open[uid] += 1
                self._supervisor.start(self._serve(client, uid, caller))
                unless_served.pop_all()
            elif uid == 0:
                self.root_has_left()

    def _admits(self, uid: int) -> bool:
        if uid == 0:
            return True
        if len(self._allowances) > MOST_OF_ALL_USERS:
            self._allowances.clear()
        # Users' connections must leave descriptors for everything else.
        most = min(MOST_OF_ALL_USERS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        share = min(MOST_OF_ONE_USER, most // 2) if sum(self._open.values()) < most else 4
        return self._open[uid] < share and self._allowances.setdefault(uid, Allowance(A_SECOND, BURST)).take()

    async def _serve(self, client: socket.socket, uid: int, caller: Process) -> None:
        reply = None
        try:
            with client, contextlib.suppress(OSError):
                client.setblocking(False)
                line = await _read_line(client)
                in_lines = line.startswith(lines.REQUEST)
                reply = self._supervisor.start(self._reply(line, uid, caller, lambda: _is_open(client)))
                if in_lines and uid == 0:  # after a hang, the module gives us only a moment
                    await _write(client, lines.WAIT)
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(HUNG_SINCE)
                while not (await asyncio.wait([reply], timeout=SIGN_OF_LIFE_EVERY))[0]:
                    await _write(client, lines.WAIT if in_lines else _as_json({"pending": True}))
                result = _UNREAD if uid and self._unread[uid] > UNREAD_BYTES else reply.result()
                answer = (lines.encode if in_lines else _as_json)(result)
                reply, result = None, {}  # they take several times the answer's memory
                await self._deliver(client, uid, answer)
            if reply:
                await reply  # a request counts towards its user's share until it is done, also if the caller has left
        finally:
            self._open -= Counter([uid])

    async def _deliver(self, client: socket.socket, uid: int, answer: bytes) -> None:
        self._unread[uid] += len(answer)
        try:
            await _write(client, answer)
        finally:
            self._unread -= Counter({uid: len(answer)})

    async def _reply(self, line: bytes, uid: int, caller: Process, is_waiting: Callable[[], bool]) -> dict[str, Any]:
        if len(line) > LONGEST_REQUEST:
            return {"error": "too-long", "text": f"a request may have {LONGEST_REQUEST} bytes at most"}
        try:
            verb, fields = parse(line)
            if verb not in self._handlers:
                return {"error": "unknown-verb", "text": "the running daemon does not know this request"}
            answer = partial(self._handlers[verb], Request(verb, fields, uid, caller, is_waiting))
            return await (self._shortage.wait_out(verb, answer) if verb in REPEATABLE else answer())
        except codec.Malformed as error:
            return {"error": "malformed", "text": str(error)}
        except TetherError as error:
            return {"error": "refused", "text": str(error)}
        except OSError as error:
            return {"error": "refused", "text": f"the daemon cannot tell: {error}."}
        except Exception as error:  # noqa: BLE001 - the caller must be let go, whatever went wrong
            self._supervisor.report("a request", error)
            return {"error": "internal", "text": "the daemon failed; TetherLog has the cause"}


async def _read_line(client: socket.socket) -> bytes:
    line, loop = b"", asyncio.get_running_loop()
    give_up = loop.time() + REQUEST_SECONDS
    while b"\n" not in line and len(line) <= LONGEST_REQUEST:
        try:
            chunk = client.recv(LONGEST_REQUEST + 1)  # it is nearly always there, and a timeout is costly
        except BlockingIOError:
            chunk = await within(give_up - loop.time(), loop.sock_recv(client, LONGEST_REQUEST + 1))
        if not chunk:
            break
        line += chunk
    return line.partition(b"\n")[0]


def _is_open(client: socket.socket) -> bool:
    with contextlib.suppress(ValueError):  # we have closed it
        hang_up = select.poll()
        hang_up.register(client, select.POLLHUP)
        return not hang_up.poll(0)
    return False


def _as_json(message: dict[str, Any]) -> bytes:
    return codec.dumps(message).encode() + b"\n"


async def _write(client: socket.socket, data: bytes) -> None:
    with contextlib.suppress(BlockingIOError):
        data = data[client.send(data) :]
    if data:
        await within(REPLY_SECONDS, asyncio.get_running_loop().sock_sendall(client, data))
