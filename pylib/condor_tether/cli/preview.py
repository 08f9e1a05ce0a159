"""Say what a switch to enforcing will end, before it is made."""

from __future__ import annotations

from ..client.channel import exchange
from ..daemon.release import open_annexes
from ..text import count
from .common import say


def announce(switch: str, tense: str) -> None:
    """`switch` is "on" or "enforce", and `tense` is "will" or "would"."""
    try:
        reply = exchange("preview", switch=switch)
    except (FileNotFoundError, ConnectionRefusedError):
        reply = {"text": "the daemon is not running"} if open_annexes() else {"jobs": []}
    except OSError:
        reply = {"text": "the daemon does not answer"}
    if "jobs" not in reply:
        say(f"Enforcing {tense} end what ended jobs have left. That cannot be listed: {reply.get('text')}")
    elif reply["jobs"]:
        total = count(sum(job["count"] for job in reply["jobs"]), "process")
        say(f"Enforcing {tense} end {total} that ended jobs have left:")
        for job in reply["jobs"]:
            say(f"  job {job['job']} of {job['owner']}: {count(job['count'], 'process')}")
