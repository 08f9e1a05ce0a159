"""Look jobs up at their schedds, from any host of the pool.

For the reason that `literals` gives, a query names no attribute that a user can set, but through `literal`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from ..errors import TetherError
from . import queries, roster
from .queries import Ad

Key = tuple[str, str]  # a schedd's name and a job's id
SCHEDULER, GRID, PARALLEL, LOCAL = 7, 9, 11, 12  # universes
# Between a worker's clock and its schedd's, and between a job's end and its leftovers'.
MARGIN = 3600
# A schedd reads the list of ids anew for each job that it has. Beyond this many, all that lie between cost less.
_MOST_LISTED = 200
_IDS = ("ClusterId", "ProcId")  # nobody can set these
# A user can make any of these a string.
_NUMBERS = (
    *("QDate", "EnteredCurrentStatus", "JobCurrentStartDate", "TotalSubmitProcs"),
    *("NumJobStarts", "NumJobCompletions", "NumShadowStarts"),
)


def job_ads(jobs: Collection[Key], since: float, wanted: Sequence[str]) -> dict[Key, Ad]:
    """As far as they are in the queue, or have left it since then."""
    located = roster.schedds() if jobs else {}
    by_schedd: dict[str, set[str]] = {}
    for schedd, job in jobs:
        if schedd in located and job.replace(".", "", 1).isdecimal():
            by_schedd.setdefault(schedd, set()).add(job)
    answers = queries.at_once([partial(_ask, located[name], ids, since, wanted) for name, ids in by_schedd.items()])
    told = ((schedd, ads) for schedd, ads in zip(by_schedd, answers) if not isinstance(ads, TetherError))
    return {(schedd, job): ad for schedd, ads in told for job, ad in ads.items()}


def running() -> dict[str, list[str] | TetherError]:
    """The ids of the jobs that each schedd runs on workers."""
    located = roster.schedds()
    return dict(zip(located, queries.at_once([partial(_ask_running, location) for location in located.values()])))


def literal(name: str) -> str:
    """For a constraint: the attribute's number, or an error where the job has an expression."""
    return f"int(unparse({name}))"


def connect(location: Ad | None = None) -> Any:
    """By default to this host's schedd. Only for a question's own process, like `find`."""
    from .bindings import classad, htcondor

    queries.be_patient()  # a busy schedd is slow even to begin
    return htcondor.Schedd(classad.ClassAd(location)) if location else htcondor.Schedd()


def find(schedd: Any, constraint: str, wanted: Sequence[str], most: int = 0, since: float = 0) -> dict[str, Ad]:
    """By id. The history is searched from its end, back to `since` and until it has given `most`.

    A parallel job is known as its proc 0, but HTCondor may put only another proc into the history.
    """
    from .bindings import classad

    wanted = [*_IDS, "JobUniverse", "QDate", *wanted]
    found = [queries.plain(ad, wanted) for ad in schedd.query(constraint)]
    if not most or len(found) < most:
        # 23.9 takes a string here for a job's id.
        stop_at = classad.ExprTree(f"{literal('EnteredCurrentStatus')} < {int(since)}")
        found = [queries.plain(ad, wanted) for ad in schedd.history(constraint, [], most or -1, stop_at)] + found
    found = [{name: it for name, it in ad.items() if name not in _NUMBERS or type(it) is int} for ad in found]
    # An old job can have had the same id, before the queue was lost.
    found.sort(key=lambda ad: (ad.get("QDate", 0), -ad["ProcId"]))
    return {f"{ad['ClusterId']}.{0 if ad.get('JobUniverse') == PARALLEL else ad['ProcId']}": ad for ad in found}


def _ask(location: Ad, ids: set[str], since: float, wanted: Sequence[str]) -> dict[str, Ad]:
    schedd, clusters = connect(location), [int(job.partition(".")[0]) for job in ids]
    among, found = f"ClusterId >= {min(clusters)} && ClusterId <= {max(clusters)}", {}
    if len(ids) <= _MOST_LISTED:
        listed = f'stringListMember(strcat(ClusterId, ".", ProcId), {queries.quote(",".join(ids))})'
        found = find(schedd, f"{among} && {listed}", wanted, len(ids), since - MARGIN)
        among += f" && JobUniverse == {PARALLEL}"
    if ids - found.keys():
        found = {**find(schedd, among, wanted, since=since - MARGIN), **found}
    return {job: ad for job, ad in found.items() if job in ids}


def _ask_running(location: Ad) -> list[str]:
    elsewhere = f"member(JobUniverse, {{{SCHEDULER}, {GRID}, {LOCAL}}}) || (JobUniverse == {PARALLEL} && ProcId > 0)"
    found = connect(location).query(f"JobStatus == 2 && !({elsewhere})", list(_IDS))
    return [f"{ad['ClusterId']}.{ad['ProcId']}" for ad in found]
