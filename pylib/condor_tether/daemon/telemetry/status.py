"""The daemon's own state, for `status`, `doctor`, the slot ads and the metrics."""

from __future__ import annotations

import asyncio
import hashlib
import os
from collections import Counter
from typing import Any

from ... import __version__, codec
from ...client.channel import switched_off
from ...condor import attributes
from ...condor.collector import FIRST_SLOT
from ...ownership.model.node import Node
from ...ownership.model.records import Annex, AnnexState
from ...peers.server import PeerServer
from ...reports import metrics
from ...tasks import log, offload
from ..alarms import Alarm, Alarms
from ..host import Host
from ..journal import Journal
from .exports import Exports
from .health import Health
from .job_ads import cpus_usage_ads, figures_of
from .process_list import ProcessList
from .sampler import UsageSampler
from .wiring import Wiring

# The probe's request is held this long while nothing changes. Slots' figures are looked at only that often, too.
HOLD_SECONDS = 10
# Each look costs in proportion to the runs, so the hold grows by as much again for each this many.
RUNS_A_HOLD = 32
MOST_ADDRESSES = 32
METRICS_EVERY = 15
_FOR_THE_FIRST_SLOT = f"SlotMergeConstraint = {FIRST_SLOT}\n"
# The text of any other alarm may quote an error, with a user's file or a login's address in it.
_IN_OUR_WORDS = (
    *("pam-missed", "lead-silent", "unkillable", "name-unresolved", "annex-unknown"),
    *("task-failed", "state-unsaved", "journal-unwritable"),
)


def _withheld(alarm: Alarm) -> Alarm:
    return Alarm(alarm.code, f"the alarm {alarm.code}, whose details `condor-tether status` shows to root", alarm.time)


class Status:
    def __init__(
        self,
        host: Host,
        node: Node,
        journal: Journal,
        alarms: Alarms,
        sampler: UsageSampler,
        health: Health,
        server: PeerServer,
        exports: Exports,
    ) -> None:
        self._host, self._node, self._journal, self._alarms = host, node, journal, alarms
        self._sampler, self._health, self._server = sampler, health, server
        self._exports, self._processes = exports, ProcessList(host, node, sampler.number_programs)
        self.wiring = Wiring()
        self._cached: tuple[object, dict[str, Any]] = (None, {})

    def summary(self, for_root: bool = False) -> dict[str, Any]:
        host, tree, problem = self._host, self._host.tree, self._problem(for_root)
        return {
            "version": __version__,
            "pid": os.getpid(),
            "node": host.name,
            "mode": host.settings.mode,
            "enforce_if": host.settings.enforce_if,
            "off": switched_off(),
            "healthy": not problem,
            "problem": problem,
            "peer_port": host.settings.peer_port,
            "listening": bool(self._server.port),
            "tracking": "lineage" if not tree else "private-cgroup2" if tree.private else "cgroup2",
            "controllers": tree.controllers() if tree else [],
            "settings_errors": host.config.errors,
            "alarms": [codec.encode(alarm) for alarm in self._alarms_to_show(for_root)],
            "runs": len(self._node.live_runs()),
            "attempts": sum(not attempt.ended for attempt in self._node.attempts.values()),
            "annexes": len(self._annexes()),
            "guests": len(self._guests()),
            "suspects": len(self._node.suspects),
            "stalled": sum(a.stalled and self._node.leads(a) for a in self._node.attempts.values()),
            "ghosts": len(self._health.ghosts),
            "withheld": [{"slot": slot, "reason": reason} for slot, reason in self._node.withheld().items()],
        }

    async def slot_ads(self, version: str) -> dict[str, Any]:
        ads = await self._ads()
        if ads["version"] == version:
            before = self._outline()
            for _ in range(HOLD_SECONDS // 2 * (1 + len(ads["slots"]) // RUNS_A_HOLD)):
                await asyncio.sleep(2)
                if self._outline() != before or self._processes.is_unsettled:
                    break
            ads = await self._ads()
        # This part is new in each answer, so it is in no version, and the collector is not updated for it.
        slots = {**ads["slots"], "progress": _FOR_THE_FIRST_SLOT + self._exports.progress()}
        return {**({"version": version} if ads["version"] == version else ads), "slots": slots}

    async def keep_writing_metrics(self) -> None:
        while True:
            await self.write_metrics()
            await self._host.reconfigured.wait(METRICS_EVERY if self._host.settings.metrics_file else 3600)

    async def write_metrics(self, stopping: bool = False) -> None:
        """The file outlives a daemon that has been taken out of HTCondor's configuration."""
        if path := self._host.settings.metrics_file:
            summary = {**self.summary(), **({"healthy": False, "off": True} if stopping else {})}
            text = metrics.render(summary, self._journal.counts, self._journal.totals, self._by_owner())
            try:
                await offload(metrics.write, path, text)
            except OSError as error:
                log.warning("cannot write %s: %s", path, error.strerror)

    def _by_owner(self) -> metrics.ByOwner:
        found: Counter[tuple[str, str]] = Counter()
        for attempt in (it for it in self._node.attempts.values() if not it.ended):
            usage, is_guest = self._node.usage_here(attempt), not self._node.has_slots(attempt)
            figures = 1, int(is_guest), usage.processes, usage.requested_cores
            found.update({(name, attempt.job.owner): it for name, it in zip(metrics.OF_OWNERS, figures)})
        return found

    def _annexes(self) -> list[Annex]:
        return [annex for annex in self._node.annexes.values() if annex.state is not AnnexState.CLOSED]

    def _guests(self) -> list[Annex]:
        return [annex for annex in self._annexes() if not self._node.has_slots(self._node.attempts[annex.attempt])]

    def _outline(self) -> object:
        """Cheap to make, and changes with all but the figures."""
        lines = self._node_lines(), self._exports.lines
        return lines, self._host.settings.program_names, self._journal.counts.copy(), len(self._node.latest)

    def _alarms_to_show(self, for_root: bool) -> list[Alarm]:
        in_full = for_root or self._host.settings.program_names
        return [it if in_full or it.code in _IN_OUR_WORDS else _withheld(it) for it in self._alarms.current()]

    def _problem(self, for_root: bool = False) -> str:
        problems = [
            "switched off" if switched_off() else "",
            self.wiring.problem,
            *self._host.config.errors,
            "" if self._server.port else f"cannot listen on port {self._host.settings.peer_port}",
            *self._node.withheld().values(),
            *(alarm.text for alarm in self._alarms_to_show(for_root)),
        ]
        return next(filter(None, problems), "")

    def _node_lines(self) -> str:
        problem, network = self._problem(), self._host.network
        return attributes.lines(
            {
                "TetherVersion": __version__,
                "TetherMode": self._host.settings.mode,
                "TetherEnforceIf": self._host.settings.enforce_if[:300],
                "TetherHealthy": not problem,
                "TetherProblem": problem[:300],
                "TetherAnnexes": len(self._annexes()),
                "TetherGuests": len(self._guests()),
                "TetherAddresses": " ".join(network.outward_addresses[:MOST_ADDRESSES]),
                "TetherSuspects": len(self._node.suspects),
                "TetherWithheldSlots": ",".join(map(str, self._node.withheld())),
            }
        )

    async def _ads(self) -> dict[str, Any]:
        if self._processes.is_due(self._outline(), self._sampler.samples):
            await self._processes.refresh(self._outline(), self._sampler.samples)
        state = (self._outline(), self._sampler.samples, self._health.ghosts, self._processes.lines)
        if self._cached[0] != state:
            self._cached = state, self._make_ads()
        return self._cached[1]

    def _make_ads(self) -> dict[str, Any]:
        slots = {}
        for run in self._node.latest.values():
            if run.slot_name and (attempt := self._node.attempts.get(run.attempt)):
                # Only node 0's slot has the job's figures, so that they can be summed over a pool.
                figures = figures_of(self._node, run, self._host.settings.program_names)
                ghost = self._health.ghosts.get(run.id, "")
                own: attributes.Attributes = {
                    "TetherAttempt": attempt.id,
                    "TetherGhost": bool(ghost),
                    "TetherGhostReason": ghost,
                }
                slots[run.slot_name] = attributes.lines({**figures, **own})
        # A probe outlives an upgrade, so the reports ride in the two parts that it has always printed. It has the
        # collector updated when `node` changes, and the later of two constraints counts.
        slots["processes"] = _FOR_THE_FIRST_SLOT + self._processes.lines
        ads = {"node": f"{_FOR_THE_FIRST_SLOT}{self._exports.lines}- reports\n{self._node_lines()}", "slots": slots}
        ads["cpus_usage"] = cpus_usage_ads(self._node)
        return {**ads, "version": hashlib.sha256(codec.dumps(ads).encode()).hexdigest()[:16]}
