"""Conversations as coroutines: a login, a session or a peer's question reads from top to bottom.

A task runs until it awaits an answer, a time, another task or a change in the records. Facts can go stale across each
`await`, which is why the enforcer checks again.
"""

from __future__ import annotations

import types
from collections.abc import Coroutine, Generator
from dataclasses import dataclass, field
from typing import Any, Callable, Generic, TypeVar

from .actions import Request
from .agenda import Agenda
from .facts import Unknown

T = TypeVar("T")
NEVER = float("inf")


@dataclass(eq=False)
class Future(Generic[T]):
    """Something that tasks can wait for."""

    done: bool = False
    result: T | None = None
    joined_by: dict[Task[Any], None] = field(default_factory=dict)


class Task(Future[T]):
    def __init__(self, work: Coroutine[None, None, T]) -> None:
        super().__init__()
        self.work = work


@types.coroutine
def _pause() -> Generator[None, None, None]:
    yield


class Scheduler(Agenda):
    task: Task[Any]  # the one that is running

    def __init__(self) -> None:
        super().__init__()
        self._in_task = False
        self._tasks_of: dict[object, dict[object, Task[None]]] = {}

    def start(self, work: Coroutine[None, None, T]) -> Task[T]:
        self._touch(task := Task(work))
        return task

    def keep_going(self, record: T, work: Callable[[Any, T], Coroutine[None, None, None]]) -> None:
        """Start `work(self, record)`, unless that is running already. It is cancelled when the record is dropped."""
        tasks = self._tasks_of.setdefault(record, {})
        if work not in tasks or tasks[work].done:
            tasks[work] = self.start(work(self, record))

    def cancel(self, record: object, work: object) -> None:
        if task := self._tasks_of.get(record, {}).get(work):
            self.finish(task)

    def tasks_of(self, record: object) -> list[Task[None]]:
        return [task for task in self._tasks_of.get(record, {}).values() if not task.done]

    def resume(self, task: Task[Any]) -> None:
        if task.done:
            return
        self.task, self._in_task = task, True
        try:
            task.work.send(None)
        except StopIteration as stop:
            task.result = stop.value
            self.finish(task)
        except Exception:
            self.finish(task)
            raise
        finally:
            self._in_task = False

    def wake_waiters(self, record: object) -> None:
        """That record has been advanced."""
        for key in (record, None):
            self._woken.update(self._waiting.pop(key, {}))

    def finish(self, subject: object) -> None:
        """This also cancels a task, or a record's tasks, and completes a future."""
        super().finish(subject)
        for task in self._tasks_of.pop(subject, {}).values():
            if not (self._in_task and task is self.task):
                self.finish(task)
        if isinstance(subject, Future) and not subject.done:
            subject.done = True
            if isinstance(subject, Task):
                subject.work.close()
            for other in subject.joined_by:
                self._touch(other)

    async def until(self, condition: Callable[[], T | None], deadline: float = NEVER, on: object = None) -> T | None:
        """The condition's value, or None at the deadline. It is tried whenever the record `on`, or any, has changed."""
        task = self.task

        def is_met() -> T | None:
            if not (value := condition()):
                self._waiting.setdefault(on, {})[task] = None
            return value

        try:
            return await self.retry(is_met, deadline)
        finally:
            self._waiting.get(on, {}).pop(task, None)

    async def retry(self, condition: Callable[[], T | None], deadline: float = NEVER) -> T | None:
        """For a condition that has the task woken itself, by a timer or a request."""
        while not (value := condition()):
            if not self.before(deadline, self.task):
                return None
            await _pause()
        return value

    async def sleep(self, seconds: float) -> None:
        await self.retry(lambda: False, self.now + seconds)

    async def join(self, future: Future[T], deadline: float = NEVER) -> T | None:
        """Its result, or None at the deadline. A task goes on running then."""
        await self.first_of([future], deadline)
        return future.result

    async def first_of(self, futures: list[Future[Any]], deadline: float = NEVER) -> None:
        for future in futures:
            future.joined_by[self.task] = None
        await self.retry(lambda: any(future.done for future in futures), deadline)

    async def answer(self, request: Request[T]) -> T | Unknown:
        return await self._send(lambda: request)

    async def insist(self, make: Callable[[], Request[T]]) -> T:
        """Ask until the answer is not `Unknown`. Each try is made afresh."""
        while isinstance(answer := await self._send(make), Unknown):
            pass
        return answer

    async def _send(self, make: Callable[[], Request[T]]) -> T | Unknown:
        answers: list[T | Unknown] = []
        while not answers:
            # After a failure, the agenda holds the next request of that kind back for a while.
            self.ask(self.task, make(), answers.append, answers.append)
            await _pause()
        return answers[0]

    async def shared_answer(self, ask: Callable[[], T | None]) -> T:
        """Of a request that `shared` sends for the whole node."""
        while (answer := ask()) is None:
            await _pause()
        return answer
