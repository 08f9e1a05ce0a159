"""Answer sshd: the PAM module, the client behind the pam_exec line, and the one in `sshrc`."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from typing import Any

from ...client.channel import MARKER
from ...condor import starter_config
from ...errors import TetherError
from ...linux import cgroups, doors, processes, sockets, sshd
from ...linux.processes import Process
from ...linux.sockets import Connection
from ...ownership import events
from ...ownership.facts import Admission, NewLogin
from ...tasks import offload
from ..driver import Driver
from ..host import Host
from ..sensors.logins import LoginTracer
from ..sensors.sweep import login_of
from .lines import plain
from .server import Handler, Request

_MARKER = re.compile(r"\w{1,64}(@[\w.-]{1,180})?", re.ASCII)


class LoginRequests:
    def __init__(self, host: Host, driver: Driver, tracer: LoginTracer) -> None:
        self._host, self._driver, self._tracer = host, driver, tracer
        self.handlers: dict[str, Handler] = {"session": self._session, "login": self._login, "sshrc": self._sshrc}

    async def _session(self, request: Request) -> dict[str, Any]:
        admission = await self._announce(request, request.caller, can_refuse=True)
        if admission.refusal:
            return {"refuse": plain(f"condor-tether: login refused: {admission.refusal}.")}
        variables = starter_config.variables(self._host.config.starter, admission.cpus, admission.gpus)
        variables.update({MARKER: admission.marker} if admission.marker else {})
        return {
            "set": [plain(f"{name}={value}") for name, value in variables.items()],
            "mount": [f"{target} {source}" for target, source in admission.folders.items()],
        }

    async def _login(self, request: Request) -> dict[str, Any]:
        await self._announce(request, next(processes.ancestors(request.caller), None), can_refuse=False)
        return {}

    async def _sshrc(self, request: Request) -> dict[str, Any]:
        decided = not (request.uid and _MARKER.fullmatch(request["marker"]))
        try:
            decided = decided or await self._place_session(request)
        finally:
            if not decided:
                self._driver.feed(events.SessionMissed(request.uid))
        return {}

    async def _place_session(self, request: Request) -> bool:
        """Hold one session up until it is placed. Its process is the child of the sshd that runs as the user."""
        line = list(processes.ancestors(request.caller))
        found = [(below, root) for below, above in zip(line, line[1:]) if (root := sshd.login_above(above))]
        # Listed again, since the connection's sshd may have exited just now.
        if not found and len(orphans := [p for p in processes.ancestors(request.caller) if p.name in sshd.NAMES]) == 1:
            await self._place_cut_off(orphans[0], request)
        # Once the session runs its command, it has that one's name.
        if not (found and found[0][0].name in sshd.NAMES):
            return False
        process, root = found[0]
        known = self._driver.node.logins.get(root.pid)
        connection = known.seen.connection if known else await offload(sshd.connection_of, root)
        if not connection:
            await self._place_cut_off(process, request)
        elif processes.real_uid(process.pid.number) == request.uid:
            session = NewLogin(process.pid, request.uid, str(connection))
            is_older = doors.started_at(root) < self._driver.node.started_at
            carrier = replace(login_of(self._host, root, request.uid, connection), predates_us=is_older)
            times = doors.started_at(process), doors.started_at(root)
            facts = request.uid, request["marker"], *times, process.terminal, self._is_held(root)
            await self._driver.call(lambda it: events.SessionOpened(it, session, carrier, *facts), request.is_waiting)
            return True
        return False

    async def _place_cut_off(self, process: Process, request: Request) -> None:
        """Only the caller can say which connection it had. With a lie, she gives her own process to her own job."""
        if processes.real_uid(process.pid.number) == request.uid and not self._is_held(process):
            session = NewLogin(process.pid, request.uid, "")
            with contextlib.suppress(ValueError):
                session = replace(session, connection=str(Connection.parse(request["connection"])))
            facts = session, request.uid, request["marker"], doors.started_at(process)
            await self._driver.call(lambda ticket: events.SessionCutOff(ticket, *facts), request.is_waiting)

    def _is_held(self, process: Process) -> bool:
        return cgroups.within(self._host.cgroup_path(process.pid.number), self._host.jobs_cgroup())

    async def _announce(self, request: Request, root: Process | None, can_refuse: bool) -> Admission:
        """Hold a login up until it is placed."""
        if not (request.uid == 0 and root and sshd.is_privileged(root)):
            raise TetherError("only the system's sshd can announce a login")
        if not (connection := _claimed(request, root) or await offload(sshd.connection_of, root)):
            return Admission()
        login, silent = (
            login_of(self._host, root, request["user"], connection),
            self._tracer.failed_lately(connection.client),
        )
        admission: Admission = await self._driver.call(
            lambda ticket: events.LoginOpened(ticket, login, silent, can_refuse), request.is_waiting
        )
        return admission


def _claimed(request: Request, root: Process) -> Connection | None:
    """SSH_CONNECTION, if that sshd holds it. A user's own file can set it on some PAM stacks."""
    with contextlib.suppress(ValueError):
        connection = Connection.parse(request["connection"])
        socket = sockets.server_end(connection)
        return connection if socket and sockets.held_by(socket, root.pid.number) else None
    return None
