"""What the core has to do next: subjects to advance, timers, and requests that are out or to be tried again."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Callable, TypeVar

from .actions import Action, Alarm, Request, WakeAt
from .facts import Unknown

T = TypeVar("T")
FIRST_PAUSE = 0.25
ALARM_AFTER = 15


@dataclass
class _Try:
    out: bool = False
    failing_since: float | None = None
    next: float = 0
    alarm: Alarm | None = None


class Agenda:
    """A subject is whatever can be advanced: a record or a task."""

    def __init__(self) -> None:
        self.now = 0.0
        self.actions: list[Action] = []
        self._due: dict[object, None] = {}
        self._waiting: dict[object, dict[object, None]] = {}  # tasks, by the record that they wait on
        self._woken: dict[object, None] = {}
        self._timers: dict[object, float] = {}
        self._heap: list[tuple[float, int, object]] = []
        self._order = itertools.count()
        self._wake_at = 0.0
        self._tries: dict[object, dict[object, _Try]] = {}
        self._out: dict[int, tuple[object, object, Callable[[Any], object], Callable[[Unknown], object] | None]] = {}
        self._latest: dict[object, tuple[float, Any]] = {}
        self._sharers: dict[object, dict[object, None]] = {}

    def _touch(self, subject: object) -> None:
        self._due[subject] = None

    def before(self, time: float, subject: object) -> bool:
        """Whether that time is still to come. If so, the subject is advanced then."""
        if self.now < time < self._timers.get(subject, float("inf")):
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

    def is_out(self, subject: object, *kinds: object) -> bool:
        return any(state.out for key, state in self._tries.get(subject, {}).items() if key in kinds)

    def is_failing(self, subject: object) -> bool:
        return any(state.failing_since is not None for state in self._tries.get(subject, {}).values())

    def shared(
        self, subject: object, since: float, kind: type[Request[T]], send: Callable[[], object]
    ) -> T | Unknown | None:
        """The answer to a request for the whole node that went out at `since` or later. None until there is one."""
        asked, answer = self._latest.get(kind, (-1, None))
        if asked >= since:
            return answer  # type: ignore[no-any-return]
        if not self.before(since, subject):
            self._sharers.setdefault(kind, {})[subject] = None
            if not self.is_out(kind, kind):
                send()
        return None

    def share(self, request: Request[T], then: Callable[[T], object]) -> None:
        """What `send` calls. The kind of request is its own subject, whose advance is `wake_sharers`."""
        kind, asked = type(request), self.now

        def keep(answer: T | Unknown) -> None:
            self._latest[kind] = asked, answer

        self.ask(kind, request, lambda answer: (then(answer), keep(answer)), keep)  # type: ignore[func-returns-value]

    def wake_sharers(self, kind: object) -> None:
        self._due.update(self._sharers.pop(kind, {}))

    def answered(self, request: Request[Any], result: object) -> None:
        subject, key, then, failed = self._out.pop(id(request))
        if not (state := self._tries.get(subject, {}).get(key)):
            return
        self._touch(subject)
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

    def finish(self, subject: object) -> None:
        """Nothing more is done for it, and late answers are dropped."""
        for state in self._tries.pop(subject, {}).values():
            self._clear_alarm(state)
        for pending in (self._due, self._woken, self._timers, *self._sharers.values()):
            pending.pop(subject, None)  # type: ignore[attr-defined]
        self._woken.update(self._waiting.pop(subject, {}))

    def due(self) -> Iterator[object]:
        while self._heap and (self._heap[0][0] <= self.now or self._heap[0][2] not in self._timers):
            time, _, subject = heapq.heappop(self._heap)
            if self._timers.get(subject) == time:
                del self._timers[subject]
                self._touch(subject)
        # Those that wait come last, so that they see what a change has led to, and not just its first step.
        while queue := self._due or self._woken:
            subject = next(iter(queue))
            self._due.pop(subject, None)
            self._woken.pop(subject, None)
            yield subject

    def take_actions(self) -> list[Action]:
        if self._heap and self._heap[0][0] != self._wake_at:
            self._wake_at = self._heap[0][0]
            self.actions.append(WakeAt(self._wake_at))
        actions, self.actions = self.actions, []
        return actions

    def _clear_alarm(self, state: _Try) -> None:
        if state.alarm:
            self.actions.append(Alarm(state.alarm.code, state.alarm.subject))
