"""Logins that look like a job's, without proof. They are reported, and ended only when root says so."""

from __future__ import annotations

from dataclasses import dataclass

from ..linux import sshd
from ..linux.accounts import Account
from ..linux.holding import Holding
from ..linux.processes import Process
from ..linux.sockets import Connection
from ..ownership.records import Attempt
from ..peers.links import Links
from ..pids import Pid
from .node import Node
from .workers import Workers

MOST = 1000


@dataclass
class Suspect:
    root: Pid
    account: Account
    connection: str
    attempt: Attempt
    evidence: str
    holding: Holding


class Suspects:
    def __init__(self, node: Node, workers: Workers, links: Links) -> None:
        self._node, self._workers, self._links = node, workers, links
        self.all: dict[Pid, Suspect] = {}

    def attempts_of(self, account: Account) -> list[Attempt]:
        """The user's live jobs that have a slot on this node."""
        ledger = self._node.ledger
        in_slots = {run.attempt for run in ledger.runs.values() if run.uid == account.uid}
        return [
            attempt
            for attempt in ledger.attempts.values()
            if not attempt.ended
            and (attempt.id in in_slots or (attempt.job.owner == account.name and self._node.name in attempt.job.hosts))
        ]

    async def consider(self, root: Process, account: Account, connection: Connection, why: str) -> None:
        for attempt in self.attempts_of(account) if root.pid not in self.all and len(self.all) < MOST else []:
            hosts = attempt.job.hosts
            if self._links.names.get(connection.client) in hosts or await self._workers.among(connection.client, hosts):
                evidence = f"its source is a host of job {attempt.job.id}, and {why}"
                holding = Holding()
                holding.follow([root.pid], sshd.own_session(root))
                self.all[root.pid] = Suspect(root.pid, account, str(connection), attempt, evidence, holding)
                self._node.journal.note(
                    "suspect",
                    attempt,
                    user=account.name,
                    pid=root.pid.number,
                    connection=str(connection),
                    evidence=evidence,
                )
                return

    def holding(self, process: Process) -> Suspect | None:
        return next((suspect for suspect in list(self.all.values()) if suspect.holding.holds(process, "")), None)

    def prune(self, table: list[Process]) -> None:
        for suspect in list(self.all.values()):
            if not suspect.holding.trace(table):
                self.all.pop(suspect.root, None)
