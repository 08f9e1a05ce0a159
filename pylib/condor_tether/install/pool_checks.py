"""Whether the collector and the schedds let this worker do what the daemon needs. Root has the daemon's tokens."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from ..condor import collector, config, roster, schedd
from ..errors import TetherError
from ..text import count
from .findings import NOTE, OK, PROBLEM, Finding

MOST_SCHEDDS, AT_ONCE = 32, 8
LEAK = "processes stay if their job's first node is lost"


def check_pool() -> Iterator[Finding]:
    try:
        schedds = collector.schedds()
    except TetherError as error:
        cost = LEAK if config.load().settings.peers else "no login from another worker is traced"
        text = f"the collector cannot be asked, so {cost}: {str(error).rstrip('.')}"
        yield Finding(PROBLEM, "pool", text, _fix("the collector"))
        return
    tried = sorted(schedds.items())[:MOST_SCHEDDS]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        problems = list(filter(None, threads.map(_try_schedd, tried)))
    yield from problems or [Finding(OK, "pool", f"the collector and {count(len(tried), 'schedd')} can be asked")]
    if len(schedds) > len(tried):
        text = f"only {len(tried)} of the {len(schedds)} schedds were tried"
        yield Finding(NOTE, "pool", text, "Try another with `condor_ping -type schedd -name NAME READ`.")
    yield from _check_reports(config.load())


def _check_reports(loaded: config.Config) -> Iterator[Finding]:
    """What `explain`, `audit` and `ps` on a submit host depend on."""
    known = roster.take(roster.Wanted())
    for note in known.notes:
        yield Finding(
            NOTE, "pool", note[0].lower() + note[1:].rstrip("."), "Start it, or take it out of COLLECTOR_HOST."
        )
    if loaded.node not in known.workers and not collector.allows("UPDATE_STARTD_AD"):
        text = "the collector takes no slot ad from this worker, so no report of the pool has or misses it"
        yield Finding(PROBLEM, "pool", text, "Give this worker ADVERTISE_STARTD authorization, also in its token.")
    elif not loaded.settings.story_days:
        text = "TETHER_STORY_DAYS is 0, so every report of the pool names this worker as missing"
        yield Finding(NOTE, "pool", text, "Unset it, if `explain`, `audit` and `ps` are to work on submit hosts.")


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
