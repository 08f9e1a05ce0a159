"""The net under the events: starters, logins and strays that we were not told of."""

from __future__ import annotations

import asyncio
import time
from typing import Callable

from ..condor import starters
from ..linux import libc, network, processes
from ..linux.cgroups import Cgroup
from ..linux.holding import Holding
from ..linux.processes import Process
from ..ownership.logins import exemption
from ..ownership.records import Attempt, Limits, Run
from ..tasks import Shared, offload, spawn
from . import listing
from .annexes import Annexes
from .ending import Endings
from .listing import LISTED
from .logins import Logins
from .node import Node
from .origins import Holder, Origins
from .runs import Runs
from .strays import Lookout
from .suspects import Suspects

# When a starter dies, the startd ends its family. What outlasts that is ours to end.
STARTDS_TURN = 1.0
AFTER_SHORT_RUNS_EVERY = 2
STAYED = "it stayed in the slot after its starter"


class Sweep:
    def __init__(
        self,
        node: Node,
        runs: Runs,
        origins: Origins,
        logins: Logins,
        suspects: Suspects,
        annexes: Annexes,
        endings: Endings,
    ) -> None:
        self._node, self._ledger, self._runs, self._origins = node, node.ledger, runs, origins
        self._logins, self._suspects, self._annexes, self._endings = logins, suspects, annexes, endings
        self._lookout = Lookout(node)
        self._uids: set[int] = set()
        self._unknown_starters = False
        self._network_changes, self._survey_due = network.Changes(), False
        self._emptying: dict[str, asyncio.Task[None]] = {}  # by run
        self.on_forget: list[Callable[[str], None]] = []
        # However many jobs end, sweeping takes a twentieth of the time at most.
        self.now = Shared(self._sweep, rest=lambda took: min(20 * took, 1))
        self._soon = Shared(self.now, rest=lambda took: AFTER_SHORT_RUNS_EVERY)
        runs.on_starter_gone = self._starter_gone

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.wait([spawn(self._survey()), spawn(self.now())], timeout=60)
            # Not at every job's end: most starters found then are about to announce themselves.
            if self._unknown_starters or any(not run.uid for run in self._runs.live()):
                self._unknown_starters = False
                spawn(self._runs.discover_all())
            last = time.monotonic()
            while time.monotonic() < last + self._node.settings.sweep_interval:
                await self._node.reconfigured.wait(last + self._node.settings.sweep_interval - time.monotonic())

    async def after(self, attempt: Attempt) -> None:
        """Find the ended attempt's last strays."""
        runs = self._ledger.runs_of(attempt)
        for run in runs:
            if attempt.ended == "restarted" and not run.ended:
                await self._claim(run, await offload(run.holding.members), "the job has been started again elsewhere")
            elif run.starter_gone:
                await asyncio.shield(self._empty_once(run))
        self._uids.update(run.uid for run in runs if run.uid)
        if runs or self._ledger.annexes_of(attempt):
            await asyncio.wait([spawn(self.now())], timeout=5)

    def _starter_gone(self, run: Run) -> None:
        if run.holding.cgroup or run.holding.by_lineage:
            self._empty_once(run)
        if not run.attempt:  # it was too short to be named, so no attempt's end will ask for a sweep
            spawn(self._soon())

    def _empty_once(self, run: Run) -> asyncio.Task[None]:
        """A starter's death and its attempt's end both ask for it, and two at once would claim everything twice."""
        if run.id not in self._emptying:
            self._emptying[run.id] = spawn(self._empty(run))
            self._emptying[run.id].add_done_callback(lambda _: self._emptying.pop(run.id))
        return self._emptying[run.id]

    async def _empty(self, run: Run) -> None:
        """What stays in a slot after its starter: logins that were moved there, or all of it without a cgroup."""
        deadline = time.monotonic() + STARTDS_TURN
        while (populated := await offload(run.holding.populated)) and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        if populated:
            await self._claim(run, await offload(self._left_in, run), STAYED)
        if run.holding.cgroup and run.holding.cgroup.ours:
            await offload(run.holding.cgroup.remove)

    def _left_in(self, run: Run) -> list[Process]:
        members, cgroup = run.holding.members(), run.holding.cgroup
        if cgroup and not cgroup.ours:
            # The next job in the slot may have been given this very cgroup.
            others = [p for p in processes.everyone() if p.name == "condor_starter" and not p.dead]
            if any(starters.may_serve(starter, run.slot) for starter in others):
                return []
        return members

    async def _survey(self) -> None:
        self._survey_due = self._network_changes.any_since_asked() or self._survey_due
        if self._survey_due:
            self._node.network = await offload(network.survey)
            self._survey_due = False

    async def _sweep(self) -> None:
        ledger, uids, self._uids = self._ledger, self._uids, set()
        known = {run.starter for run in ledger.runs.values() if run.ended != "unobserved" and (run.uid or run.ended)}
        sighting = await offload(self._lookout.look, self._origins.holders(), dict(ledger.runs), known, uids)
        self._unknown_starters = self._unknown_starters or sighting.starters
        for root, uid in sighting.logins:
            if root.pid not in self._logins.decisions:
                spawn(self._logins.found(root, uid))
        for holder, namespace in sighting.namespaces:
            if (attempt := await self._runs.attempt_to_claim_for(holder)) and namespace not in attempt.namespaces:
                attempt.namespaces = [*attempt.namespaces, namespace][-LISTED:]
                self._node.store.save(attempt)
        grouped: dict[tuple[str, str], tuple[Holder, list[Process]]] = {}
        for holder, process, evidence in sighting.strays:
            grouped.setdefault((holder.id, evidence), (holder, []))[1].append(process)
        for (_, evidence), (holder, strays) in grouped.items():
            await self._claim(holder, strays, evidence)
        await self._tidy()

    async def _claim(self, holder: Holder, strays: list[Process], evidence: str) -> None:
        account = await self._logins.account(holder.uid) if strays else None
        exempt = not account or exemption(account, self._node.settings)
        attempt = None if exempt else await self._runs.attempt_to_claim_for(holder)
        if not attempt:
            return
        described = await offload(listing.describe, strays[:LISTED])
        self._node.journal.note("stray", attempt, evidence=evidence, count=len(strays), processes=described)
        async with self._annexes.receiving(attempt, holder.uid, [self._node.name]) as annex:
            if annex.limits is None:
                await self._annexes.find_limits(annex, attempt, Limits())
            # To take a process out of the cgroup that it chose would change its limits.
            adopt = annex.holding.take if self._node.enforcing(attempt.job) else annex.holding.follow
            await offload(adopt, [process.pid for process in strays])

    async def _tidy(self) -> None:
        now = time.monotonic()
        if self._suspects.all:
            self._suspects.prune(await offload(processes.everyone))
        for annex in list(self._ledger.annexes.values()):
            if self._ledger.attempts[annex.attempt].ended:
                self._endings.begin(annex)
        for run in list(self._ledger.runs.values()):
            if run.starter_gone and run.holding.cgroup and now - run.ended_at > 10:
                await self._let_go(run, run.holding.cgroup)
        for record in self._ledger.forget(now):
            self._node.store.drop(record)
            for listener in self.on_forget:
                listener(record.id)
        self._node.store.save()
        libc.trim_heap()

    async def _let_go(self, run: Run, cgroup: Cgroup) -> None:
        """A last look, in case the first was put off by a starter that came and went."""
        later = [other for other in self._ledger.runs.values() if other.since > run.since]
        if cgroup.populated() and not any(other.holding.cgroup == cgroup for other in later):
            await self._claim(run, await offload(self._left_in, run), STAYED)
        if not cgroup.ours or await offload(cgroup.remove):
            run.holding = Holding()
            self._node.store.save(run)
