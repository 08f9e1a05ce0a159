"""This host's queue and history, one ad at a time.

The bindings return each answer as one list, and through them a schedd of 23.9 silently stops after 50,000 ads of its
history. So this reads what HTCondor's tools print, which evaluate nothing for it.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..errors import TetherError
from .job_lookup import PARALLEL
from .queries import Ad, quote

RUNNING = (2, 6, 7)
_WANTED = ("ClusterId", "ProcId", "TotalSubmitProcs", "JobUniverse", "JobStatus", "QDate", "EnteredCurrentStatus")
_OF_THE_END = ("JobStatus", "EnteredCurrentStatus", "RemoveReason")


def number(ad: Ad, *names: str) -> float:
    """The first of these that is a positive literal, or 0."""
    return next((it for it in map(ad.get, names) if isinstance(it, (int, float)) and 0.001 < it < 1e15), 0)


@dataclass
class Search:
    selection: str | None  # a job or a cluster, whoever owns it
    owner: str | None
    since: float
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def jobs(self, wanted: Sequence[str]) -> Iterator[Ad]:
        """The queue comes first, so that a job which leaves it meanwhile is not missed. Then the last to leave."""
        only = ["-constraint", f"Owner =?= {quote(self.owner)}"] if self.owner else []
        only = [self.selection] if self.selection else only
        # The schedd is asked for no attribute by name, for the reason that `literals` gives.
        sources = {"queue": _ads("condor_q", "-allusers", "-stream-results", *only)}
        sources["history"] = self._history(*only, "-attributes", ",".join({*_WANTED, *wanted}))
        queued, found, since = set(), 0, self.since
        for name, source in sources.items():
            try:
                for ad in source:
                    is_parallel = ad.get("JobUniverse") == PARALLEL
                    # A parallel job is its proc 0. Only one of its procs enters the history.
                    key = ad["ClusterId"], 0 if is_parallel else ad["ProcId"]
                    if key in queued or (name == "queue" and key[1] != ad["ProcId"]):
                        continue
                    queued.update([key] if name == "queue" else [])
                    if ad["JobStatus"] in RUNNING or number(ad, "EnteredCurrentStatus") >= since:
                        yield from [ad] if key[1] == ad["ProcId"] else self._as_proc_0(ad)
                    if self.selection:
                        # The rest of its cluster cannot have left before it was submitted.
                        found, self.since = found + 1, max(self.since, number(ad, "QDate"))
                        if is_parallel or "." in self.selection or found == ad.get("TotalSubmitProcs"):
                            return
            except TetherError as error:
                self.gaps.append(f"The {name} cannot be read: {error}.")

    def _as_proc_0(self, other: Ad) -> Iterator[Ad]:
        """Only proc 0 had the figures. Its shadow has left a copy of it, where the schedd keeps an epoch history."""
        if run := self._last_parallel_runs.get((other["ClusterId"], other.get("QDate"))):
            last = max(number(run, "EpochWriteDate") - number(run, "JobCurrentStartDate", "EpochWriteDate"), 0)
            times = {"LastRemoteWallClockTime": last, "RemoteWallClockTime": number(run, "RemoteWallClockTime") + last}
            yield {**run, **times, **{name: other.get(name) for name in _OF_THE_END}}
        elif "AllRemoteHosts" in other:
            job = f"{other['ClusterId']}.0"
            self.gaps.append(f"The schedd has dropped the figures of job {job}. `explain {job}` may still have them.")
        else:
            yield {**other, "ProcId": 0}  # it never ran

    @cached_property
    def _last_parallel_runs(self) -> dict[tuple[int, object], Ad]:
        runs: dict[tuple[int, object], Ad] = {}
        with contextlib.suppress(TetherError):  # HTCondor 23.9 keeps none by default
            for ad in _ads("condor_history", "-epochs", "-constraint", f"JobUniverse == {PARALLEL}"):
                if number(ad, "TotalSubmitProcs") > 1:
                    runs.setdefault((ad["ClusterId"], ad.get("QDate")), ad)
        return runs

    def _history(self, *options: str) -> Iterator[Ad]:
        from .bindings import evaluate, param

        files = _files()
        for file in (it for it in files if os.path.getmtime(it) >= self.since):
            yield from _ads("condor_history", "-file", file, *options)
        if len(files) > int(evaluate(param("MAX_HISTORY_ROTATIONS") or "2")):  # so an older one may have been dropped
            oldest = next(_ads("condor_history", "-file", files[-1], "-forwards", "-limit", "1"), {})
            if (horizon := number(oldest, "EnteredCurrentStatus")) > self.since:
                date = time.strftime("%Y-%m-%d %H:%M", time.localtime(horizon))
                (self.gaps if self.since else self.notes).append(f"The history goes back only to {date}.")


def _files() -> list[str]:
    """The newest first."""
    from .bindings import param

    if not (path := param("HISTORY")):
        raise TetherError("HISTORY is not set, so the schedd keeps none")
    if not os.access(os.path.dirname(path), os.R_OK | os.X_OK):
        raise TetherError(f"{os.path.dirname(path)} cannot be read")
    return glob.glob(glob.escape(path)) + sorted(glob.glob(f"{glob.escape(path)}.[0-9]*T[0-9]*"), reverse=True)


def _ads(*command: str) -> Iterator[Ad]:
    """Raises TetherError. An expression comes as a string."""
    with tempfile.TemporaryFile() as complaints:
        with subprocess.Popen([*command, "-json"], stdout=subprocess.PIPE, stderr=complaints) as tool:
            lines: list[bytes] = []
            for line in tool.stdout or ():
                if line == b"{\n":
                    lines.clear()
                lines.append(line)
                if line.rstrip() == b"}":
                    yield json.loads(b"".join(lines).decode(errors="surrogateescape"), strict=False)
        if tool.returncode:
            complaints.seek(0)
            said = " ".join(complaints.read(300).decode(errors="replace").split())
            raise TetherError(f"{command[0]} failed: {said.rstrip('.') or f'status {tool.returncode}'}")
