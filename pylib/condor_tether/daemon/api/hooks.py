"""Answer the wrapper and the hooks."""

from __future__ import annotations

import asyncio
import os
from typing import Any

from ...condor import chirp, holds
from ...linux import peeking, processes
from ...linux.processes import Process
from ...ownership.model import events
from ...ownership.model.facts import Starter
from ...ownership.model.records import Run
from ...tasks import offload
from ...text import printable
from ..driver import Driver
from ..host import Host
from ..sensors.runs import RunFinder
from ..telemetry.job_ads import JobAds
from .server import Handler, Request

EXIT_SECONDS = 25  # the starter gives the hook 30
LONGEST_COMMAND = 2000


class Hooks:
    def __init__(self, host: Host, driver: Driver, runs: RunFinder, job_ads: JobAds) -> None:
        self._host, self._driver, self._node, self._runs = host, driver, driver.node, runs
        self._job_ads = job_ads
        self._turns: dict[int, asyncio.Lock] = {}
        self._holds: dict[int, asyncio.Lock] = {}
        self.handlers: dict[str, Handler] = {
            "start": self._start,
            "failed": self._failed,
            "prepare": self._prepare,
            "update": self._update,
            "exit": self._exit,
        }

    async def _start(self, request: Request) -> dict[str, Any]:
        wrapper, hint, port = request.caller.pid, request["hint"], request["chirp"][:200]
        if not (starter := await self._starter_of(request)) or wrapper not in starter.children:
            return self._chain("wrapper")
        run = await self._driver.call(lambda ticket: events.RunStarting(ticket, starter, wrapper, hint, port))
        return {**self._chain("wrapper"), "run": run}

    async def _failed(self, request: Request) -> dict[str, Any]:
        wrapper, errno = request.caller.pid, int(request["errno"]) if request["errno"].isdecimal() else 0
        # Our wrapper also stands in front of the jobs that we do not cover.
        if not (0 < errno < 256 and (starter := await self._starter_of(request, covered=False))):
            return {"told": "no"}
        line = (await offload(lambda: peeking.peek("cmdline", [wrapper.number], most=LONGEST_COMMAND))).get(
            wrapper.number
        )
        command = os.fsdecode((line or b"").removesuffix(b"\0")).split("\0")[1:] or [""]
        command = [*self._chain("wrapper").values(), *command] if request["culprit"] == "site" else command
        reason = printable(holds.reason(command, errno, request["script"]))
        # Each costs a process of root's, so a user gets one at a time.
        async with self._holds.setdefault(request.uid, asyncio.Lock()):
            told = await self._driver.call(
                lambda ticket: events.StartFailed(ticket, starter, wrapper, reason, errno), request.is_waiting
            )
        return {"told": "yes" if told else "no"}

    async def _prepare(self, request: Request) -> dict[str, Any]:
        # The hook is no process of the job, and is not in its cgroup.
        if not (found := await self._starter_of(request)):
            return self._chain("prepare")
        starter = Starter(found.pid, found.slot, found.token, [], found.uid)
        why = await self._driver.call(lambda ticket: events.RunStarting(ticket, starter))
        # The hook checks the site's other programs, as the job's user.
        return {**self._chain("prepare"), **self._host.config.site_programs, **({"refuse": why} if why else {})}

    async def _update(self, request: Request) -> dict[str, Any]:
        run = self._run_of(request)
        figures = self._job_ads.own_attributes(run) if run and run.attempt in self._node.attempts else {}
        return {**self._chain(request.verb), "chirp": chirp.requests(figures)}

    async def _exit(self, request: Request) -> dict[str, Any]:
        run, policy = self._run_of(request), self._node.policy
        attempt = self._node.attempts.get(run.attempt) if run else None
        if attempt and attempt.ended and policy.enforcing and policy.covers(attempt.job):
            await self._driver.call(lambda ticket: events.AwaitingClean(ticket, attempt.job.key, 0, EXIT_SECONDS))
        if attempt:
            await self._job_ads.hand_over(attempt)
        return await self._update(request)

    def _chain(self, role: str) -> dict[str, Any]:
        """Nothing while the config is unread, which leaves the caller to the site's file."""
        programs = self._host.config.site_programs
        return {"chain": programs[role]} if programs else {}

    def _run_of(self, request: Request) -> Run | None:
        return self._node.latest.get(parent.pid) if (parent := _parent(request)) else None

    async def _starter_of(self, request: Request, covered: bool = True) -> Starter | None:
        """Only the starter's own children count, so that no process of a job can pose as its main one."""
        if not (parent := _parent(request)):
            return None
        # A look can be costly, so a flood of requests must slow down only its own user's.
        async with self._turns.setdefault(request.uid, asyncio.Lock()):
            return await offload(self._runs.describe, parent, None, _of_the_job(request), covered)


def _of_the_job(request: Request) -> set[int]:
    """The wrapper, and what its starter says it was running before."""
    return {request.caller.pid.number, *(int(word) for word in request["job_pids"].split() if word.isdecimal())}


def _parent(request: Request) -> Process | None:
    return next(processes.ancestors(request.caller), None)
