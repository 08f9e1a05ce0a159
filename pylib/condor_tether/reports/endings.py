"""What was ended, from the journal."""

from __future__ import annotations

from typing import Any

from . import journal
from .journal import Event


def newly_ended(event: Event) -> int:
    """Those that are killed were counted at their first signal, unless they came too late for one."""
    first = event["event"] in ("ended", "suspect-ended") or (event["event"] == "killed" and event.get("late"))
    return int(event["count"]) if first else 0


def of_process(path: str, number: str, owner: str | None) -> dict[str, Any] | None:
    """The last process with that number that was ended, as `why` tells it. Only the owner's, if one is given."""
    found = None
    for event in journal.read(path, f'"pid":{number},') if number.isascii() and number.isdigit() else ():
        if event["event"] in ("ended", "suspect-ended") and owner in (None, event.get("owner")):
            found = next(((event, it) for it in event["processes"] if str(it["pid"]) == number), found)
    if not found:
        return None
    event, process = found
    job = {name: event[name] for name in ("job", "schedd", "owner", "attempt")} if "job" in event else None
    return {
        **process,
        "verdict": "ended",
        "job": job and {**job, "state": "ended"},
        "route": [],
        "time": event["time"],
        "signal": event.get("signal", 15),
        "evidence": _cause(path, event),
    }


def _cause(path: str, ended: Event) -> str:
    if ended["event"] == "suspect-ended":
        return "an administrator ran `condor-tether end`"
    if "evidence" in ended:
        return str(ended["evidence"])
    ends = (it for it in journal.read(path, ended["attempt"]) if it["event"] == "attempt-ended")
    return next((f"the job had ended: {end['evidence']}" for end in ends), "the job had ended")
