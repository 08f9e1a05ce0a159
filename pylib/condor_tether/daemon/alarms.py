"""Conditions that need an administrator."""

from __future__ import annotations

import time
from dataclasses import dataclass

from ..tasks import log
from .journal import Journal
from .store import Store

LIFETIME = 900
MOST_OF_ONE_CODE = 20


@dataclass
class Alarm:
    code: str
    text: str
    time: float


class Alarms:
    """An alarm lasts until it is cleared, or has not been raised again for a while."""

    def __init__(self, journal: Journal, store: Store) -> None:
        self._journal, self._store = journal, store
        self._raised: dict[tuple[str, str], Alarm] = {}

    def set(self, code: str, subject: str, text: str) -> None:
        """No text clears it."""
        if not text:
            self._raised.pop((code, subject), None)
            return
        if (code, subject) not in self._raised:
            if sum(alarm.code == code for alarm in self.current()) >= MOST_OF_ONE_CODE:
                return
            log.warning("%s: %s", code, text)
            self._journal.note("alarm", code=code, text=text)
        self._raised[code, subject] = Alarm(code, text, time.time())

    def current(self) -> list[Alarm]:
        now = time.time()
        self._raised = {key: alarm for key, alarm in self._raised.items() if now - alarm.time < LIFETIME}
        files = {"state-unsaved": self._store.problem, "journal-unwritable": self._journal.problem}
        return [*self._raised.values(), *(Alarm(code, text, now) for code, text in files.items() if text)]
