"""Ask a job's schedd about it, at its own address. HTCondor's tools would look that up at the collector each time."""

from __future__ import annotations

from collections.abc import Iterable

from ..errors import TetherError
from ..ownership.model.facts import QueueEntry
from ..ownership.model.records import Job
from . import literals, tools


def ask(job: Job, address: str) -> QueueEntry:
    """Raises TetherError."""
    # Unlike the shadow's birthday and the count of its starts, this date stays the same across a reconnect.
    ad = _job_ad(job, address) or literals.Ad("")
    return QueueEntry(int(ad.number("JobStatus") or 0), int(ad.number("JobCurrentStartDate") or 0))


def matches_unasked(job: Job, expression: str) -> bool | None:
    """By the little of its ad that every node keeps. None if that is not enough. Raises TetherError."""
    cluster = tools.number(job.id.partition(".")[0]) or 0
    return literals.verdict_from(expression, {"Owner": job.owner, "User": job.user, "ClusterId": cluster})


def matches(job: Job, address: str, expression: str) -> bool:
    """False also for a job that has left the queue. Raises TetherError."""
    ad = _job_ad(job, address)
    return ad is not None and literals.verdicts(expression, [ad])[0]


def try_asking(name: str, address: str) -> None:
    """About a job that cannot exist. Raises TetherError."""
    _job_ad(Job("0.0", name, "", "", []), address)


def _job_ad(job: Job, address: str) -> literals.Ad | None:
    return ads([job.id], address, job.schedd).get(job.id)


def ads(jobs: Iterable[str], address: str, name: str) -> dict[str, literals.Ad]:
    """By id, of those that it has. Raises TetherError."""
    wanted = []
    for cluster, _, proc in (job.partition(".") for job in jobs):
        if not (cluster.isdigit() and proc.isdigit()):
            raise TetherError(f"{cluster}.{proc} is no job's id")
        wanted.append(f"(ClusterId == {cluster} && ProcId == {proc})")
    found = tools.apart(__name__, {"Name": name, "MyAddress": address, "constraint": " || ".join(wanted)}, seconds=10)
    return {f"{ad.word('ClusterId')}.{ad.word('ProcId')}": ad for ad in map(literals.Ad, found["ads"])}


def _query(constraint: str, **location: str) -> dict[str, list[str]]:
    from .bindings import classad, htcondor, use_roots_tokens

    use_roots_tokens()
    schedd = htcondor.Schedd(classad.ClassAd({**location, "MyType": "Scheduler", "CondorVersion": htcondor.version()}))
    return {"ads": [repr(ad) for ad in schedd.query(constraint)]}


if __name__ == "__main__":
    tools.answer(_query)
