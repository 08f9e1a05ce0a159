"""Answer the commands. Users see their own jobs, and root sees all."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from dataclasses import replace
from typing import Any

from ... import codec
from ...client.channel import switched_off
from ...condor import config
from ...errors import TetherError
from ...handles import Account, Holding
from ...linux import devices, holdings, listing, processes
from ...linux.processes import Process
from ...ownership.ending import suspects
from ...ownership.model import events
from ...ownership.model.actions import FindHeld, Judge, LookUpAccount
from ...ownership.model.node import Node
from ...ownership.model.policy import Policy, Proof
from ...ownership.model.records import NAMELESS, Annex, AnnexState, Attempt, Holder, Run, Suspect
from ...peers.messages import Ping
from ...reports import endings, journal, survey
from ...tasks import offload
from ..driver import Driver
from ..host import Host, policy_of
from ..journal import Journal
from ..sensors.leads import LeadWatch
from ..sensors.logins import LoginTracer
from ..sensors.schedds import Schedds
from ..sensors.unowned import Unowned
from ..telemetry.exports import unfinished
from ..telemetry.process_list import job_ids, state_of
from ..telemetry.status import Status
from .server import Handler, Request


class Commands:
    def __init__(
        self,
        host: Host,
        driver: Driver,
        journal: Journal,
        status: Status,
        logins: LoginTracer,
        leads: LeadWatch,
        schedds: Schedds,
    ) -> None:
        self._host, self._driver, self._node, self._journal = host, driver, driver.node, journal
        self._status, self._logins, self._leads, self._schedds = status, logins, leads, schedds
        self._turns: dict[int, asyncio.Lock] = {}
        self._unowned = Unowned(host)
        reports = {
            "ps": self._ps,
            "unowned": self._list_unowned,
            "why": self._why,
            "journal": self._page,
            "end": self._end,
            "end-job": self._end_job,
            "ended": self._ended,
        }
        self.handlers: dict[str, Handler] = {
            **{verb: self._one_at_a_time(report) for verb, report in reports.items()},
            "slot-ads": lambda request: status.slot_ads(request["version"]),
            "catch-up": self._catch_up,
            "status": self._summary,
            "ping": self._ping,
            "preview": self._preview,
            "switched": self._switched,
        }

    def _one_at_a_time(self, report: Handler) -> Handler:
        async def handler(request: Request) -> dict[str, Any]:
            async with self._turns.setdefault(request.uid, asyncio.Lock()):
                return await report(request) if processes.alive(request.caller.pid) else {}

        return handler

    async def _summary(self, request: Request) -> dict[str, Any]:
        return self._status.summary(for_root=request.uid == 0)

    async def _switched(self, request: Request) -> dict[str, Any]:
        if request.uid == 0:
            self._journal.note("switched", off=switched_off())
            self._driver.reconsider()
        return {}

    async def _ping(self, request: Request) -> dict[str, Any]:
        if request.uid != 0:
            raise TetherError("only root can test a peer.")
        try:
            await (link := await self._leads.link_to(request["host"], any_name=True)).request(Ping)
        except OSError as error:
            return {"reachable": False, "detail": str(error)}
        return {"reachable": True, "detail": f"{link.wire.peer.node} answers at {link.wire.address}"}

    async def _preview(self, request: Request) -> dict[str, Any]:
        """What `on` would end at once, or a switch to enforce mode with the knobs as the files have them now."""
        if request.uid != 0:
            raise TetherError("only root can ask what a switch would end.")
        left = [annex for annex in self._node.annexes.values() if annex.state is AnnexState.LEFT]
        policy = replace(self._node.policy, off=False)
        if left and request["switch"] == "enforce":
            policy = policy_of(await offload(config.load_apart), switched_off())
            policy = replace(policy, settings=replace(policy.settings, mode="enforce"))
        jobs = [self._node.attempts[annex.attempt].job for annex in left]
        doomed = await asyncio.gather(*(self._would_end(annex, policy) for annex in left))
        totals: Counter[tuple[str, str]] = Counter()
        for job, number in zip(jobs, doomed):
            totals[job.id, job.owner] += number
        return {"jobs": [{"job": job, "owner": owner, "count": n} for (job, owner), n in totals.items() if n]}

    async def _would_end(self, annex: Annex, policy: Policy) -> int:
        if not (attempt := self._node.attempts.get(annex.attempt)):
            return 0
        job, account, expression = attempt.job, Account("", annex.uid), policy.settings.enforce_if
        if policy.enforcing and policy.verdict(job) is None and job.id != NAMELESS:
            job = replace(job, verdicts={expression: await self._schedds.judge(Judge(expression, job))})
        if policy.exemption(account):
            account = await self._logins.look_up(LookUpAccount(annex.uid, policy.settings.exempt_groups))
        holding = Holding() if policy.objection(Proof(account, job)) else annex.holding
        return len(await offload(lambda: holdings.users(holdings.trace(holding))))

    async def _ps(self, request: Request) -> dict[str, Any]:
        await self._driver.call(events.AwaitingNames)
        name = await self._name_of(request.uid)
        jobs: dict[str, dict[str, Any]] = {}
        for holder in self._node.holders():
            attempt = self._node.attempts.get(holder.attempt)
            if attempt and _may_see(request, name, holder, attempt) and (members := await _members(holder.holding)):
                entry = jobs.setdefault(attempt.id, {**self._attempt(attempt), "places": []})
                described = await offload(listing.describe, members)
                for process, line in zip(members, described):
                    line["route"] = self._route(process, holder)
                entry["places"].append({**self._place(holder), "processes": described})
        visible = [suspect for suspect in self._node.suspects.values() if request.uid in (0, suspect.account.uid)]
        suspects = [
            shown for suspect in visible if (shown := await _describe_suspect(self._node, suspect))["processes"]
        ]
        return {"node": self._host.name, "jobs": list(jobs.values()), "suspects": suspects}

    async def _list_unowned(self, request: Request) -> dict[str, Any]:
        found = await offload(self._unowned.describe, self._holdings(), request.uid)
        names = {uid: await self._name_of(uid) for uid in {uid for _, uid, _ in found}}
        evidence = {
            process.pid: suspect.evidence
            for suspect in list(self._node.suspects.values())
            for process in await _members(suspect.holding)
        }
        listed = [
            {**line, "user": names[uid] or f"uid {uid}", "suspect": evidence.get(process.pid)}
            for process, uid, line in found
        ]
        return {"node": self._host.name, "unowned": listed}

    def _holdings(self) -> dict[str, Holding]:
        return {holder.id: holder.holding for holder in self._node.holders()}

    async def _why(self, request: Request) -> dict[str, Any]:
        await self._driver.call(events.AwaitingNames)
        node, process = self._node, _process(request)
        own = request.uid in (0, processes.real_uid(process.pid.number))
        line = [above.pid for above in (process, *processes.ancestors(process))]
        under = next((node.latest[pid] for pid in line[1:] if pid in node.latest), None)
        holder = node.holder(await self._first_to_hold(node.holders(), process))
        holder = holder or (under if under and not under.ended else None)
        attempt = node.attempts.get(holder.attempt) if holder else None
        if not (own or (holder and attempt and _may_see(request, await self._name_of(request.uid), holder, attempt))):
            raise TetherError(f"process {process.pid.number} is another user's. Only root can ask about it.")
        reply = (await offload(listing.describe, [process]))[0]
        reply.update(verdict="nobody", job=None, route=[])
        login = next((node.logins[pid] for pid in line if pid in node.logins), None)
        if holder and attempt:
            reply.update(
                self._place(holder), verdict="job", job=self._attempt(attempt), route=self._route(process, holder)
            )
            evidence = f"it is in the job's {reply['place']}"
            reply["evidence"] = f"{evidence}, by a login: {login.evidence}" if login else evidence
        elif suspect := node.suspects.get(await self._first_to_hold([*node.suspects.values()], process)):
            jobs = list(map(self._attempt, node.attempts_suspected(suspect)))
            reply.update(verdict="suspect", job=next(iter(jobs), None), jobs=jobs, evidence=suspect.evidence)
        elif login:
            reply["evidence"] = f"it belongs to a login that was left alone: {login.evidence}"
        elif holder or under:
            reply["evidence"] = "it is under a starter, but not in a live run that the startd has named"
        else:
            reply["evidence"] = "it is in no job's slot or annex, and no sweep has found proof that it is a job's"
        return reply

    async def _page(self, request: Request) -> dict[str, Any]:
        """A page of the journal's lines on one job, or on all of a cluster. They are left for the caller to parse."""
        own = journal.user_of(journal.line_of({"owner": await self._name_of(request.uid) or "?"}))
        job, path = request["job"], self._host.settings.journal
        about = codec.dumps({"job": job})[1:-2].encode() + (b'"' if "." in job else b".")

        def is_wanted(line: bytes) -> bool:
            return about in line and (request.uid == 0 or journal.user_of(line) == own)

        lines, rest = await offload(journal.page, path, is_wanted, request["start"])
        since = await offload(journal.whole_since, path)
        return {"node": self._host.name, "lines": lines.decode("ascii", "replace"), "next": rest, "whole_since": since}

    async def _catch_up(self, request: Request) -> dict[str, Any]:
        """Waits a while for the journal to have all on the attempts that have ended."""
        ended = {
            attempt
            for attempt in self._node.attempts.values()
            if attempt.ended and request["owner"] in ("", attempt.job.owner)
            if request["cluster"] in ("", attempt.job.id.partition(".")[0])
        }
        give_up = time.monotonic() + survey.PATIENCE
        while (behind := not ended.isdisjoint(unfinished(self._node))) and time.monotonic() < give_up:
            await asyncio.sleep(0.2)
        await self._journal.flushed()
        return {"gap": survey.BEHIND if behind else self._journal.problem}

    async def _ended(self, request: Request) -> dict[str, Any]:
        await self._journal.flushed()
        owner = (await self._name_of(request.uid) or "") if request.uid else None
        return {"process": await offload(endings.of_process, self._host.settings.journal, request["pid"], owner)}

    async def _end(self, request: Request) -> dict[str, Any]:
        """Shows the suspect, or else the process with all below it. Ends that when `confirm` repeats the token."""
        if request.uid != 0:
            raise TetherError("only root can end a process.")
        process = _process(request)
        known = self._node.suspects.get(await self._first_to_hold([*self._node.suspects.values()], process))
        suspect = known or await self._as_unowned(process)
        shown = {
            **await _describe_suspect(self._node, suspect),
            "token": suspect.id,
            "ended": request["confirm"] == suspect.id,
        }
        line = {"count": len(shown["processes"]), "processes": shown["processes"][: listing.LISTED]}
        order = suspect.id, line, None if known else suspect
        if shown["ended"] and (why := await self._driver.call(lambda ticket: events.EndSuspect(ticket, *order))):
            raise TetherError(f"process {process.pid.number} was not ended: {why}.")
        return {**shown, "unowned": not known}

    async def _as_unowned(self, process: Process) -> Suspect:
        number, holding = process.pid.number, Holding().following([process.pid])
        lookup = LookUpAccount(processes.real_uid(number) or 0, self._host.settings.exempt_groups)
        account = Account("", int(lookup.user))
        with contextlib.suppress(OSError):  # the account may have been deleted since
            account = await self._logins.look_up(lookup)
        if isinstance(why := self._host.policy().exemption(account), str) and why:
            raise TetherError(f"process {number} is never ended: {why}.")
        if await offload(self._unowned.find_held, FindHeld(holding, self._holdings())):
            raise TetherError(f"process {number}, or one below it, is a job's or HTCondor's. `condor_rm` ends a job.")
        return Suspect(suspects.id_of(process.pid), account, "", [], "it is no job's", holding)

    async def _end_job(self, request: Request) -> dict[str, Any]:
        """Shows the job's annexes. Ends those of the attempts that `confirm` names."""
        if request.uid != 0:
            raise TetherError("only root can end a job's processes.")
        node, shown = self._node, []
        for annex in [it for it in node.annexes.values() if node.attempts[it.attempt].job.id == request["job"]]:
            attempt = self._attempt(node.attempts[annex.attempt])
            if members := await _members(annex.holding):
                shown.append({**attempt, "processes": await offload(listing.describe, members)})
        confirmed = request["confirm"].split()
        if confirmed and (why := await self._driver.call(lambda ticket: events.EndJob(ticket, confirmed))):
            raise TetherError(f"job {request['job']} was not ended here: {why}.")
        return {"jobs": shown}

    async def _first_to_hold(self, holders: list[Holder] | list[Suspect], process: Process) -> str:
        held = {holder.id: holder.holding for holder in holders}
        return await offload(holdings.first_to_hold, held, process, self._host.cgroup_path(process.pid.number))

    async def _name_of(self, uid: int) -> str | None:
        with contextlib.suppress(OSError):
            return (await self._logins.look_up(LookUpAccount(uid, ()))).name if uid else None
        return None

    def _attempt(self, attempt: Attempt) -> dict[str, Any]:
        job, policy = attempt.job, self._host.policy()
        return {
            "job": job.id,
            "schedd": job.schedd,
            "owner": job.owner,
            "attempt": attempt.id,
            "lead": attempt.lead,
            "state": state_of(attempt),
            "enforced": policy.enforcing and policy.covers(job),
            "total": codec.encode(self._node.usage_everywhere(attempt)) if self._node.leads(attempt) else None,
        }

    def _place(self, holder: Holder) -> dict[str, Any]:
        return {
            "place": "annex" if isinstance(holder, Annex) else "slot",
            "slot": holder.slot_name if isinstance(holder, Run) else None,
            "cgroup": holder.holding.cgroup.path if holder.holding.cgroup else None,
            "confinement": _confinement(holder) if isinstance(holder, Annex) else None,
        }

    def _route(self, process: Process, holder: Holder) -> list[str]:
        """A process that has left its login behind gets the route by which the annex was first reached."""
        if isinstance(holder, Run):
            return [self._host.name]
        others = [login for login in holder.logins if login.route != holder.route]
        line = {p.pid for p in (process, *processes.ancestors(process))} if others else set()
        return next((login.route for login in others if login.root in line), holder.route)


async def _members(holding: Holding) -> list[Process]:
    return await offload(lambda: holdings.members(holdings.trace(holding)))


async def _describe_suspect(node: Node, suspect: Suspect) -> dict[str, Any]:
    jobs = job_ids(node.attempts_suspected(suspect))
    return {
        "user": suspect.account.name or f"uid {suspect.account.uid}",
        "connection": suspect.connection,
        "job": next(iter(jobs), NAMELESS),
        "jobs": jobs,
        "evidence": suspect.evidence,
        "processes": await offload(listing.describe, await _members(suspect.holding)),
    }


def _may_see(request: Request, name: str | None, holder: Holder, attempt: Attempt) -> bool:
    return request.uid in (0, holder.uid) or name == attempt.job.owner


def _confinement(annex: Annex) -> dict[str, Any]:
    """What is in force. The kernel may lack the means for a limit or a filter."""
    now, limited = annex.bounds.confinement, annex.bounds.limited
    filtered = annex.holding.cgroup and now.gpus is not None and devices.all_but(now.gpus)
    return {
        "slots_found": annex.bounds.shares is not None,
        "gpus": now.gpus if filtered else None,
        "cpus": now.affinity or None,
        "oom_score": now.oom_score or None,
        "memory": now.controls.memory_max if limited else None,
        "folders": sorted(annex.bounds.folders),
    }


def _process(request: Request) -> Process:
    number = request["pid"]
    process = processes.look(int(number)) if number.isascii() and number.isdigit() and len(number) < 11 else None
    if not process:
        raise TetherError(f"there is no process {number} on this node.")
    return process
