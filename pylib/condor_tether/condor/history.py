"""What HTCondor itself has recorded of a job, on the submit host."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

from ..errors import TetherError
from . import tools

_WANTED = (
    "Owner,GlobalJobId,JobStatus,JobUniverse,QDate,ExitCode,ExitSignal,RemoveReason,HoldReason,EnteredCurrentStatus,"
    "UserLog,Iwd,NumShadowStarts,LastRemoteHost,RemoteHost"
)
_STATES = {1: "idle", 2: "running", 3: "removed", 4: "completed", 5: "held", 6: "transferring output", 7: "suspended"}
STARTED = "started"
_EVENTS = {
    "JobEvictedEvent": "evicted",
    "JobAbortedEvent": "removed",
    "JobHeldEvent": "held",
    "JobReleaseEvent": "released",
    "ShadowExceptionEvent": "the shadow failed",
    "JobDisconnectedEvent": "the shadow lost the starter",
    "JobReconnectedEvent": "the shadow found the starter again",
    "JobReconnectFailedEvent": "the shadow gave up on the starter",
}


def job_ad(job: str) -> dict[str, Any] | None:
    """From this host's queue or history."""
    for command in (["condor_q", job], ["condor_history", "-limit", "1", job]):
        with contextlib.suppress(TetherError, ValueError):
            if ads := json.loads(tools.run(*command, "-json", "-attributes", _WANTED, seconds=120).strip() or "[]"):
                return dict(ads[0])
    return None


def outcome(ad: dict[str, Any]) -> str:
    state = _STATES.get(ad.get("JobStatus", 0), "unknown")
    if state == "completed":
        by_signal = ad.get("ExitSignal") is not None and ad.get("ExitCode") is None
        return (
            f"{state}, by signal {ad['ExitSignal']}" if by_signal else f"{state}, with exit code {ad.get('ExitCode')}"
        )
    reason = ad.get({"removed": "RemoveReason", "held": "HoldReason"}.get(state, ""))
    return f"{state}: {reason}" if reason else state


def logged_events(ad: dict[str, Any], job: str, with_starts: bool = False) -> list[tuple[float, str]]:
    """From the job's event log, if it has one that the caller can read."""
    from .bindings import htcondor

    path = os.path.join(str(ad.get("Iwd", "")), str(ad.get("UserLog", "")))
    found = []
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with contextlib.suppress(Exception):  # a damaged log gives what came before the damage
            for event in htcondor.JobEventLog(path).events(stop_after=0):
                kind = event.get("MyType", "")
                what = STARTED if with_starts and kind == "ExecuteEvent" else _EVENTS.get(kind)
                if what and f"{event.cluster}.{event.proc}" == job:
                    reason = next(filter(None, map(event.get, ("Reason", "HoldReason", "Message"))), "")
                    found.append((float(event.timestamp), f"{what}: {str(reason).strip()}" if reason else what))
    return found
