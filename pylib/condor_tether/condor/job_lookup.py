"""Look jobs up at their schedds, from any host of the pool."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from ..errors import TetherError
from . import queries, roster
from .queries import Ad

# Between a worker's clock and its schedd's, and between a job's end and its leftovers'.
MARGIN = 3600
# A schedd reads the list of ids anew for each job that it has. Beyond this many, its whole queue costs less.
_MOST_LISTED = 200


def job_ads(jobs: Collection[tuple[str, str]], since: float, wanted: Sequence[str]) -> dict[tuple[str, str], Ad]:
    """By schedd and job id, as far as they are in the queue, or have left it since then."""
    located = roster.schedds() if jobs else {}
    by_schedd: dict[str, set[str]] = {}
    for schedd, job in jobs:
        if schedd in located:
            by_schedd.setdefault(schedd, set()).add(job)
    wanted = ["ClusterId", "ProcId", *wanted]
    answers = queries.at_once([partial(_ask, located[name], ids, since, wanted) for name, ids in by_schedd.items()])
    return {
        (schedd, _id_of(ad)): ad
        for schedd, ads in zip(by_schedd, answers)
        if not isinstance(ads, TetherError)
        for ad in ads
    }


def _id_of(ad: Ad) -> str:
    return f"{ad.get('ClusterId')}.{ad.get('ProcId')}"


def _among(ids: Collection[str]) -> str:
    return f'stringListMember(strcat(ClusterId, ".", ProcId), {queries.quote(",".join(ids))})'


def _ask(location: Ad, ids: set[str], since: float, wanted: list[str]) -> list[Ad]:
    from .bindings import classad, htcondor

    queries.be_patient()
    schedd = htcondor.Schedd(classad.ClassAd(location))
    found = [
        ad for ad in schedd.query(_among(ids) if len(ids) <= _MOST_LISTED else "true", wanted) if _id_of(ad) in ids
    ]
    if left := ids.difference(map(_id_of, found)):
        # 23.9 takes a string here for a job's id.
        stop_at = classad.ExprTree(f"EnteredCurrentStatus < {int(since) - MARGIN}")
        found += schedd.history(_among(left), wanted, len(left), stop_at)
    return [queries.plain(ad, wanted) for ad in found]
