"""Conversations as coroutines: a login, a session or a peer's question reads from top to bottom.

A task runs until it awaits an answer, a time or another task. Facts can go stale across each `await`, which is why the
enforcer checks again.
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
class Task(Generic[T]):
    work: Coroutine[None, None, T]
    done: bool = False
    result: T | None = None
    joined_by: list[Task[Any]] = field(default_factory=list)


@types.coroutine
def pause() -> Generator[None, None, None]:
    """Until the task is touched."""
    yield


class Scheduler(Agenda):
    task: Task[Any]  # the one that is running

    def start(self, work: Coroutine[None, None, T]) -> Task[T]:
        self.touch(task := Task(work))
        return task

    def resume(self, task: Task[Any]) -> None:
        if task.done:
            return
        self.task = task
        try:
            task.work.send(None)
        except StopIteration as stop:
            task.result = stop.value
            self.finish(task)
        except Exception:
            self.finish(task)
            raise

    def finish(self, subject: object) -> None:
        """This also cancels a task."""
        super().finish(subject)
        if isinstance(subject, Task) and not subject.done:
            subject.done = True
            subject.work.close()
            for other in subject.joined_by:
                self.touch(other)

    async def until(self, condition: Callable[[], T | None], deadline: float = NEVER) -> T | None:
        """The condition is tried whenever the task is touched. Returns its value, or None at the deadline."""
        while not (value := condition()):
            if not self.before(deadline, self.task):
                return None
            await pause()
        return value

    async def watch(self, condition: Callable[[], T | None], deadline: float = NEVER) -> T | None:
        """Like `until`, and the condition is also tried whenever any record has changed."""

        def is_met() -> T | None:
            self.wake_on_change(self.task)
            return condition()

        return await self.until(is_met, deadline)

    async def join(self, task: Task[T], deadline: float = NEVER) -> T | None:
        """Its result, or None at the deadline. It goes on running then."""
        await self.first_of([task], deadline)
        return task.result

    async def first_of(self, tasks: list[Task[Any]], deadline: float = NEVER) -> None:
        for task in tasks:
            task.joined_by.append(self.task)
        await self.until(lambda: any(task.done for task in tasks), deadline)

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
            await pause()
        return answers[0]
