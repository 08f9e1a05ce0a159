"""Answer sshd: the PAM module, and the client in `sshrc`."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from typing import Any

from ...client.channel import MARKER
from ...errors import TetherError
from ...linux import cgroups, holdings, processes, sockets, sshd
from ...linux.processes import Process
from ...linux.sockets import Connection
from ...ownership.model import events
from ...ownership.model.facts import Admission, NewLogin
from ...tasks import offload
from ..driver import Driver
from ..host import Host
from ..sensors.leads import LeadWatch
from ..sensors.logins import LoginTracer
from ..sensors.sweep import login_of
from .lines import plain
from .server import Handler, Request

_MARKER = re.compile(r"\w{1,64}(@[\w.-]{1,180})?", re.ASCII)


class LoginRequests:
    def __init__(self, host: Host, driver: Driver, logins: LoginTracer, leads: LeadWatch) -> None:
        self._host, self._driver, self._logins, self._leads = host, driver, logins, leads
        self.handlers: dict[str, Handler] = {"session": self._login, "sshrc": self._session}

    def missed(self) -> None:
        self._driver.feed(events.LoginMissed())

    async def _login(self, request: Request) -> dict[str, Any]:
        """Hold a login up until it is placed. PAM calls it a session."""
        root = request.caller
        if not (request.uid == 0 and sshd.is_privileged(root)):
            raise TetherError("only the system's sshd can announce a login")
        login = None
        try:
            if not (connection := _claimed(request, root) or await offload(sshd.connection_of, root)):
                return {}
            self._logins.prepare_for_a_move(connection.client)
            login = login_of(self._host, root, request["user"], connection)
        finally:
            if not login:
                self.missed()
        silent = self._logins.failed_lately(connection.client)
        admission: Admission = await self._driver.call(
            lambda ticket: events.LoginOpened(ticket, login, silent), request.is_waiting
        )
        if admission.refusal:
            return {"refuse": plain(f"condor-tether: login refused: {admission.refusal}.")}
        variables = {**admission.variables, MARKER: admission.marker} if admission.marker else admission.variables
        return {
            "set": [plain(f"{name}={value}") for name, value in variables.items()],
            "mount": [f"{target} {source}" for target, source in admission.folders.items()],
        }

    async def _session(self, request: Request) -> dict[str, Any]:
        """Hold one session up until it is placed."""
        process, root = sshd.session_above(request.caller)
        if not (process and request.uid and processes.real_uid(process.pid.number) == request.uid):
            return {}
        path = self._host.cgroup_path(process.pid.number)
        holder = holdings.first_to_hold({it.id: it.holding for it in self._driver.node.holders()}, process, path)
        if not holder and cgroups.slot_above(path):  # nothing is ever moved out of HTCondor's cgroups
            return {}
        carrier = await self._carrier(root, request.uid) if root else None
        scope = self._host.logind_scope(process.pid.number)
        session = NewLogin(process.pid, request.uid, carrier.connection if carrier else "", scope=scope)
        marker, ticket = (text if _MARKER.fullmatch(text) else "" for text in (request["marker"], request["ticket"]))
        source, named = session.connection.partition(" ")[0], (ticket or marker).partition("@")[2]
        named_silent = self._logins.is_silent_at(source, named) or self._leads.failed_lately(named)
        facts = session, carrier, holder, marker, ticket, self._logins.failed_lately(source), named_silent
        await self._driver.call(lambda it: events.SessionOpened(it, *facts), request.is_waiting)
        return {}

    async def _carrier(self, root: Process, uid: int) -> NewLogin | None:
        if known := self._driver.node.logins.get(root.pid):
            return replace(known.seen, user=uid)
        if not (connection := await offload(sshd.connection_of, root)):
            return None
        is_older = processes.started_at(root) < self._driver.node.started_at
        return replace(login_of(self._host, root, uid, connection), predates_us=is_older)


def _claimed(request: Request, root: Process) -> Connection | None:
    """SSH_CONNECTION, if that sshd holds it. A user's own file can set it on some PAM stacks."""
    with contextlib.suppress(ValueError):
        connection = Connection.parse(request["connection"])
        socket = sockets.server_end(connection)
        return connection if socket and sockets.held_by(socket, root.pid.number) else None
    return None
