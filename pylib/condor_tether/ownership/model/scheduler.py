"""What the core has to do next: subjects to advance, timers, and requests that are out or to be tried again.

A subject is a saved record or a task. A record takes its next step with `ask`, which calls back with the answer. A task
is a conversation, such as a login, that runs until it awaits an answer, a time, another task or a change in the
records. Facts can go stale across each `await`, which is why the enforcer checks again.
"""

from __future__ import annotations

import heapq
import itertools
import types
from collections.abc import Coroutine, Generator
from dataclasses import dataclass
from typing import Any, Callable, Generic, TypeVar

from .actions import Act, Action, Alarm, Request, WakeAt
from .facts import Outcome, Unknown

T = TypeVar("T")
# Gives a request that several subjects share, and what takes its answer before they do.
Prepare = Callable[[Any], tuple[Request[T], Callable[[T], object]]]
NEVER = float("inf")
FIRST_PAUSE = 0.25
ALARM_AFTER = 15


@dataclass
class _Try:
    out: bool = False
    failing_since: float | None = None
    next: float = 0
    alarm: Alarm | None = None


@dataclass(eq=False)
class Task(Generic[T]):
    work: Coroutine[None, None, T]
    done: bool = False
    result: T | None = None


@types.coroutine
def _pause() -> Generator[None, None, None]:
    yield


class Scheduler:
    def __init__(self) -> None:
        self.now = 0.0
        self.actions: list[Action] = []
        self.task: Task[Any] | None = None  # the one that is running
        self._due: dict[object, None] = {}
        self._waiting: dict[object, dict[object, None]] = {}  # tasks, by what they wait on
        self._woken: dict[object, None] = {}
        self._timers: dict[object, float] = {}
        self._heap: list[tuple[float, int, object]] = []
        self._order = itertools.count()
        self._wake_at = 0.0
        self._tries: dict[object, dict[object, _Try]] = {}
        self._out: dict[int, tuple[object, object, Callable[[Any], object], Callable[[Unknown], object] | None]] = {}
        self._latest: dict[object, tuple[float, Any]] = {}  # of each shared request: when it went out, and its answer
        self._sharers: dict[object, dict[object, None]] = {}
        self._tasks_of: dict[object, dict[object, Task[None]]] = {}

    def run(self, advance: Callable[[Any], None]) -> list[Action]:
        """Advance each record and resume each task that is due, until none is."""
        while self._heap and (self._heap[0][0] <= self.now or self._heap[0][2] not in self._timers):
            time, _, subject = heapq.heappop(self._heap)
            if self._timers.get(subject) == time:
                del self._timers[subject]
                self._due[subject] = None
        # Those that wait come last, so that they see what a change has led to, and not just its first step.
        while queue := self._due or self._woken:
            subject = next(iter(queue))
            self._due.pop(subject, None)
            self._woken.pop(subject, None)
            if isinstance(subject, Task):
                self._resume(subject)
            elif isinstance(subject, type):  # a kind of shared request
                self._due.update(self._sharers.pop(subject, {}))
            else:
                advance(subject)
                for key in (subject, None):
                    self._woken.update(self._waiting.pop(key, {}))
        if self._heap and self._heap[0][0] != self._wake_at:
            self._wake_at = self._heap[0][0]
            self.actions.append(WakeAt(self._wake_at))
        actions, self.actions = self.actions, []
        return actions

    def _resume(self, task: Task[Any]) -> None:
        self.task = task
        try:
            if not task.done:
                task.work.send(None)
        except StopIteration as stop:
            task.result = stop.value
            self.finish(task)
        except Exception:
            self.finish(task)
            raise
        finally:
            self.task = None

    def finish(self, subject: object) -> None:
        """Nothing more is done for it: its tasks are cancelled, late answers are dropped, and its waiters go on."""
        for state in self._tries.pop(subject, {}).values():
            self._clear_alarm(state)
        for pending in (self._due, self._woken, self._timers, *self._sharers.values()):
            pending.pop(subject, None)  # type: ignore[attr-defined]
        self._woken.update(self._waiting.pop(subject, {}))
        for task in self._tasks_of.pop(subject, {}).values():
            if task is not self.task:
                self.finish(task)
        if isinstance(subject, Task):
            subject.done = True
            subject.work.close()

    def before(self, time: float, subject: object) -> bool:
        """Whether that time is still to come. If so, the subject is advanced then."""
        if self.now < time < self._timers.get(subject, NEVER):
            self._timers[subject] = time
            heapq.heappush(self._heap, (time, next(self._order), subject))
        return self.now < time

    def ask(
        self,
        subject: object,
        request: Request[T],
        then: Callable[[T], object],
        failed: Callable[[Unknown], object] | None = None,
        about: object = None,
    ) -> None:
        """Safe to repeat: a subject has one request of a kind out, and after an `Unknown` it pauses before the next."""
        key = about or type(request)
        state = self._tries.setdefault(subject, {}).setdefault(key, _Try())
        if not state.out and not self.before(state.next, subject):
            state.out = True
            self._out[id(request)] = subject, key, then, failed
            self.actions.append(request)

    def answered(self, request: Request[Any], result: object) -> None:
        subject, key, then, failed = self._out.pop(id(request))
        if not (state := self._tries.get(subject, {}).get(key)):
            return
        self._due[subject] = None
        if not isinstance(result, Unknown):
            self._clear_alarm(self._tries[subject].pop(key))
            then(result)
            return
        since = state.failing_since = self.now if state.failing_since is None else state.failing_since
        state.out, state.next = False, self.now + min(max(self.now - since, FIRST_PAUSE), request.longest_pause)
        if request.alarm and self.now - since >= ALARM_AFTER:
            state.alarm = Alarm(request.alarm, type(request).__name__, result.why)
            self.actions.append(state.alarm)
        if failed:
            failed(result)

    def _clear_alarm(self, state: _Try) -> None:
        if state.alarm:
            self.actions.append(Alarm(state.alarm.code, state.alarm.subject))

    def is_out(self, subject: object, *kinds: object) -> bool:
        return any(state.out for key, state in self._tries.get(subject, {}).items() if key in kinds)

    def is_failing(self, subject: object) -> bool:
        return any(state.failing_since is not None for state in self._tries.get(subject, {}).values())

    def shared(self, subject: object, since: float, kind: type[Request[T]], prepare: Prepare[T]) -> T | Unknown | None:
        """The answer to a request for the whole node that went out at `since` or later. None until there is one."""

        def keep(answer: T | Unknown) -> None:
            if not isinstance(answer, Unknown):
                then(answer)
            self._latest[kind] = asked, answer

        asked, answer = self._latest.get(kind, (-1, None))
        if asked >= since:
            return answer  # type: ignore[no-any-return]
        if not self.before(since, subject):
            self._sharers.setdefault(kind, {})[subject] = None
            if not self.is_out(kind, kind):
                asked, (request, then) = self.now, prepare(self)
                self.ask(kind, request, keep, keep)
        return None

    def start(self, work: Coroutine[None, None, T]) -> Task[T]:
        task = Task(work)
        self._due[task] = None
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

    async def until(self, condition: Callable[[], T | None], deadline: float = NEVER, on: object = None) -> T | None:
        """The condition's value, or None at the deadline. It is tried whenever `on`, or any record, has changed."""
        task = self.task
        try:
            while not (value := condition()):
                if not self.before(deadline, task):
                    return None
                self._waiting.setdefault(on, {})[task] = None
                await _pause()
            return value
        finally:
            self._waiting.get(on, {}).pop(task, None)

    async def sleep(self, seconds: float) -> None:
        await self.until(lambda: False, self.now + seconds, on=self.task)

    async def join(self, task: Task[T], deadline: float = NEVER) -> T | None:
        """Its result, or None at the deadline. It goes on running then."""
        await self.until(lambda: task.done, deadline, on=task)
        return task.result

    async def answer(self, request: Request[T] | Callable[[], Request[T]]) -> T | Unknown:
        answers: list[T | Unknown] = []
        while not answers:
            # After a failure, `ask` holds the next request of that kind back for a while.
            self.ask(self.task, request() if callable(request) else request, answers.append, answers.append)
            await _pause()
        return answers[0]

    async def insist(self, make: Callable[[], Request[T]]) -> T:
        """Ask until the answer is not `Unknown`. Each try is made afresh."""
        while isinstance(answer := await self.answer(make), Unknown):
            pass
        return answer

    async def is_done(self, act: Act) -> bool:
        """False also if that cannot be told."""
        return isinstance(outcome := await self.answer(act), Outcome) and outcome.done

    async def shared_answer(self, since: float, kind: type[Request[T]], prepare: Prepare[T]) -> T | Unknown:
        while (answer := self.shared(self.task, since, kind, prepare)) is None:
            await _pause()
        return answer
