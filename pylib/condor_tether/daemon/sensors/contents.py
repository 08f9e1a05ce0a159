"""Wait for a holding's processes, and name them in the journal."""

from __future__ import annotations

from typing import Any

from ...handles import Holding
from ...linux import holdings, listing
from ...ownership.model.actions import AwaitQuiet, ListProcesses
from ...ownership.model.facts import Outcome
from ...tasks import offload
from ..journal import Journal


async def await_quiet(asked: AwaitQuiet) -> Outcome:
    return Outcome(
        *await offload(holdings.wait_until, asked.holding, lambda it: not holdings.users(it, 1), asked.seconds)
    )


async def list_processes(asked: ListProcesses, journal: Journal) -> Outcome:
    def look() -> tuple[Holding, float, list[dict[str, Any]]]:
        holding = holdings.trace(asked.holding)
        return holding, holdings.cpu_seconds(holding), listing.describe(holdings.users(holding))

    holding, cpu_seconds, found = await offload(look)
    for first in range(0, len(found), listing.LISTED):
        part, line = found[first : first + listing.LISTED], asked.line
        journal.note(line.kind, line.attempt, **line.fields, count=len(part), total=len(found), processes=part)
    return Outcome(holding, cpu_seconds=cpu_seconds)
