"""What the daemon knows. The same records are saved under /run and, in part, sent to peers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional

from ..linux.holding import Holding
from ..linux.ipc import Object
from ..pids import Pid


def host_of(slot: str) -> str:
    return slot.rpartition("@")[2].lower()


@dataclass
class Job:
    """From the startd's copy of the job ad, which the running job cannot change."""

    id: str
    schedd: str
    user: str
    owner: str
    slots: list[str]  # node 0's first
    parallel: bool = False
    wait_for_all: bool = False
    started: int = 0  # this attempt, by the schedd's clock. Only proc 0's ad has it
    previous_slot: str = ""
    kill_signal: int = 15
    grace: Optional[int] = None
    lease: int = 2400
    enforced: bool = True

    @property
    def key(self) -> str:
        """The same in every attempt. It has the user in it, so a forged ad can name only that user's jobs."""
        return f"{self.schedd}#{self.id}#{self.user}"

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(map(host_of, self.slots)))


@dataclass(frozen=True)
class Limits:
    """Zero is no limit."""

    memory_mb: int = 0
    cpus: int = 0


@dataclass
class Usage:
    cpu_seconds: float = 0
    peak_memory: int = 0
    processes: int = 0
    peak_processes: int = 0
    zombies: int = 0
    oom_kills: int = 0
    notice: str = ""


@dataclass
class Report:
    """One node's share of an attempt, as its lead last heard it."""

    usage: Usage = field(default_factory=Usage)
    quiet_seconds: float = 0
    clean: bool = False
    heard: float = 0


@dataclass
class Attempt:
    id: str
    job: Job
    lead: str
    lead_address: str = ""
    since: float = 0  # wall clock; every other time is monotonic
    heard: float = 0
    lead_incarnation: str = ""
    suspended: bool = False
    stalled: bool = False
    draining: bool = False  # under WAIT_FOR_ALL, node 0 has exited and the others may not have
    ended: str = ""  # a key of REASONS
    ended_at: float = 0
    settled: bool = False  # all that this node does at the end is done
    reports: dict[str, Report] = field(default_factory=dict)
    namespaces: list[str] = field(default_factory=list)


@dataclass
class Run:
    id: str  # the marker
    starter: Pid
    slot: str
    uid: int
    # Empty for a run that the wrapper did not announce. Such a run lasts as long as its starter.
    mains: list[Pid] = field(default_factory=list)
    holding: Holding = field(default_factory=Holding)
    chirp: str = ""
    parallel: bool = False  # by the wrapper's word, which can only make us end less
    since: float = 0
    attempt: str = ""
    slot_name: str = ""
    slot_id: int = 0
    leads: bool = False
    limits: Limits = Limits()
    usage: Usage = field(default_factory=Usage)
    ended: str = ""
    ended_at: float = 0
    starter_gone: bool = False


@dataclass
class Login:
    root: Pid
    user: str
    connection: str
    route: list[str]  # the nodes from the job's slot to here
    evidence: str
    after_end: bool = False


@dataclass
class Annex:
    attempt: str
    uid: int
    holding: Holding = field(default_factory=Holding)
    route: list[str] = field(default_factory=list)
    logins: list[Login] = field(default_factory=list)  # the latest
    limits: Optional[Limits] = None  # None until they are looked up
    slot_ids: list[int] = field(default_factory=list)
    limited: bool = False
    frozen: bool = False
    usage: Usage = field(default_factory=Usage)
    older_ipc: list[Object] = field(default_factory=list)
    # Once the attempt has ended: "ending", then "closed" or "unkillable"; or "left" where it is not enforced.
    fate: str = ""
    cpu_at_end: float = 0
    cpu_leaked: float = 0

    @property
    def id(self) -> str:
        return f"{self.attempt}_{self.uid}"


REASONS = {
    "exited": "its main process exited",
    "starter-exited": "its starter exited",
    "starter-died": "its starter died while the job was running",
    "unobserved": "it ended while the daemon was down",
    "all-exited": "its last node exited",
    "restarted": "the job was started again",
    "lead-rebooted": "node 0's worker was rebooted",
    "not-running": "the schedd no longer runs it",
    "lease-expired": "the lease ran out, with node 0's worker and the schedd both out of reach",
}
