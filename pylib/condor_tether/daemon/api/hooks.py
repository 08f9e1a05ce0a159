"""Answer the wrapper, the hooks and the PAM helper."""

from __future__ import annotations

import asyncio
from typing import Any

from ...errors import TetherError
from ...linux import processes, sockets, sshd
from ...linux.processes import Process
from ...linux.sockets import Connection
from ...ownership import events
from ...ownership.facts import Starter
from ...ownership.records import Run
from ...tasks import offload
from ..driver import Driver
from ..host import Host
from ..sensors.logins import LoginTracer
from ..sensors.runs import RunFinder
from ..sensors.sweep import login_of
from ..telemetry.job_ads import job_attributes
from .server import Handler, Request

EXIT_SECONDS = 25  # the starter gives the hook 30


class Hooks:
    def __init__(self, host: Host, driver: Driver, runs: RunFinder, logins: LoginTracer) -> None:
        self._host, self._driver, self._node, self._runs, self._logins = host, driver, driver.node, runs, logins
        self._turns: dict[int, asyncio.Lock] = {}
        self.handlers: dict[str, Handler] = {
            "start": self._start,
            "prepare": self._prepare,
            "update": self._update,
            "exit": self._exit,
            "login": self._login,
        }

    async def announce_login(self, helper: Process, user: str, ssh_connection: str) -> str:
        """Hold a login up until it is placed. Returns the cgroup for whose life the helper should keep the session."""
        root = next(processes.ancestors(helper), None)
        if not (root and sshd.is_privileged(root)):
            raise TetherError("only the system's sshd can announce a login")
        try:
            connection = Connection.parse(ssh_connection)
        except ValueError:
            raise TetherError("SSH_CONNECTION is missing or malformed") from None
        socket = sockets.server_end(connection)
        if not (socket and sockets.held_by(socket, root.pid.number)):
            return ""
        login, silent = login_of(root, user, connection), self._logins.failed_lately(connection.client)
        call = self._driver.call(lambda it: events.LoginOpened(it, login, silent), lambda: processes.alive(helper.pid))
        return str(await call)

    async def _start(self, request: Request) -> dict[str, Any]:
        wrapper, hint, chirp = request.caller.pid, request["hint"], request["chirp"][:200]
        if not (starter := await self._starter_of(request)) or wrapper not in starter.children:
            return self._chain("wrapper")
        run = await self._driver.call(lambda ticket: events.RunStarting(ticket, starter, wrapper, hint, chirp))
        return {**self._chain("wrapper"), "run": run}

    async def _prepare(self, request: Request) -> dict[str, Any]:
        # The hook is no process of the job, and is not in its cgroup.
        if not (found := await self._starter_of(request)):
            return self._chain("prepare")
        starter = Starter(found.pid, found.slot, found.token, [], found.uid)
        why = await self._driver.call(lambda ticket: events.RunStarting(ticket, starter))
        return {**self._chain("prepare"), **({"refuse": why} if why else {})}

    async def _update(self, request: Request) -> dict[str, Any]:
        run = self._run_of(request)
        attempt = self._node.attempts.get(run.attempt) if run and run.leads else None
        return {**self._chain(request.verb), **({"attributes": job_attributes(self._node, attempt)} if attempt else {})}

    async def _exit(self, request: Request) -> dict[str, Any]:
        run, policy = self._run_of(request), self._node.policy
        attempt = self._node.attempts.get(run.attempt) if run else None
        if attempt and attempt.ended and policy.enforcing and policy.covers(attempt.job):
            await self._driver.call(lambda ticket: events.AwaitingClean(ticket, attempt.job.key, 0, EXIT_SECONDS))
        return await self._update(request)

    async def _login(self, request: Request) -> dict[str, Any]:
        if request.uid != 0:
            raise TetherError("only the system's sshd can announce a login")
        return {"hold_session": await self.announce_login(request.caller, request["user"], request["connection"])}

    def _chain(self, role: str) -> dict[str, Any]:
        return {"chain": self._host.config.site_programs.get(role, "")}

    def _run_of(self, request: Request) -> Run | None:
        return self._node.latest.get(parent.pid) if (parent := _parent(request)) else None

    async def _starter_of(self, request: Request) -> Starter | None:
        """Only the starter's own children count, so that no process of a job can pose as its main one."""
        if not (parent := _parent(request)):
            return None
        # A look can be costly, so a flood of requests must slow down only its own user's.
        async with self._turns.setdefault(request.uid, asyncio.Lock()):
            return await offload(self._runs.describe, parent)


def _parent(request: Request) -> Process | None:
    return next(processes.ancestors(request.caller), None)
