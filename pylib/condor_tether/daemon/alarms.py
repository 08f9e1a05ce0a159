"""Conditions that need an administrator."""

from __future__ import annotations

import time
from dataclasses import dataclass

from ..tasks import log
from .journal import Journal

LIFETIME = 900
MOST = 100


@dataclass
class Alarm:
    code: str
    text: str
    time: float


class Alarms:
    """An alarm lasts until it is cleared, or has not been raised again for a while."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._raised: dict[tuple[str, str], Alarm] = {}

    def set(self, code: str, subject: str, text: str) -> None:
        if (code, subject) not in self._raised:
            if len(self.current()) >= MOST:
                return
            log.warning("%s: %s", code, text)
            self._journal.note("alarm", code=code, text=text)
        self._raised[code, subject] = Alarm(code, text, time.time())

    def clear(self, code: str, subject: str) -> None:
        self._raised.pop((code, subject), None)

    def current(self) -> list[Alarm]:
        self._raised = {key: alarm for key, alarm in self._raised.items() if time.time() - alarm.time < LIFETIME}
        return list(self._raised.values())
