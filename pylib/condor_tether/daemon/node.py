"""What every part of the daemon shares."""

from __future__ import annotations

import os
import posixpath
import time
from typing import Callable

from ..client.channel import RUN_DIR, switched_off
from ..condor.config import Config
from ..condor.knobs import Settings
from ..linux import processes
from ..linux.cgroups import Tree, within
from ..linux.network import Network
from ..linux.release import STATE_DIR
from ..ownership.ledger import Ledger
from ..ownership.records import REASONS, Attempt, Job
from ..peers.wire import Identity
from ..tasks import Bell
from .alarms import Alarm, Alarms
from .journal import Journal
from .store import Store

AttemptListener = Callable[[Attempt], None]


class Node:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.name = config.node
        self.master = os.getppid()
        self.identity = Identity(self.name, processes.incarnation())
        self.network = Network()
        self.tree = Tree.find(f"{RUN_DIR}/cgroup")
        self.ledger = Ledger(self.name)
        self.store = Store(STATE_DIR)
        self.journal = Journal(self.name, lambda: self.settings)
        self.alarms = Alarms(self.journal)
        # Rung when a run, an attempt or an annex moves on to its next stage.
        self.changed = Bell()
        self.reconfigured = Bell()
        self.samples = 0  # while it stands still, so do all attempts' figures
        self.on_news: list[AttemptListener] = []
        self.on_end: list[AttemptListener] = []

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def jobs_cgroup(self) -> str:
        """Where HTCondor puts its jobs' cgroups: beside the master's own. Ours go there too."""
        if not self.tree:
            return ""
        own = self.tree.path_of(self.master) or self.tree.path_of(os.getpid())
        parent = own if own == self.tree.mount else posixpath.dirname(own)
        return f"{parent}/{self.config.base_cgroup.strip('/') or 'htcondor'}"

    def in_a_jobs_cgroup(self, number: int) -> bool:
        """In any slot's or annex's, whether or not we know whose."""
        return bool(self.tree and within(self.tree.path_of(number), self.jobs_cgroup))

    def enforcing(self, job: Job | None = None) -> bool:
        """Asked afresh before every act, so that the switch works at once."""
        return self.settings.mode == "enforce" and (job is None or job.enforced) and not switched_off()

    def grace(self, job: Job) -> int:
        return self.settings.kill_grace if job.grace is None else job.grace

    def all_alarms(self) -> list[Alarm]:
        own = {"state-unsaved": self.store.problem, "journal-unwritable": self.journal.problem}
        return self.alarms.current() + [Alarm(code, text, time.time()) for code, text in own.items() if text]

    def attend_to(self, attempt: Attempt) -> None:
        """The attempt is new, or something about it is."""
        for listener in self.on_news:
            listener(attempt)

    def announce(self, ended: list[Attempt]) -> None:
        """Act on what the ledger has returned."""
        for attempt in ended:
            self.store.save(attempt)
            self.journal.note(
                "attempt-ended",
                attempt,
                reason=attempt.ended,
                evidence=REASONS.get(attempt.ended, attempt.ended),
                lead=attempt.lead,
            )
            for listener in self.on_end:
                listener(attempt)
        self.changed.ring()
