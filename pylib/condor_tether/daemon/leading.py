"""The work of an attempt's lead: tell its watchers how it stands, and hear what they use."""

from __future__ import annotations

import asyncio
import contextlib
import time

from ..condor import schedd
from ..linux import processes
from ..ownership import usage
from ..ownership.records import Attempt, Run
from ..peers.messages import AwaitExit, Done, State, Watch
from ..peers.wire import Wire
from ..tasks import offload, spawn
from .meter import Meter
from .node import Node
from .runs import Runs
from .watching import HEARTBEAT, Watching

SAVE_EVERY = 5
DRAIN_QUERY_EVERY = 10


class Leading:
    def __init__(self, node: Node, runs: Runs, meter: Meter, watching: Watching) -> None:
        self._node, self._ledger, self._runs, self._meter, self._watching = node, node.ledger, runs, meter, watching
        self._watchers: dict[str, dict[str, Wire]] = {}  # by attempt and node
        self._draining: set[str] = set()
        self._saved: dict[str, float] = {}
        node.on_end.append(self._tell)

    async def watched(self, wire: Wire, watch: Watch) -> None:
        if watch.attempt not in self._ledger.attempts:
            await self._runs.discover_all()  # the nodes of a parallel job start with no barrier
        attempt = self._ledger.attempts.get(watch.attempt)
        if not (attempt and self._ledger.leads(attempt)):
            wire.send(State(watch.attempt, known=False))
            return
        now, name = time.monotonic(), wire.peer.node
        first, watch.report.heard = name not in attempt.reports, now
        attempt.reports[name] = watch.report
        self._watchers.setdefault(attempt.id, {})[name] = wire
        wire.send(_state(attempt))
        # A node sends its whole share each time, so one that is lost is soon made good.
        if (first and len(attempt.reports) < 64) or now - self._saved.get(attempt.id, 0) > SAVE_EVERY:
            self._saved[attempt.id] = now
            self._node.store.save(attempt)
        if attempt.ended:
            self._node.changed.ring()
        self._node.attend_to(attempt)

    async def tend(self, attempt: Attempt) -> None:
        if attempt.draining and attempt.id not in self._draining:
            self._draining.add(attempt.id)
            spawn(self._drain(attempt))
        suspended, stalled = await self._is_suspended(attempt), self._is_stalled(attempt)
        if (suspended, stalled) != (attempt.suspended, attempt.stalled) and not attempt.ended:
            if suspended != attempt.suspended:
                self._node.journal.note("suspended" if suspended else "resumed", attempt)
            attempt.suspended, attempt.stalled = suspended, stalled and not suspended
            self._node.store.save(attempt)
            self._tell(attempt)

    async def check_for_restart(self, attempt: Attempt) -> None:
        """A peer says that the job has been started again. Only the schedd's word for that counts."""
        if self._ledger.leads(attempt) and not attempt.ended:
            queue = await offload(schedd.ask, attempt.job)
            self._node.announce(self._ledger.schedd_said(attempt, queue, time.monotonic()))

    def forget(self, attempt_id: str) -> None:
        self._watchers.pop(attempt_id, None)
        self._saved.pop(attempt_id, None)
        self._draining.discard(attempt_id)

    def _tell(self, attempt: Attempt) -> None:
        for wire in self._watchers.get(attempt.id, {}).values():
            wire.send(_state(attempt))

    def _is_stalled(self, attempt: Attempt) -> bool:
        if attempt.suspended:
            return False
        reports = [self._meter.report(attempt), *attempt.reports.values()]
        return usage.is_stalled(reports, self._node.settings.stall_after, 3 * HEARTBEAT, time.monotonic())

    async def _is_suspended(self, attempt: Attempt) -> bool:
        """A job can also stop or freeze itself, so the startd has the last word."""
        stopped = [run.slot_name for run in self._ledger.runs_of(attempt) if run.leads and _is_stopped(run)]
        if not stopped or attempt.suspended:
            return bool(stopped)
        return any(slot.name in stopped and slot.activity == "Suspended" for slot in await self._runs.slots())

    async def _drain(self, attempt: Attempt) -> None:
        """Under WAIT_FOR_ALL. The schedd is asked only while some node cannot be."""
        silent: set[str] = set()
        await self._runs.discover_all()
        exits = spawn(self._await_exits(attempt, silent))
        while not attempt.ended:
            if (await asyncio.wait([exits], timeout=DRAIN_QUERY_EVERY))[0]:
                exits.result()  # a failure is no proof that they have exited
                await self._node.changed.until(lambda: not self._ledger.running_here(attempt))
                self._node.announce(self._ledger.all_exited(attempt, time.monotonic()))
            elif silent:
                queue = await offload(schedd.ask, attempt.job)
                self._node.announce(self._ledger.schedd_said(attempt, queue, time.monotonic(), lead_absent=True))
        exits.cancel()

    async def _await_exits(self, attempt: Attempt, silent: set[str]) -> None:
        others = [host for host in attempt.job.hosts if host != self._node.name]
        here = self._node.changed.until(lambda: not self._ledger.running_here(attempt))
        await asyncio.gather(here, *(self._await_exit(attempt, host, silent) for host in others))

    async def _await_exit(self, attempt: Attempt, host: str, silent: set[str]) -> None:
        while True:
            with contextlib.suppress(OSError):
                link = await self._watching.link_to(host)
                silent.discard(host)
                if isinstance(await link.request(lambda number: AwaitExit(number, attempt.id)), Done):
                    return
            silent.add(host)
            await asyncio.sleep(1)


def _state(attempt: Attempt) -> State:
    return State(attempt.id, True, attempt.ended, attempt.suspended, attempt.stalled, attempt.job.started)


def _is_stopped(run: Run) -> bool:
    if run.ended:
        return False
    if run.holding.cgroup and not run.holding.cgroup.ours:
        return bool(run.holding.cgroup.figures("cgroup.events").get("frozen"))
    return any(process and process.state == "T" for process in map(processes.find, run.mains))
