"""Whether an attempt is making progress."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...ownership.model.records import Report

# A deadlocked MPI job's timers and keep-alives stay below this share of one core.
IDLE_SHARE = 0.002


@dataclass
class Progress:
    """When one node's share of an attempt last did any work."""

    checked: float
    worked: float
    cpu_seconds: float = 0
    io_bytes: int | None = None  # None if it was not read after the last work
    ssh_balance: int = 0

    def depends_on_io(self, cpu_seconds: float, exact: bool, now: float) -> bool:
        """I/O is costly to read. It adds nothing if much CPU time was used, or if an exact count shows none at all."""
        return not self._computed(cpu_seconds, now) and not (exact and cpu_seconds == self.cpu_seconds)

    def note(self, cpu_seconds: float, io_bytes: int | None, now: float) -> None:
        if self._computed(cpu_seconds, now) or io_bytes not in (None, self.io_bytes):
            self.worked, self.io_bytes = now, io_bytes
        self.checked, self.cpu_seconds = now, cpu_seconds

    def _computed(self, cpu_seconds: float, now: float) -> bool:
        return cpu_seconds - self.cpu_seconds > IDLE_SHARE * (now - self.checked)

    @property
    def quiet_seconds(self) -> float:
        return self.checked - self.worked


def is_stalled(reports: Sequence[Report], stall_after: float, stale_after: float, now: float) -> bool:
    """A node that has not been heard from may be working, and so may the far end of an ssh that no node counts."""
    is_quiet = all(report.quiet_seconds >= stall_after and now - report.heard <= stale_after for report in reports)
    return is_quiet and sum(report.ssh_balance for report in reports) <= 0
