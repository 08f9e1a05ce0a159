"""The stories and leaks in the journal, for a daemon that has just started.

That is seconds of work, which in a thread would slow every login down. So it has a process of its own.
"""

from __future__ import annotations

import base64
import contextlib
import pickle
from typing import cast

from ... import codec
from ...condor import tools
from ...reports import journal
from ...reports.journal import Event
from ...reports.leaks import Leaks
from ...reports.stories import MOST_STORIES, Stories

SECONDS = 3600  # it runs after the jobs


def empty() -> tuple[Stories, Leaks]:
    return Stories(), Leaks(most_rows=MOST_STORIES)


def read(path: str, before: float, but_for: list[Event]) -> tuple[Stories, Leaks]:
    """Raises TetherError."""
    told = tools.apart(__name__, {"path": path, "before": before, "but_for": but_for}, SECONDS, urgent=False)
    return cast("tuple[Stories, Leaks]", pickle.loads(base64.b64decode(told["pickled"])))


def _tell(path: str, before: float, but_for: list[Event]) -> dict[str, object]:
    (stories, leaks), known = empty(), set(map(codec.dumps, but_for))
    for event in journal.read(path, '"job":'):
        if event["time"] < before and not (known and codec.dumps(event) in known):
            with contextlib.suppress(KeyError, TypeError):
                stories.add(event)
                leaks.add(event)
    return {"pickled": base64.b64encode(pickle.dumps((stories, leaks))).decode()}


if __name__ == "__main__":
    tools.answer(_tell)
