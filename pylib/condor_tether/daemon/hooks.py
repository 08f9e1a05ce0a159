"""Answer the wrapper, the hooks and the PAM helper."""

from __future__ import annotations

import asyncio
from typing import Any

from ..condor import starters
from ..errors import TetherError
from ..linux import processes
from ..linux.processes import Process
from ..ownership.records import Run
from ..tasks import offload, spawn
from .fence import Fence
from .local import Handler, Request
from .logins import Logins
from .node import Node
from .publishing import Publishing
from .runs import Runs
from .status import Status

IDENTIFY_SECONDS = 5
EXIT_SECONDS = 25  # the starter gives the hook 30


class Hooks:
    def __init__(
        self, node: Node, runs: Runs, logins: Logins, fence: Fence, publishing: Publishing, status: Status
    ) -> None:
        self._node, self._runs, self._logins = node, runs, logins
        self._fence, self._publishing, self._status = fence, publishing, status
        self.handlers: dict[str, Handler] = {
            "start": self._start,
            "prepare": self._prepare,
            "update": self._update,
            "exit": self._exit,
            "login": self._login,
        }

    async def _start(self, request: Request) -> dict[str, Any]:
        reply = self._chain("wrapper")
        if starter := await self._starter_of(request):
            run = await self._runs.start(request.caller, starter, request.uid, request["chirp"][:200])
            if run.mains == [request.caller.pid]:
                run.parallel = request["hint"] == "parallel"
                if request["hint"]:
                    await asyncio.wait([spawn(self._runs.attempt_of(run))], timeout=IDENTIFY_SECONDS)
                await self._fence.before(run)
            reply["run"] = run.id
        return reply

    async def _prepare(self, request: Request) -> dict[str, Any]:
        reply = self._chain("prepare")
        if starter := await self._starter_of(request):
            run = await self._runs.discover(starter)
            await self._fence.before(run)
            if self._status.withheld() and (attempt := await self._runs.attempt_of(run)):
                reason = self._status.withheld().get(run.slot_id)
                if reason and self._node.enforcing(attempt.job):
                    reply["refuse"] = f"{run.slot_name} cannot be made clean: {reason}"
                    self._node.journal.note("refused", attempt, slot=run.slot_name, evidence=reason)
        return reply

    async def _update(self, request: Request) -> dict[str, Any]:
        return {**self._chain(request.verb), **self._figures(await self._run_of(request))}

    async def _exit(self, request: Request) -> dict[str, Any]:
        run = await self._run_of(request)
        attempt = self._node.ledger.attempts.get(run.attempt) if run else None
        if attempt and attempt.ended and self._node.enforcing(attempt.job):
            await self._fence.everywhere([attempt], EXIT_SECONDS)
        return {**self._chain(request.verb), **self._figures(run)}

    async def _login(self, request: Request) -> dict[str, Any]:
        if request.uid != 0:
            raise TetherError("only the system's sshd can announce a login")
        return {"hold_session": await self._logins.announced(request.caller, request["user"], request["connection"])}

    def _chain(self, role: str) -> dict[str, Any]:
        return {"chain": self._node.config.site_programs.get(role, "")}

    def _figures(self, run: Run | None) -> dict[str, Any]:
        attempt = self._node.ledger.attempts.get(run.attempt) if run and run.leads else None
        return {"attributes": self._publishing.job_attributes(attempt)} if attempt else {}

    async def _run_of(self, request: Request) -> Run | None:
        starter = await self._starter_of(request)
        return self._runs.of_starter(starter.pid) if starter else None

    async def _starter_of(self, request: Request) -> Process | None:
        """Only the starter's own children count, so that no process of a job can pose as its main one."""
        parent = next(processes.ancestors(request.caller), None)
        if not parent or self._runs.of_starter(parent.pid):
            return parent
        is_starter = await offload(starters.is_starter, parent, self._node.master)
        return parent if is_starter else None
