"""The daemon's own state, for `status`, `doctor` and the slot ads."""

from __future__ import annotations

import asyncio
import hashlib
import os
from typing import Any

from .. import __version__, codec
from ..client.channel import switched_off
from ..condor import attributes
from ..peers.server import PeerServer
from .health import Health
from .local import Request
from .meter import Meter
from .node import Node
from .runs import Runs
from .suspects import Suspects

# The probe's request is held this long while nothing changes. Slots' figures are looked at only that often, too.
HOLD_SECONDS = 10
# Each look costs in proportion to the runs, so the hold grows by as much again for each this many.
RUNS_A_HOLD = 32


class Status:
    def __init__(
        self, node: Node, runs: Runs, suspects: Suspects, meter: Meter, health: Health, server: PeerServer
    ) -> None:
        self._node, self._ledger, self._runs = node, node.ledger, runs
        self._suspects, self._meter, self._health, self._server = suspects, meter, health, server
        self._cached: tuple[object, dict[str, Any]] = (None, {})

    def withheld(self) -> dict[int, str]:
        """The reason, by SlotID, which a dynamic slot shares with its parent."""
        stuck = [annex for annex in self._ledger.annexes.values() if annex.fate == "unkillable"]
        return {
            slot_id: f"job {self._ledger.attempts[annex.attempt].job.id} left a process that cannot be killed"
            for annex in (stuck if stuck and self._node.enforcing() else [])
            for slot_id in annex.slot_ids
        }

    def summary(self) -> dict[str, Any]:
        node, tree, problem = self._node, self._node.tree, self._problem()
        return {
            "version": __version__,
            "pid": os.getpid(),
            "node": node.name,
            "mode": node.settings.mode,
            "off": switched_off(),
            "healthy": not problem,
            "problem": problem,
            "peer_port": node.settings.peer_port,
            "listening": bool(self._server.port),
            "tracking": "lineage" if not tree else "private-cgroup2" if tree.private else "cgroup2",
            "controllers": tree.controllers() if tree else [],
            "settings_errors": node.config.errors,
            "alarms": [codec.encode(alarm) for alarm in node.all_alarms()],
            "runs": len(self._runs.live()),
            "attempts": sum(not attempt.ended for attempt in self._ledger.attempts.values()),
            "annexes": sum(annex.fate != "closed" for annex in self._ledger.annexes.values()),
            "suspects": len(self._suspects.all),
            "stalled": sum(a.stalled and self._ledger.leads(a) for a in self._ledger.attempts.values()),
            "ghosts": len(self._health.ghosts),
            "withheld": [{"slot": slot, "reason": reason} for slot, reason in self.withheld().items()],
        }

    async def slot_ads(self, request: Request) -> dict[str, Any]:
        ads = self._ads()
        if ads["version"] == request["version"]:
            before = self._outline()
            for _ in range(HOLD_SECONDS // 2 * (1 + len(ads["slots"]) // RUNS_A_HOLD)):
                await asyncio.sleep(2)
                if self._outline() != before:
                    break
            ads = self._ads()
        return {"version": ads["version"]} if ads["version"] == request["version"] else ads

    def _outline(self) -> object:
        """Cheap to make, and changes with all but the figures."""
        return self._node_lines(), self._node.journal.counts.copy(), len(self._runs.latest())

    def _problem(self) -> str:
        problems = [
            "switched off" if switched_off() else "",
            *self._node.config.errors,
            "" if self._server.port else f"cannot listen on port {self._node.settings.peer_port}",
            *self.withheld().values(),
            *(alarm.text for alarm in self._node.all_alarms()),
        ]
        return next(filter(None, problems), "")

    def _node_lines(self) -> str:
        problem = self._problem()
        return attributes.lines(
            {
                "TetherVersion": __version__,
                "TetherMode": self._node.settings.mode,
                "TetherHealthy": not problem,
                "TetherProblem": problem[:300],
                "TetherSuspects": len(self._suspects.all),
                "TetherWithheldSlots": ",".join(map(str, self.withheld())),
            }
        )

    def _ads(self) -> dict[str, Any]:
        state = (self._outline(), self._node.samples, self._health.ghosts)
        if self._cached[0] != state:
            self._cached = state, self._make_ads()
        return self._cached[1]

    def _make_ads(self) -> dict[str, Any]:
        slots = {}
        for run in self._runs.latest():
            if run.slot_name and (attempt := self._ledger.attempts.get(run.attempt)):
                # Only node 0's slot has the job's figures, so that they can be summed over a pool.
                figures = attributes.of_attempt(attempt, self._meter.total(attempt)) if run.leads else {}
                ghost = self._health.ghosts.get(run.id, "")
                own: attributes.Attributes = {
                    "TetherAttempt": attempt.id,
                    "TetherGhost": bool(ghost),
                    "TetherGhostReason": ghost,
                }
                slots[run.slot_name] = attributes.lines({**figures, **own})
        ads = {"node": self._node_lines(), "slots": slots}
        return {**ads, "version": hashlib.sha256(codec.dumps(ads).encode()).hexdigest()[:16]}
