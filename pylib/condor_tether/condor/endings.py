"""Whether jobs exited by themselves. A worker sees only that the main process is gone, so their schedds are asked."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial

from ..errors import TetherError
from . import queries, roster
from .queries import Ad

EXITED, STOPPED, UNKNOWN = "exited", "stopped", "unknown"
_RUNNING, _COMPLETED, _TRANSFERRING, _SUSPENDED = 2, 4, 6, 7
_WANTED = ("ClusterId", "ProcId", "QDate", "JobStatus", "JobCurrentStartDate", "NumJobStarts", "NumJobCompletions")
# Between a worker's clock and its schedd's, and between a job's end and its leftovers'.
_MARGIN = 3600


def job_ads(jobs: Mapping[str, Collection[str]], since: float) -> dict[tuple[str, str], Ad]:
    """Of these jobs of each schedd, as far as they are in its queue, or have left it since then."""
    located = roster.schedds()
    jobs = {schedd: ids for schedd, ids in jobs.items() if schedd in located}
    answers = queries.at_once([partial(_ask, located[schedd], ids, since) for schedd, ids in jobs.items()])
    return {
        (schedd, f"{ad.get('ClusterId')}.{ad.get('ProcId')}"): ad
        for schedd, ads in zip(jobs, answers)
        if not isinstance(ads, TetherError)
        for ad in ads
    }


def of_attempt(ad: Ad | None, ended_at: float) -> str:
    """The ad tells of the last attempt, and counts the others."""
    if not ad or ad.get("QDate", 0) > ended_at + _MARGIN:
        return UNKNOWN
    status, is_last = ad.get("JobStatus"), ended_at >= ad.get("JobCurrentStartDate", 0)
    if is_last and status in (_COMPLETED, _TRANSFERRING):
        return EXITED
    if is_last and status in (_RUNNING, _SUSPENDED):
        return UNKNOWN
    exits = ad.get("NumJobCompletions", 0)
    if exits <= (status == _COMPLETED):
        return STOPPED
    return EXITED if exits >= ad.get("NumJobStarts", 0) - (status == _RUNNING) else UNKNOWN


def _ask(location: Ad, ids: Collection[str], since: float) -> list[Ad]:
    from .bindings import classad, htcondor

    queries.be_patient()
    schedd = htcondor.Schedd(classad.ClassAd(location))
    constraint = f'stringListMember(strcat(ClusterId, ".", ProcId), {queries.quote(",".join(ids))})'
    found = list(schedd.query(constraint, list(_WANTED)))
    if left := len(ids) - len(found):
        # 23.9 takes a string here for a job's id.
        stop_at = classad.ExprTree(f"EnteredCurrentStatus < {int(since) - _MARGIN}")
        found += schedd.history(constraint, list(_WANTED), left, stop_at)
    return [queries.plain(ad, _WANTED) for ad in found]
