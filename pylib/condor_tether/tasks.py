"""Small tools for an event loop that must never hang."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import queue
import threading
import time
from collections.abc import Awaitable, Hashable
from typing import Any, Callable, Generic, TypeVar

T = TypeVar("T")

log = logging.getLogger("tether")
_tasks: set[asyncio.Future[Any]] = set()  # the loop itself keeps only weak references


def spawn(work: Awaitable[T], expected: type[Exception] | tuple[()] = ()) -> asyncio.Task[T]:
    """A bug in the task is logged, and costs only that task."""

    def done(task: asyncio.Future[T]) -> None:
        _tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, expected):
            log.error("a task failed", exc_info=error)

    task = asyncio.ensure_future(work)
    _tasks.add(task)
    task.add_done_callback(done)
    return task


async def within(seconds: float, work: Awaitable[T]) -> T:
    """Raises the built-in TimeoutError, an OSError, on every version of Python."""
    try:
        return await asyncio.wait_for(work, seconds)
    except asyncio.TimeoutError:
        raise TimeoutError(f"no answer in {seconds:g} s") from None


class _Threads:
    """Unlike an executor's, these are never all taken by calls that hang, and never delay the process's exit."""

    MOST_IDLE = 2

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Callable[[], None]]] = []

    def run(self, call: Callable[[], None]) -> None:
        if self._idle:
            self._idle.pop().put(call)
        else:
            threading.Thread(target=self._serve, args=(call,), daemon=True).start()

    def _serve(self, call: Callable[[], None]) -> None:
        inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        call()
        while len(self._idle) < self.MOST_IDLE:
            del call
            self._idle.append(inbox)
            call = inbox.get()
            call()


_threads = _Threads()


async def offload(function: Callable[..., T], *arguments: Any) -> T:
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[T] = loop.create_future()

    def deliver(settle: Callable[[Any], None], value: object) -> None:
        if not outcome.done():
            settle(value)

    def call() -> None:
        try:
            result: tuple[Callable[[Any], None], object] = (outcome.set_result, function(*arguments))
        except Exception as error:  # noqa: BLE001 - it is raised in the caller
            result = (outcome.set_exception, error)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(deliver, *result)

    _threads.run(call)
    return await outcome


class Lookups(Generic[T]):
    """Remembers a slow function's results. One that hangs takes one thread, however often it is asked for."""

    MOST = 4096

    def __init__(self, function: Callable[..., T], lifetime: float) -> None:
        self._function, self._lifetime = function, lifetime
        self._calls: dict[Hashable, tuple[float, asyncio.Task[T]]] = {}
        self._outdated: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, *arguments: Hashable, seconds: float) -> T:
        """Raises TimeoutError. A caller waits only for what is left of `seconds` since the call began."""
        now = time.monotonic()
        began, call = self._calls.get(arguments, (now, None))
        if call is None or (call.done() and now - began > self._lifetime):
            if len(self._calls) >= self.MOST:
                self._calls = {key: entry for key, entry in self._calls.items() if not entry[1].done()}
                self._outdated.clear()
            if call and not call.exception():
                self._outdated[arguments] = call
            began, call = self._calls[arguments] = now, spawn(offload(self._function, *arguments))
        return call.result() if call.done() else await within(max(0, began + seconds - now), asyncio.shield(call))

    def outdated(self, *arguments: Hashable) -> T | None:
        """The result before the one that `get` has just failed to deliver."""
        call = self._outdated.get(arguments)
        return call.result() if call else None


class Shared(Generic[T]):
    """Work whose result is never older than the request for it. Those who ask at the same time share one round."""

    def __init__(self, work: Callable[[], Awaitable[T]], rest: Callable[[float], float] = lambda took: 0) -> None:
        self._work, self._rest = work, rest
        self._turn = asyncio.Lock()
        self._next: asyncio.Task[T] | None = None
        self._not_before = 0.0

    async def __call__(self) -> T:
        self._next = self._next or spawn(self._round())
        return await asyncio.shield(self._next)

    async def _round(self) -> T:
        async with self._turn:
            await asyncio.sleep(self._not_before - time.monotonic())
            self._next, began = None, time.monotonic()
            try:
                return await self._work()
            finally:
                self._not_before = time.monotonic() + self._rest(time.monotonic() - began)


class Bell:
    """Wakes those who wait for something to change."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def ring(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[None] = loop.create_future()
        timer = loop.call_later(seconds, lambda: None if waiter.done() else waiter.set_result(None))
        self._waiters.add(waiter)
        try:
            await waiter
        finally:
            timer.cancel()
            self._waiters.remove(waiter)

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
