"""Answer the commands. Users see their own jobs, and root sees all."""

from __future__ import annotations

import asyncio
import signal
from typing import Any

from .. import codec
from ..condor import starters
from ..errors import TetherError
from ..linux import processes, sshd
from ..linux.processes import Process
from ..ownership.records import Annex, Attempt, Run
from ..reports import journal
from ..tasks import offload
from . import listing
from .local import Handler, Request
from .logins import Logins
from .meter import Meter
from .node import Node
from .origins import Holder, Origins
from .runs import Runs
from .suspects import Suspect, Suspects

MOST_EVENTS = 20_000


class Commands:
    def __init__(
        self,
        node: Node,
        runs: Runs,
        origins: Origins,
        logins: Logins,
        suspects: Suspects,
        meter: Meter,
    ) -> None:
        self._node, self._ledger, self._runs, self._origins = node, node.ledger, runs, origins
        self._logins, self._suspects, self._meter = logins, suspects, meter
        self._turns: dict[int, asyncio.Lock] = {}
        reports = {"ps": self._ps, "why": self._why, "events": self._events, "end": self._end}
        self.handlers: dict[str, Handler] = {verb: self._one_at_a_time(report) for verb, report in reports.items()}

    def _one_at_a_time(self, report: Handler) -> Handler:
        async def handler(request: Request) -> dict[str, Any]:
            async with self._turns.setdefault(request.uid, asyncio.Lock()):
                return await report(request) if processes.alive(request.caller.pid) else {}

        return handler

    async def _ps(self, request: Request) -> dict[str, Any]:
        for run in self._runs.live():
            await self._runs.attempt_of(run)
        name = await self._name_of(request.uid)
        jobs: dict[str, dict[str, Any]] = {}
        for holder in self._origins.holders():
            attempt = self._ledger.attempts.get(holder.attempt)
            if (
                attempt
                and _may_see(request, name, holder, attempt)
                and (members := await offload(holder.holding.members))
            ):
                entry = jobs.setdefault(attempt.id, {**self._attempt(attempt), "places": []})
                described = await offload(listing.describe, members)
                for process, line in zip(members, described):
                    line["route"] = self._route(process, holder)
                entry["places"].append({**_place(holder), "processes": described})
        visible = [suspect for suspect in self._suspects.all.values() if request.uid in (0, suspect.account.uid)]
        suspects = [await self._suspect(suspect) for suspect in visible]
        return {
            "node": self._node.name,
            "jobs": list(jobs.values()),
            "suspects": [s for s in suspects if s["processes"]],
        }

    async def _why(self, request: Request) -> dict[str, Any]:
        process = _process(request)
        own = request.uid in (0, processes.real_uid(process.pid.number))
        holder = await offload(self._origins.holder_of, process, self._origins.holders())
        attempt = await self._runs.attempt_of(holder) if holder else None
        if not (own or (holder and attempt and _may_see(request, await self._name_of(request.uid), holder, attempt))):
            raise TetherError(f"process {process.pid.number} is another user's. Only root can ask about it.")
        starter = await offload(starters.starter_above, process, self._node.master)
        reply: dict[str, Any] = {
            **(await offload(listing.describe, [process]))[0],
            "verdict": "nobody",
            "job": None,
            "route": [],
        }
        roots = [p.pid for p in (process, *processes.ancestors(process)) if p.pid in self._logins.decisions]
        decision = self._logins.decisions[roots[0]] if roots else None
        if holder and attempt:
            reply.update(_place(holder), verdict="job", job=self._attempt(attempt), route=self._route(process, holder))
            evidence = f"it is in the job's {reply['place']}"
            reply["evidence"] = f"{evidence}, by a login: {decision.evidence}" if decision else evidence
        elif suspect := await offload(self._suspects.holding, process):
            reply.update(verdict="suspect", job=self._attempt(suspect.attempt), evidence=suspect.evidence)
        elif decision:
            reply["evidence"] = f"it belongs to a login that was left alone: {decision.evidence}"
        elif holder or starter:
            reply["evidence"] = "it is under a starter, but not in a run that the startd has named"
        else:
            reply["evidence"] = "it is in no job's slot or annex, and no sweep has found a sign of a job on it"
        return reply

    async def _events(self, request: Request) -> dict[str, Any]:
        """The journal's lines on one job."""
        await self._node.journal.flushed()
        name, job = await self._name_of(request.uid), request["job"]

        def read() -> list[journal.Event]:
            events = journal.read(self._node.settings.journal, codec.dumps({"job": job})[1:-1])
            return [e for e in events if e.get("job") == job and (request.uid == 0 or e.get("owner") == name)]

        try:
            return {"node": self._node.name, "events": (await offload(read))[-MOST_EVENTS:]}
        except OSError as error:
            raise TetherError(f"cannot read the journal: {error}") from None

    async def _end(self, request: Request) -> dict[str, Any]:
        """Shows the suspect. Ends it when `confirm` repeats the token, which names that very login."""
        process = _process(request)
        suspect = await offload(self._suspects.holding, process)
        if not suspect or request.uid != 0:
            raise TetherError(f"process {process.pid.number} is not a suspect. `condor-tether ps` lists them.")
        shown = {**await self._suspect(suspect), "token": f"{suspect.root.number}-{suspect.root.start}", "ended": False}
        if request["confirm"] == shown["token"]:
            await self._end_suspect(suspect)
            self._node.journal.note(
                "suspect-ended",
                suspect.attempt,
                count=len(shown["processes"]),
                processes=shown["processes"][: listing.LISTED],
            )
            shown["ended"] = True
        return shown

    async def _end_suspect(self, suspect: Suspect) -> None:
        await offload(suspect.holding.send_to_all, (signal.SIGTERM, signal.SIGCONT), sshd.is_its_own_number)
        for _ in range(10 * self._node.settings.kill_grace):
            if not await offload(suspect.holding.populated):
                break
            await asyncio.sleep(0.1)
        await offload(suspect.holding.kill)
        self._suspects.all.pop(suspect.root, None)

    async def _name_of(self, uid: int) -> str | None:
        account = await self._logins.account(uid) if uid else None
        return account.name if account else None

    def _attempt(self, attempt: Attempt) -> dict[str, Any]:
        job, leads = attempt.job, self._ledger.leads(attempt)
        state = "ended" if attempt.ended else "suspended" if attempt.suspended else "stalled" if attempt.stalled else ""
        return {
            "job": job.id,
            "schedd": job.schedd,
            "owner": job.owner,
            "attempt": attempt.id,
            "lead": attempt.lead,
            "state": state or "running",
            "enforced": self._node.enforcing(job),
            "total": codec.encode(self._meter.total(attempt)) if leads else None,
        }

    def _route(self, process: Process, holder: Holder) -> list[str]:
        """A process that has left its login behind gets the route by which the annex was first reached."""
        if isinstance(holder, Run):
            return [self._node.name]
        line = {p.pid for p in (process, *processes.ancestors(process))} if len(holder.logins) > 1 else set()
        return next((login.route for login in holder.logins if login.root in line), holder.route)

    async def _suspect(self, suspect: Suspect) -> dict[str, Any]:
        return {
            "user": suspect.account.name,
            "connection": suspect.connection,
            "job": suspect.attempt.job.id,
            "evidence": suspect.evidence,
            "processes": await offload(lambda: listing.describe(suspect.holding.members())),
        }


def _may_see(request: Request, name: str | None, holder: Holder, attempt: Attempt) -> bool:
    return request.uid in (0, holder.uid) or name == attempt.job.owner


def _place(holder: Holder) -> dict[str, Any]:
    return {
        "place": "annex" if isinstance(holder, Annex) else "slot",
        "slot": holder.slot_name if isinstance(holder, Run) else None,
        "cgroup": holder.holding.cgroup.path if holder.holding.cgroup else None,
    }


def _process(request: Request) -> Process:
    number = request["pid"]
    process = processes.look(int(number)) if number.isascii() and number.isdigit() else None
    if not process:
        raise TetherError(f"there is no process {number} on this node.")
    return process
