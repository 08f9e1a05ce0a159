"""Whether jobs exited by themselves. A worker sees only that the main process is gone, so their schedds are asked."""

from __future__ import annotations

from .job_lookup import MARGIN
from .queries import Ad

EXITED, STOPPED, UNKNOWN = "exited", "stopped", "unknown"
WANTED = ("QDate", "JobStatus", "JobCurrentStartDate", "NumJobStarts", "NumJobCompletions")
_RUNNING, _COMPLETED, _TRANSFERRING, _SUSPENDED = 2, 4, 6, 7


def of_attempt(ad: Ad | None, ended_at: float) -> str:
    """The ad tells of the last attempt, and counts the others."""
    if not ad or ad.get("QDate", 0) > ended_at + MARGIN:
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
