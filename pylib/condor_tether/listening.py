"""Accept connections, through a lack of descriptors.

asyncio's own server meets one by logging a traceback, and setting a timer, for each place in its backlog.
"""

from __future__ import annotations

import asyncio
import socket
from typing import Callable

BACKLOG = 1024
MOST_AT_ONCE = 64
PAUSE = 0.2


class Listener:
    def __init__(
        self, bound: socket.socket, take: Callable[[socket.socket], None], tell: Callable[[str], None]
    ) -> None:
        """`tell` gets why a connection could not be taken, or "" when one has been."""
        self._socket, self._take, self._tell, self._loop = bound, take, tell, asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        bound.listen(BACKLOG)
        bound.setblocking(False)
        self._resume()

    def close(self) -> None:
        if self._pause:
            self._pause.cancel()
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _resume(self) -> None:
        self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        for _ in range(MOST_AT_ONCE):
            try:
                self._take(self._socket.accept()[0])
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                self._tell(str(error.strerror))
                self._loop.remove_reader(self._socket)  # it stays readable, and the loop would spin
                self._pause = self._loop.call_later(PAUSE, self._resume)
                return
            self._tell("")
