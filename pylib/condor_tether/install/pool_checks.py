"""Whether the collector and the schedds let this worker do what the daemon needs. Root has the daemon's tokens."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from ..condor import collector, config, schedd
from ..errors import TetherError
from ..text import count
from .findings import NOTE, OK, PROBLEM, Finding

MOST_SCHEDDS, AT_ONCE = 32, 8
LEAK = "processes stay if their job's first node is lost"


def check_pool() -> Iterator[Finding]:
    try:
        schedds = collector.schedds()
    except TetherError as error:
        text = f"the collector cannot be asked where the schedds are, so {LEAK}: {str(error).rstrip('.')}"
        yield Finding(PROBLEM, "pool", text, _fix("the collector"))
        return
    tried = sorted(schedds.items())[:MOST_SCHEDDS]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        problems = list(filter(None, threads.map(_try_schedd, tried)))
    yield from problems or [Finding(OK, "pool", f"the collector and {count(len(tried), 'schedd')} can be asked")]
    if len(schedds) > len(tried):
        text = f"only {len(tried)} of the {len(schedds)} schedds were tried"
        yield Finding(NOTE, "pool", text, "Try another with `condor_ping -type schedd -name NAME READ`.")
    if config.load().settings.story_days and not collector.takes_our_ads():
        yield Finding(
            NOTE,
            "pool",
            "the collector takes no ads of ours, so `explain` and `audit --pool` lack this node's part",
            "Give this worker DAEMON authorization at the collector, or set TETHER_STORY_DAYS = 0.",
        )


def _try_schedd(located: tuple[str, str]) -> Finding | None:
    name, address = located
    try:
        schedd.try_asking(name, address)
    except TetherError as error:
        text = f"schedd {name} cannot be asked, so {LEAK}: {str(error).rstrip('.')}"
        return Finding(PROBLEM, "pool", text, _fix(name))
    return None


def _fix(where: str) -> str:
    return f"Give this worker READ authorization at {where}, also in its token, and open HTCondor's port there to it."
