"""Small tools for an event loop that must never hang."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import logging
import queue
import socket
import threading
import time
from collections.abc import Awaitable, Coroutine, Hashable
from functools import partial
from typing import Any, Callable, Generic, TypeVar

T = TypeVar("T")
MOST_IDLE_THREADS = 2

log = logging.getLogger("tether")
_idle_threads: list[queue.SimpleQueue[Callable[[], None]]] = []  # the inbox of each


class Supervisor:
    """The owner of every task. One that dies of a bug is logged and reported, which makes the daemon unhealthy."""

    RESTART_AFTER = 1

    def __init__(self, on_failure: Callable[[str, str], None]) -> None:
        self._on_failure = on_failure
        self._tasks: set[asyncio.Future[Any]] = set()  # the loop itself keeps only weak references

    def start(
        self, work: Coroutine[Any, Any, T], expected: type[Exception] | tuple[type[Exception], ...] = ()
    ) -> asyncio.Task[T]:
        def done(task: asyncio.Future[T]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, expected):
                self.report(getattr(work, "__qualname__", "a task"), error)

        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    def keep(self, chore: Callable[[], Awaitable[None]], name: str = "") -> None:
        """Start it again whenever it dies."""

        async def run() -> None:
            while True:
                try:
                    return await chore()
                except Exception as error:  # noqa: BLE001
                    self.report(name or chore.__qualname__, error)
                await asyncio.sleep(self.RESTART_AFTER)

        self.start(run())

    def report(self, name: str, error: BaseException) -> None:
        log.error("%s failed", name, exc_info=error)
        self._on_failure(name, f"{name} failed with {type(error).__name__}; TetherLog has the cause")


async def within(seconds: float, work: Awaitable[T]) -> T:
    """Raises the built-in TimeoutError, an OSError, on every version of Python."""
    try:
        return await asyncio.wait_for(work, seconds)
    except asyncio.TimeoutError:
        raise TimeoutError(f"no answer in {seconds:g} s") from None


def offload(function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    """Call it in a thread, which returns a value and touches no record.

    Unlike an executor's, these threads are never all taken by calls that hang, and never delay the process's exit.
    """
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[T] = loop.create_future()

    def call() -> None:
        try:
            settle = partial(outcome.set_result, function(*arguments))
        except Exception as error:  # noqa: BLE001 - it is raised in the caller
            settle = partial(outcome.set_exception, error)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: outcome.done() or settle())

    idle = _idle_threads.pop() if _idle_threads else None
    (inbox := idle or queue.SimpleQueue()).put(call)
    if not idle:
        threading.Thread(target=_work, args=(inbox,), daemon=True).start()
    return outcome


def _work(inbox: queue.SimpleQueue[Callable[[], None]]) -> None:
    inbox.get()()
    while len(_idle_threads) < MOST_IDLE_THREADS:
        _idle_threads.append(inbox)
        inbox.get()()


class Lookups(Generic[T]):
    """Remembers a slow function's results. One that hangs takes one thread, however often it is asked for."""

    MOST = 4096
    RETRY_AFTER = 2

    def __init__(self, function: Callable[..., T], lifetime: float) -> None:
        self._function, self._lifetime = function, lifetime
        self._calls: dict[Hashable, tuple[float, asyncio.Future[T]]] = {}
        self._last: dict[Hashable, T] = {}

    async def get(self, *arguments: Hashable, seconds: float) -> T:
        """If it fails, or has not returned `seconds` after it began, its last result stands. Without one, it raises."""
        now = time.monotonic()
        began, call = self._calls.get(arguments, (now, None))
        if call is None or (call.done() and now - began > (self.RETRY_AFTER if call.exception() else self._lifetime)):
            if len(self._calls) >= self.MOST:
                self._calls = {key: entry for key, entry in self._calls.items() if not entry[1].done()}
                self._last.clear()
            began, call = self._calls[arguments] = now, offload(self._function, *arguments)
            call.add_done_callback(lambda done: done.exception() or self._last.update({arguments: done.result()}))
        if not call.done():
            await asyncio.wait([call], timeout=max(0, began + seconds - now))
        if (not call.done() or call.exception()) and arguments in self._last:
            return self._last[arguments]
        if not call.done():
            raise TimeoutError(f"no answer in {seconds:g} s")
        return call.result()


class Patience:
    """Waits out a short outage. A long one costs only those who ask in its first seconds."""

    FORGET_AFTER = 600
    PAUSE = 0.1

    def __init__(self, seconds: float, is_outage: Callable[[Exception], bool]) -> None:
        self._seconds, self._is_outage = seconds, is_outage
        self._since: dict[Hashable, float] = {}

    def has_run_out(self, of_what: Hashable) -> bool:
        return self._seconds < time.monotonic() - self._since.get(of_what, float("inf")) < self.FORGET_AFTER

    async def wait_out(self, of_what: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        asked = time.monotonic()
        while True:
            try:
                result = await work()
            except Exception as error:
                now = time.monotonic()
                self._since = {key: since for key, since in self._since.items() if now - since < self.FORGET_AFTER}
                if not self._is_outage(error) or now - min(asked, self._since.setdefault(of_what, now)) > self._seconds:
                    raise
                await asyncio.sleep(self.PAUSE)
            else:
                self._since.pop(of_what, None)
                return result


def lacks_descriptors(error: Exception) -> bool:
    return any(getattr(it, "errno", None) in (errno.EMFILE, errno.ENFILE) for it in (error, error.__context__))


class Notifier:
    """Wakes those who wait for something to change.

    Before Python 3.12, a wait for an `asyncio.Event` with a timeout begins a moment late, and can miss a change.
    """

    _next: asyncio.Future[None] | None = None

    def notify(self) -> None:
        if self._next:
            self._next.set_result(None)
        self._next = None

    async def wait(self, seconds: float) -> None:
        self._next = self._next or asyncio.get_running_loop().create_future()
        await asyncio.wait([self._next], timeout=seconds)

    async def until(self, condition: Callable[[], object], seconds: float = 1e9) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() >= deadline:
                return False
            await self.wait(deadline - time.monotonic())
        return True


class Allowance:
    """A token bucket."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._tokens, self._filled = burst, time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._tokens, self._filled = min(self._burst, self._tokens + (now - self._filled) * self._rate), now
        allowed = self._tokens >= 1
        self._tokens -= allowed
        return allowed


class Listener:
    """Accepts connections, through a lack of descriptors.

    asyncio's own server meets one by logging a traceback, and setting a timer, for each place in its backlog.
    """

    BACKLOG, MOST_AT_ONCE, PAUSE = 1024, 64, 0.2

    def __init__(self, bound: socket.socket, take: Callable[[socket.socket], object], tell: Callable[[str], None]):
        """`tell` gets why a connection could not be taken, or "" when one has been."""
        self._socket, self._take, self._tell, self._loop = bound, take, tell, asyncio.get_running_loop()
        bound.listen(self.BACKLOG)
        bound.setblocking(False)
        self._resume()

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _resume(self) -> None:
        if self._socket.fileno() >= 0:  # it may have been closed during the pause
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        try:
            for _ in range(self.MOST_AT_ONCE):
                self._take(self._socket.accept()[0])
                self._tell("")
        except (BlockingIOError, ConnectionAbortedError):
            pass
        except OSError as error:
            self._tell(str(error.strerror))
            self._loop.remove_reader(self._socket)  # it stays readable, and the loop would spin
            self._loop.call_later(self.PAUSE, self._resume)
