"""Carry out the decision on a login."""

from __future__ import annotations

import asyncio
import signal
import sys
from dataclasses import dataclass, field

from ..linux import cgroups, processes, refusal, sshd
from ..linux.accounts import Account
from ..linux.processes import Process
from ..linux.sockets import Connection
from ..ownership.logins import Decision, Origin, Place
from ..ownership.records import Attempt, Login
from ..tasks import log, offload
from .annexes import Annexes
from .fence import Fence
from .node import Node

LOGINS_KEPT = 32
LONGEST_ROUTE = 16


@dataclass
class Case:
    root: Process
    account: Account
    connection: Connection
    # While PAM is held up, sshd has started nothing yet, and the login can still be denied.
    held: bool
    missed: bool = False
    hold_session: str = ""
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class Placing:
    def __init__(self, node: Node, annexes: Annexes, fence: Fence) -> None:
        self._node, self._annexes, self._fence = node, annexes, fence

    async def place(self, case: Case, decision: Decision, origin: Origin) -> None:
        attempt = self._annexes.attempt_for(origin)
        route = [*origin.route, self._node.name][-LONGEST_ROUTE:]
        login = Login(case.root.pid, case.account.name, str(case.connection), route, decision.evidence)
        login.after_end = bool(attempt.ended or origin.ended)
        in_logind = cgroups.name_of(login.root.number).startswith("/user.slice/")
        await self._fence.older_attempts_here(attempt)
        slot = await self._into_slot(case, attempt, origin) if decision.place is Place.SLOT else ""
        cgroup = slot or await self._into_annex(case, attempt, origin, login)
        case.hold_session = cgroup if in_logind else ""
        self.note("login", case, decision, attempt, route=route, place="slot" if slot else "annex", late=not case.held)
        if case.missed:
            text = f"a login of job {attempt.job.id} did not pass our PAM line, or came while the daemon was down"
            self._node.alarms.set("pam-missed", "", text)

    async def deny(self, case: Case, decision: Decision) -> None:
        root, text = case.root.pid, f"condor-tether: login refused: {decision.evidence}."
        self.note("denied", case, decision, self._annexes.attempt_for(decision.origin) if decision.origin else None)
        command = [sys.executable, "-I", "-m", refusal.__name__, str(root.number), str(root.start), text]
        try:
            tracer = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
            if tracer.stdout and await tracer.stdout.readline():
                case.answered.set()
            await tracer.communicate()
        except OSError as error:
            log.warning("cannot tell %s why the login is refused: %s", case.account.name, error)
        processes.send(root, signal.SIGKILL)

    def note(self, kind: str, case: Case, decision: Decision, attempt: Attempt | None = None, **more: object) -> None:
        self._node.journal.note(
            kind,
            attempt,
            user=case.account.name,
            pid=case.root.pid.number,
            connection=str(case.connection),
            evidence=decision.evidence,
            **more,
        )

    async def _into_slot(self, case: Case, attempt: Attempt, origin: Origin) -> str:
        """HTCondor kills what is in its cgroups, so to move a login there is to enforce."""
        run = self._node.ledger.runs.get(origin.run)
        cgroup = run.holding.cgroup if run and not run.ended else None
        if not (run and cgroup and not cgroup.ours and case.held and self._node.enforcing(attempt.job)):
            return ""
        return cgroup.path if await offload(run.holding.move, case.root.pid) else ""

    async def _into_annex(self, case: Case, attempt: Attempt, origin: Origin, login: Login) -> str:
        """Returns the annex's cgroup if this login is the only thing in it."""
        async with self._annexes.receiving(attempt, case.account.uid, login.route) as annex:
            holding, cgroup = annex.holding, annex.holding.cgroup
            annex.logins = [*(kept for kept in annex.logins if processes.alive(kept.root)), login][-LOGINS_KEPT:]
            if annex.limits is None:
                await self._annexes.find_limits(annex, attempt, origin.limits)
            first = cgroup.path if cgroup and not cgroup.populated() else ""
            # Asked twice, because PAM may be let go during the move.
            if not (case.held and await offload(holding.move, login.root) and case.held):
                cpu_seconds = await offload(holding.take, [login.root], sshd.own_session(case.root))
                holding.past_cpu += cpu_seconds
            return first
