"""Feed events to the core, and route the actions that it returns. All state changes here, on the loop."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Awaitable
from functools import partial
from typing import Any, Callable

from ..errors import TetherError
from ..ownership.core import Core
from ..ownership.model import actions, events
from ..ownership.model.facts import AttemptState, Unknown
from ..ownership.model.records import Record
from ..tasks import Patience, Supervisor, lacks_descriptors, offload
from .alarms import Alarms
from .enforcer import Enforcer
from .host import Host
from .journal import Journal
from .store import Store

# After a bug in a rule, everything is advanced again, since the step that it cut short is lost.
RESUME_AFTER = 5
# A login that waits for an answer may be gone by the time that the core asks again.
SHORTAGE_SECONDS = 4


class Driver:
    def __init__(self, host: Host, store: Store, journal: Journal, alarms: Alarms, supervisor: Supervisor) -> None:
        self._host, self._store, self._journal = host, store, journal
        self._alarms, self._supervisor = alarms, supervisor
        self._loop = asyncio.get_running_loop()
        self._core = Core(host.name, host.identity.incarnation, host.policy())
        self.node = self._core.node  # for reading only
        self._enforcer = Enforcer(host.policy, self._note_from_thread, self._is_waiting, host.parent_for, host.mount)
        self._events: deque[events.Event] = deque()
        self._tickets = itertools.count(1)
        self._callers: dict[int, tuple[asyncio.Future[Any], Callable[[], bool]]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._resume_at = 0.0
        self.shortage = Patience(SHORTAGE_SECONDS, lacks_descriptors)
        self._sensors: dict[type, Callable[[Any], Awaitable[Any]]] = {}

    def connect(
        self,
        sensors: dict[type, Callable[[Any], Awaitable[Any]]],
        tell: Callable[[AttemptState], None],
        changed: Callable[[Record], None],
        dropped: Callable[[Record], None],
    ) -> None:
        self._sensors, self._tell, self._changed, self._dropped = sensors, tell, changed, dropped

    def feed(self, event: events.Event) -> None:
        self._events.append(event)
        if len(self._events) > 1:
            return  # it comes of the event that is being handled, and is next
        while self._events:
            try:
                self._route(self._core.handle(self._events[0], time.monotonic(), time.time()))
            except Exception as error:  # noqa: BLE001 - one broken step must not stop all others
                self._supervisor.report("a rule", error)
                if time.monotonic() > self._resume_at:
                    self._resume_at = time.monotonic() + RESUME_AFTER
                    self._loop.call_later(RESUME_AFTER + 0.01, self.reconsider)
            finally:
                self._events.popleft()

    async def call(self, make: Callable[[int], events.Event], is_waiting: Callable[[], bool] = lambda: True) -> Any:
        """Feed an event that has a ticket, and return the reply."""
        ticket, reply = next(self._tickets), self._loop.create_future()
        self._callers[ticket] = reply, is_waiting
        try:
            self.feed(make(ticket))
            return await reply
        finally:
            if self._callers.pop(ticket, None):
                self.feed(events.CallerLeft(ticket))

    def reconsider(self) -> None:
        self.feed(events.Configured(self._host.policy()))

    def notice_switch(self) -> None:
        if self._host.policy() != self.node.policy:
            self.reconsider()

    def _route(self, returned: list[actions.Action]) -> None:
        """What has changed is saved before anything is done that depends on it."""
        changed = {action.record: None for action in returned if isinstance(action, actions.Save)}
        if changed:
            self._store.save(self.node, *changed)
        for action in returned:
            if isinstance(action, actions.Request):
                self._supervisor.start(self._answer(action))
            elif isinstance(action, actions.Reply):
                if (caller := self._callers.pop(action.ticket, None)) and not caller[0].done():
                    caller[0].set_result(action.value)
            elif isinstance(action, actions.Note):
                self._note(action)
            elif isinstance(action, actions.Tell):
                self._tell(action.state)
            elif isinstance(action, actions.Alarm):
                self._alarms.set(action.code, action.subject, action.text)
            elif isinstance(action, actions.WakeAt):
                self._wake_at(action.time)
            elif isinstance(action, actions.Drop):
                changed.pop(action.record, None)
                self._store.drop(action.record)
                self._dropped(action.record)
        for record in changed:
            self._changed(record)

    async def _answer(self, request: actions.Request[Any]) -> None:
        """Whatever goes wrong, the answer is "cannot tell"."""
        name = type(request).__name__
        result: object
        try:
            if isinstance(request, actions.Act):
                result = await offload(self._enforcer.carry_out, request)
            else:
                result = await self.shortage.wait_out(name, partial(self._sensors[type(request)], request))
        except (OSError, TetherError) as error:
            result = Unknown(f"{name} failed: {error}")
            self.notice_switch()
        except Exception as error:  # noqa: BLE001
            self._supervisor.report(name, error)
            result = Unknown(f"{name} failed; TetherLog has the cause")
        self.feed(events.Answer(request, result))

    def _wake_at(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        # The loop may call a moment early, when the core would find nothing to do and set no new timer.
        self._timer = self._loop.call_at(when + 0.001, self.feed, events.Tick())

    def _is_waiting(self, ticket: int) -> bool:
        caller = self._callers.get(ticket)
        return bool(caller and caller[1]())

    def _note(self, line: actions.Note) -> None:
        self._journal.note(line.kind, line.attempt, **line.fields)

    def _note_from_thread(self, line: actions.Note) -> None:
        self._loop.call_soon_threadsafe(self._note, line)
