"""The target's side of a session: whether it still has its client, and which job a marker names."""

from __future__ import annotations

import time

from ...handles import Pid
from ...linux import holdings, processes, sockets, sshd
from ...linux.sockets import Connection
from ...ownership.model.actions import AskMarker, FindConnected, FindLoose
from ...ownership.model.events import WhoseMarker
from ...ownership.model.facts import Finding, Unknown
from ...peers.messages import Found, WhichJob
from ...tasks import Patience, offload
from ..driver import Driver
from .leads import LeadWatch
from .logins import PATIENCE, checked

ARRIVES_WITHIN = 5


class SessionTracer:
    def __init__(self, driver: Driver, leads: LeadWatch) -> None:
        self._driver, self._leads = driver, leads
        self._restarts = Patience(PATIENCE, lambda error: isinstance(error, OSError))

    def failed_lately(self, marker: str) -> bool:
        return self._restarts.has_run_out(_node_of(marker))

    async def ask_marker(self, asked: AskMarker) -> Finding | Unknown:
        finding: Finding
        if (node := _node_of(asked.marker)) == self._driver.node.name:
            finding = await self._driver.call(lambda ticket: WhoseMarker(ticket, asked.marker))
        else:
            finding = await self._restarts.wait_out(node, lambda: self._ask_worker(node, asked.marker))
        return finding if finding.certain else Unknown(finding.evidence)

    async def _ask_worker(self, node: str, marker: str) -> Finding:
        link = await self._leads.link_to(node)
        answer = await link.request(lambda number: WhichJob(number, marker))
        if not isinstance(answer, Found):
            return Finding(f"{node} did not understand the question", certain=False)
        return checked(answer.finding, node, link.wire.address)


async def find_connected(asked: FindConnected) -> list[Pid] | Unknown:
    def look() -> list[Pid] | Unknown:
        give_up = time.monotonic() + ARRIVES_WITHIN
        while (socket := sockets.server_end(Connection.parse(asked.connection))) and socket.read < asked.sent:
            if time.monotonic() > give_up:
                return Unknown("what its source has sent does not arrive")
            time.sleep(0.002)
        return sshd.still_connected(asked.sessions) if socket else []

    return await offload(look)


async def find_loose(asked: FindLoose) -> dict[Pid, float]:
    def look() -> dict[Pid, float]:
        table = processes.everyone()
        if not (own := holdings.users(holdings.trace(asked.login, table))):
            return {}
        held = {number for holding in asked.all_held for number in holdings.numbers(holdings.trace(holding, table))}
        return {process.pid: processes.started_at(process) for process in own if process.pid.number not in held}

    return await offload(look)


def _node_of(marker: str) -> str:
    return marker.partition("@")[2]
