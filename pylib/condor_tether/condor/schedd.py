"""Ask a job's schedd whether an attempt still runs."""

from __future__ import annotations

from ..errors import TetherError
from ..ownership.ledger import Queue
from ..ownership.records import Job
from .tools import number, table

_RUNNING, _TRANSFERRING, _SUSPENDED = "2", "6", "7"


def ask(job: Job) -> Queue:
    # Unlike the shadow's birthday and the count of its starts, this date stays the same across a reconnect.
    columns = {"status": "JobStatus", "started": "JobCurrentStartDate"}
    if job.schedd.startswith("-") or not job.id.replace(".", "", 1).isdigit():
        return Queue.UNREACHABLE
    try:
        rows = table(["condor_q", "-name", job.schedd, job.id], columns, 10)
    except TetherError:
        return Queue.UNREACHABLE
    if not rows:
        return Queue.NOT_RUNNING
    if 0 < job.started < (number(rows[0]["started"]) or 0):
        return Queue.RESTARTED
    return Queue.RUNNING if rows[0]["status"] in (_RUNNING, _TRANSFERRING, _SUSPENDED) else Queue.NOT_RUNNING
