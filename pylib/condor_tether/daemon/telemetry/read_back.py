"""The stories and leaks in the journal, for a daemon that has just started.

That is seconds of work, which in a thread would slow every login down. So it has a process of its own.
"""

from __future__ import annotations

import base64
import contextlib

from ... import codec
from ...condor import tools
from ...reports import journal
from ...reports.journal import Event
from ...reports.leaks import Leak, Leaks
from ...reports.stories import MOST_STORIES, Stories, Story

SECONDS = 3600  # it runs after the jobs


def empty() -> tuple[Stories, Leaks]:
    return Stories(), Leaks(most_rows=MOST_STORIES)


def read(path: str, before: float, but_for: list[Event]) -> tuple[Stories, Leaks]:
    """Raises TetherError."""
    told = tools.apart(__name__, {"path": path, "before": before, "but_for": but_for}, SECONDS, urgent=False)
    stories, leaks = empty()
    stories.displaced, leaks.changed_at, leaks.reasons = told["displaced"], told["changed_at"], told["reasons"]
    stories.all = {key: Story(**{**it, "packed": base64.b64decode(it["packed"])}) for key, it in told["all"].items()}
    leaks.by_attempt = {attempt: Leak(**row) for attempt, row in told["by_attempt"].items()}
    leaks.earlier = [Leak(**row) for row in told["earlier"]]
    return stories, leaks


def _tell(path: str, before: float, but_for: list[Event]) -> dict[str, object]:
    (stories, leaks), known = empty(), set(map(codec.dumps, but_for))
    for event in journal.read(path, '"job":'):
        if event["time"] < before and not (known and codec.dumps(event) in known):
            with contextlib.suppress(KeyError, TypeError):
                stories.add(event)
                leaks.add(event)
    as_text = {key: {**vars(it), "packed": base64.b64encode(it.packed).decode()} for key, it in stories.all.items()}
    return {**vars(leaks), "all": as_text, "displaced": stories.displaced}


if __name__ == "__main__":
    tools.answer(_tell)
