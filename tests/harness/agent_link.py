"""The harness's end of the line to the VM's agent."""

from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
import json
import socket
import threading
from typing import Any

from .host import HostDown


class AgentLink:
    """Several threads may call at once."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._numbers = itertools.count()
        self._sending = threading.Lock()
        self._pending: dict[int, concurrent.futures.Future[Any]] = {}
        threading.Thread(target=self._receive, daemon=True).start()

    def call(self, name: str, *arguments: object, timeout: float) -> Any:
        number = next(self._numbers)
        reply = self._pending[number] = concurrent.futures.Future()
        try:
            with self._sending:
                request = {"number": number, "name": name, "arguments": arguments}
                self._connection.sendall(json.dumps(request).encode() + b"\n")
            return reply.result(timeout)
        except (OSError, concurrent.futures.TimeoutError) as error:
            raise HostDown(f"the VM does not answer: {error!r}") from None

    def _receive(self) -> None:
        with contextlib.suppress(ConnectionError), self._connection.makefile("rb") as lines:
            for reply in map(json.loads, lines):
                waiting = self._pending.pop(reply["number"])
                if "error" in reply:
                    waiting.set_exception(RuntimeError(reply["error"]))
                else:
                    waiting.set_result(reply["result"])
        while self._pending:
            self._pending.popitem()[1].set_exception(ConnectionError("qemu has exited"))
