"""Follow each login until it is known whose it is."""

from __future__ import annotations

import asyncio
import contextlib
from functools import partial

from ..condor import collector
from ..errors import TetherError
from ..linux import accounts, processes, sockets, sshd
from ..linux.accounts import Account
from ..linux.processes import Process
from ..linux.sockets import Connection
from ..ownership.logins import Decision, Finding, Place, decide, exemption
from ..pids import Pid
from ..tasks import Lookups, log, offload, spawn, within
from .exits import on_exit
from .node import Node
from .placing import Case, Placing
from .runs import Runs
from .sources import Sources
from .suspects import Suspects

ACCOUNT_SECONDS, ACCOUNT_LIFETIME = 2, 30
LONGEST_WAIT = 15
# For a source that failed lately: time enough to connect if it is back, and too little to notice if it is not.
BRIEF_WAIT = 0.02


class Logins:
    def __init__(self, node: Node, runs: Runs, sources: Sources, suspects: Suspects, placing: Placing) -> None:
        self._node, self._runs, self._sources = node, runs, sources
        self._suspects, self._placing = suspects, placing
        self._accounts = Lookups(accounts.look_up, lifetime=ACCOUNT_LIFETIME)
        self._submit_hosts = Lookups(collector.submit_only_addresses, lifetime=60)
        self.decisions: dict[Pid, Decision] = {}  # of the logins that are open

    async def account(self, user: str | int) -> Account | None:
        """While the directory service is slow, its last answer stands."""
        key = (user, self._node.settings.exempt_groups)
        try:
            return await self._accounts.get(*key, seconds=ACCOUNT_SECONDS)
        except TimeoutError:
            log.warning("the lookup of user %s takes more than %d s", user, ACCOUNT_SECONDS)
            return self._accounts.outdated(*key)

    async def announced(self, helper: Process, user: str, ssh_connection: str) -> str:
        """Hold a login up until it is placed. Returns the cgroup for whose life the helper should keep the session."""
        root = next(processes.ancestors(helper), None)
        if not (root and sshd.is_privileged(root)):
            raise TetherError("only the system's sshd can announce a login")
        try:
            connection = Connection.parse(ssh_connection)
        except ValueError:
            raise TetherError("SSH_CONNECTION is missing or malformed") from None
        socket = sockets.server_end(connection)
        if not (socket and socket.held_by(root.pid.number)):
            return ""
        self._node.alarms.clear("pam-missed", "")
        account = await self.account(user)
        case = self._open(root, account, connection, held=True) if account else None
        if not case:
            return ""
        with contextlib.suppress(TimeoutError):
            if self._sources.failed_lately(connection.client):
                with contextlib.suppress(TimeoutError):
                    await within(BRIEF_WAIT, case.answered.wait())
            # A submit host never answers, and its logins are the very ones to deny.
            silent = self._sources.failed_lately(connection.client)
            if not silent or (self._may_deny() and await self._is_submit_host(connection.client)):
                await within(LONGEST_WAIT, case.answered.wait())
        case.held = False
        return case.hold_session

    async def found(self, root: Process, uid: int) -> None:
        """The sweep has found a login that we know nothing of."""
        account, connection = await self.account(uid), await offload(sshd.connection_of, root)
        if account and connection and root.pid not in self.decisions:
            self._open(root, account, connection, held=False)

    def _open(self, root: Process, account: Account, connection: Connection, held: bool) -> Case | None:
        exempt = exemption(account, self._node.settings)
        self.decisions[root.pid] = Decision(
            Place.UNTOUCHED if exempt else Place.UNDECIDED, exempt or "it is being traced"
        )
        on_exit(root.pid, partial(self._closed, root.pid))
        if exempt:
            return None
        case = Case(root, account, connection, held, missed=not held)
        spawn(self._pursue(case)).add_done_callback(lambda _: case.answered.set())
        return case

    def _closed(self, root: Pid) -> None:
        decision = self.decisions.pop(root, None)
        if decision and decision.origin and (attempt := self._node.ledger.attempts.get(decision.origin.attempt)):
            self._node.attend_to(attempt)

    def _may_deny(self) -> bool:
        settings = self._node.settings
        return (
            "deny" in (settings.other_logins, settings.guests)
            and self._node.enforcing()
            and not self._node.config.errors
        )

    async def _pursue(self, case: Case) -> None:
        """Ask until there is an answer or the connection has closed."""
        pause = 0.5
        while (decision := await self._decide(case)).place is Place.UNDECIDED:
            if pause < 1:
                self._placing.note("login-left", case, decision)
            await self._suspects.consider(case.root, case.account, case.connection, decision.evidence)
            case.answered.set()
            await asyncio.sleep(pause)
            pause = min(2 * pause, self._node.settings.sweep_interval)
            if case.root.pid not in self.decisions:
                return
        self._suspects.all.pop(case.root.pid, None)
        if decision.place is Place.DENIED:
            await self._placing.deny(case, decision)
        elif decision.origin:
            await self._placing.place(case, decision, decision.origin)
        else:
            self._placing.note("login-left", case, decision)

    async def _decide(self, case: Case) -> Decision:
        finding = await self._sources.ask(case.connection, case.account.uid)
        may_deny, has_job = case.held and self._may_deny(), False
        if may_deny and not finding.origin:
            if not finding.certain and await self._is_submit_host(case.connection.client):
                finding = Finding(f"its source {case.connection.client} is a submit host")
            has_job = self._has_job(case.account)
            if finding.certain and not has_job:
                # Only a startd that answers can tell that the user has no job here.
                slots = await self._runs.slots()
                has_job = not slots or any(slot.job and slot.job.owner == case.account.name for slot in slots)
        node = self._node
        decision = decide(case.account, finding, node.settings, node.name, may_deny and case.held, has_job)
        if case.root.pid in self.decisions:
            self.decisions[case.root.pid] = decision
        return decision

    def _has_job(self, account: Account) -> bool:
        return bool(self._suspects.attempts_of(account)) or any(run.uid == account.uid for run in self._runs.live())

    async def _is_submit_host(self, address: str) -> bool:
        with contextlib.suppress(TimeoutError):
            return not self._sources.has_answered(address) and address in await self._submit_hosts.get(seconds=2)
        return False
