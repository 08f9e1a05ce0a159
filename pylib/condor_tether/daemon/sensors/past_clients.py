"""The ssh clients that have started lately, with their markers: they can vouch for a session after they have exited."""

from __future__ import annotations

import threading
import time
from collections import deque
from dataclasses import dataclass

from ...client.channel import MARKER
from ...linux import doors, peeking, processes
from ...linux.processes import Process
from ...ownership.facts import Client, Unknown
from ...ownership.markers import CLIENTS_KEPT_FOR

MOST = 4096
# The kernel tells of a start before the program has its name and environment.
PAUSES = [0.002 * 2**step for step in range(9)]
_readers = threading.Semaphore(32)


@dataclass(eq=False)
class PastClient:
    process: Process
    uid: int
    heard_at: float
    holder: str = ""
    marker: str | None = None  # until it has been read
    may_be_anyones: bool = True  # under a server that others can join

    def start_reading(self) -> None:
        """With no thread to be had, it stays unread."""
        if _readers.acquire(blocking=False):
            try:
                threading.Thread(target=self._read, daemon=True).start()
            except RuntimeError:
                _readers.release()

    def _read(self) -> None:
        pid = self.process.pid
        try:
            self.may_be_anyones = any(map(doors.is_server, processes.ancestors(self.process)))
            for pause in PAUSES:
                if not (now := processes.find(pid)):
                    return
                content = peeking.peek("environ", [pid.number]).get(pid.number) if now.name == doors.CLIENT else None
                if content and processes.find(pid):
                    self.marker = peeking.value_in(content, MARKER)
                    return
                time.sleep(pause)
        except OSError:
            pass  # it stays unread
        finally:
            _readers.release()


class PastClients:
    def __init__(self) -> None:
        self._clients: deque[PastClient] = deque(maxlen=MOST)

    def add(self, client: PastClient) -> None:
        while self._clients and self._clients[0].heard_at < client.heard_at - CLIENTS_KEPT_FOR:
            self._clients.popleft()
        self._clients.append(client)

    def with_marker(self, uid: int, marker: str, since: float | None) -> list[Client] | Unknown:
        """One that has started since that time, and could not be read, may have had it too."""
        now = time.monotonic()
        if since is not None and len(self._clients) == MOST and self._clients[0].heard_at > now - CLIENTS_KEPT_FOR:
            return Unknown("more ssh clients have started than are remembered")
        recent = (it for it in self._clients if it.uid == uid and now - it.heard_at < CLIENTS_KEPT_FOR)
        return [
            Client(
                it.process.pid,
                "" if it.may_be_anyones else it.holder,
                now - doors.started_at(it.process),
                [],
                past=True,
            )
            for it in recent
            if it.marker == marker or (it.marker is None and since is not None and it.heard_at >= since)
        ]
