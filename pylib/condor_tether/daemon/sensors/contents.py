"""What is in a holding or a login just now: to wait for it, to name it in the journal, or to judge its sessions."""

from __future__ import annotations

import time
from typing import Any

from ...handles import Holding, Pid
from ...linux import holdings, listing, processes, sockets, sshd
from ...ownership.model.actions import AwaitQuiet, FindConnected, FindLoose, ListProcesses
from ...ownership.model.facts import Outcome, Unknown
from ...tasks import offload
from ..journal import Journal

ARRIVES_WITHIN = 5


def await_quiet(asked: AwaitQuiet) -> Outcome:
    return Outcome(*holdings.wait_until(asked.holding, lambda it: not holdings.users(it, 1), asked.seconds))


async def list_processes(asked: ListProcesses, journal: Journal) -> Outcome:
    def look() -> tuple[Holding, float, list[dict[str, Any]]]:
        holding = holdings.trace(asked.holding)
        return holding, holdings.cpu_seconds(holding), listing.describe(holdings.users(holding))

    holding, cpu_seconds, found = await offload(look)
    for first in range(0, len(found), listing.LISTED):
        part, line = found[first : first + listing.LISTED], asked.line
        journal.note(line.kind, line.attempt, **line.fields, count=len(part), total=len(found), processes=part)
    return Outcome(holding, cpu_seconds=cpu_seconds)


def find_connected(asked: FindConnected) -> list[Pid] | Unknown:
    give_up = time.monotonic() + ARRIVES_WITHIN
    while (socket := sockets.server_end(sockets.Connection.parse(asked.connection))) and socket.read < asked.sent:
        if time.monotonic() > give_up:
            return Unknown("what its source has sent does not arrive")
        time.sleep(0.002)
    return sshd.still_connected(asked.sessions) if socket else []


def find_loose(asked: FindLoose) -> dict[Pid, float]:
    table = processes.everyone()
    if not (own := [it for it in holdings.members(holdings.trace(asked.login, table)) if not sshd.is_its_own(it)]):
        return {}
    held = {number for holding in asked.all_held for number in holdings.numbers(holdings.trace(holding, table))}
    return {process.pid: processes.started_at(process) for process in own if process.pid.number not in held}
