"""What the daemon knows. Fields that `__init__` takes are saved under /run; the others start afresh at a restart."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Optional, Union

from ...handles import Account, Holding, IpcObject, Pid
from .resources import Confinement, Gpus, Grant, Limits, Share

REASONS = {
    "exited": "its main process exited, or HTCondor stopped it",
    "starter-exited": "its starter exited",
    "starter-died": "its starter died while the job was running",
    "unobserved": "it ended while the daemon was not watching",
    "all-exited": "its last node exited",
    "restarted": "the job was started again",
    "lead-rebooted": "node 0's worker was rebooted",
    "last-job-ended": "its user has no job on the node any more",
    "not-running": "the schedd no longer runs it",
    "lease-expired": "the lease ran out, with node 0's worker and the schedd both out of reach",
}
BY_ROOT = "by-root"
# Why an annex ends while its attempt lives.
EVICTIONS = {
    "drained": "the node was drained",
    "reused": "HTCondor has given its slot to another job",
    "stopped": "HTCondor was stopped on the node",
    BY_ROOT: "an administrator ran `condor-tether end --job`",
}
APART = "apart"  # begins the name of a cgroup for what has left an annex, because others may have started it
PERSON = "login"  # in the place of a job's id, for the logins of a person that are adopted
NAMELESS = "?"  # the id of a job that was over before the startd had been asked about it
LONG_AGO = 1e9  # seconds
MOST_PROGRAMS, MOST_SEEN_PROGRAMS = 8, 24


def host_of(slot: str) -> str:
    return slot.rpartition("@")[2].lower()


def unsaved(default: Any) -> Any:
    return field(init=False, default_factory=default if callable(default) else lambda: default)


@dataclass(frozen=True)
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
    checkpoints: bool = False  # its starter may run it again
    after_run: bool = False  # this attempt stands for what one starter runs after the job, such as its PostCmd
    enforced: bool = True  # by its lead's TETHER_ENFORCE_IF
    verdicts: dict[str, bool] = field(default_factory=dict)  # what each such expression gives for it

    @property
    def key(self) -> str:
        """The same in every attempt. It has the user in it, so a forged ad can name only that user's jobs."""
        return f"{self.schedd}#{self.id}#{self.user}"

    @property
    def is_person(self) -> bool:
        return self.id == PERSON

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(map(host_of, self.slots)))

    def slots_on(self, node: str) -> list[str]:
        return [slot for slot in self.slots if host_of(slot) == node]


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float = 0
    peak_memory: int = 0
    processes: int = 0
    peak_processes: int = 0
    zombies: int = 0
    oom_kills: int = 0
    notice: str = ""
    system_seconds: float = 0  # of cpu_seconds
    ssh_seconds: float = 0  # of cpu_seconds: in annexes, where HTCondor counts nothing
    ended: int = 0  # processes
    evicted: str = ""  # why some were ended while the job ran
    programs: tuple[str, ...] = ()  # some of their names
    seen_programs: tuple[str, ...] = ()  # on one node, a list that only grows, so that a position can stand for a name
    cut_short: int = 0  # runs that were gone before their last CPU time could be read
    suspects: int = 0
    slots: int = 0  # in which a run has been seen, and what the job requests for those
    requested_cores: int = 0
    requested_mb: int = 0

    def after(self, earlier: Usage) -> Usage:
        """With the times and peaks of what ran before it."""
        sums = {name: it + vars(earlier)[name] for name, it in vars(self).items() if name.endswith("_seconds")}
        peaks = {name: max(it, vars(earlier)[name]) for name, it in vars(self).items() if name.startswith("peak_")}
        return replace(self, **sums, **peaks)

    @classmethod
    def total(cls, parts: Iterable[Usage]) -> Usage:
        """Peaks are added, so a total peak is an upper bound."""
        columns = dict(zip(vars(cls()), zip(*(vars(part).values() for part in (cls(), *parts)))))
        notice, evicted = (next(filter(None, columns.pop(name)), "") for name in ("notice", "evicted"))
        programs = tuple(dict.fromkeys(name for names in columns.pop("programs") for name in names))[:MOST_PROGRAMS]
        seen = max(columns.pop("seen_programs"), key=len)
        sums = {name: sum(column) for name, column in columns.items()}
        return cls(notice=notice, evicted=evicted, programs=programs, seen_programs=seen, **sums)


@dataclass(frozen=True)
class Report:
    """One node's share of an attempt, as its lead last heard it."""

    usage: Usage = Usage()
    quiet_seconds: float = 0
    clean: bool = False
    heard: float = 0
    ssh_balance: int = 0  # the job's ssh clients there, less its logins there


@dataclass
class Inquiry:
    """How the questions about an attempt stand, since the last news of it."""

    unknown_to_lead: bool = False
    doubted: bool = False  # another attempt of the job has shown itself
    next_query: float = 0
    queries: int = 0  # to the schedd
    cut_off_seconds: float = 0  # from the schedd's host, as far as we have seen


@dataclass
class Lease:
    """What `leases` knows of whether an attempt lives."""

    heard: float = 0  # when it was last known to
    inquiry: Inquiry = field(default_factory=Inquiry)
    exited_hosts: set[str] = field(default_factory=set)  # under WAIT_FOR_ALL
    told: object = None  # the last that its lead has told the other nodes


@dataclass(eq=False)
class Attempt:
    id: str
    job: Job
    lead: str
    lead_address: str = ""
    since: float = 0  # wall clock; every other time is monotonic
    lead_incarnation: str = ""
    suspended: bool = False
    stalled: bool = False
    ended: str = ""  # a key of REASONS
    ended_at: float = 0
    settled: bool = False  # all that this node does at the end is done
    reports: dict[str, Report] = field(default_factory=dict)
    namespaces: list[str] = field(default_factory=list)
    starter: Optional[Pid] = None  # at the lead of one that is `after_run`, which lasts as long
    lease: Lease = unsaved(Lease)
    saved_at: float = unsaved(0.0)  # with its reports

    @property
    def is_clean_everywhere(self) -> bool:
        return self.settled and all(report.clean for report in self.reports.values())


@dataclass(eq=False)
class Run:
    id: str
    starter: Pid
    slot: str
    uid: int
    # Empty for a run that the wrapper did not announce. Such a run lasts as long as its starter.
    mains: list[Pid] = field(default_factory=list)
    holding: Holding = field(default_factory=Holding)
    chirp: str = ""
    parallel: bool = False  # by the wrapper's word, which can only make us end less
    contained: bool = False  # the Docker universe: the holding is the container's cgroup, or empty
    since: float = 0
    attempt: str = ""
    slot_name: str = ""
    slot_id: int = 0
    leads: bool = False
    limits: Limits = Limits()
    gpus: Optional[Gpus] = None
    grant: Optional[Grant] = None
    usage: Usage = Usage()
    earlier_runs: int = 0  # under its starter, as after checkpoints
    before_checkpoints: dict[str, Usage] = field(default_factory=dict)  # theirs, by node
    earlier_cpu: tuple[float, ...] = ()  # user and system time, under earlier starters
    earlier_usage: str = ""  # and on each node, as the job's ad has it
    ended: str = ""
    ended_at: float = 0
    starter_gone: bool = False
    slot_lost: bool = False
    exited: set[Pid] = unsaved(set)
    name_since: float = unsaved(0.0)  # when the startd is to be asked whose it is
    looked: bool = unsaved(False)  # at what stays in its slot
    emptied: bool = unsaved(False)  # nothing does

    @property
    def out_of_sight(self) -> bool:
        """Its container has not been found, so its usage is unknown rather than nil."""
        return self.contained and not self.uid


@dataclass(frozen=True)
class AnnexLogin:
    root: Pid
    user: str
    connection: str
    route: list[str]  # the nodes from the job's slot to here
    evidence: str
    after_end: bool = False


class AnnexState(Enum):
    OPEN = "open"
    LEFT = "left"  # its attempt has ended, and is not enforced
    SIGNALLING = "signalling"
    GRACE = "grace"
    KILLING = "killing"
    UNKILLABLE = "unkillable"
    CLEARING = "clearing"  # its processes are gone, and their IPC objects are next
    CLOSED = "closed"


@dataclass
class Bounds:
    """What `confinement` keeps of an annex: what it is due, and what is in force."""

    limits: Optional[Limits] = None  # None until they are looked up
    slot_ids: list[int] = field(default_factory=list)
    listed: Optional[dict[str, Share]] = None  # the job's slots here by name, if the startd had to be asked
    confinement: Confinement = Confinement()  # may be in force, so `off` must lift it
    limited: bool = False  # a limit has been written
    frozen: bool = False  # it may be, so `off` must thaw it
    folders: dict[str, str] = field(default_factory=dict)  # what its logins see in the place of /tmp and the like
    spent_folders: list[str] = field(default_factory=list)
    shares: Optional[list[Share]] = unsaved(None)  # None if they cannot be found, and empty for a guest
    awaits_starter: bool = unsaved(False)  # only that shows what the job's slot here has
    said_unconfined: bool = unsaved(False)
    memory_left: Optional[int] = unsaved(None)  # by its slots, until the annex has been told to shrink to that
    applied: object = unsaved(None)  # the last that is known to be in force
    former: Optional[Confinement] = unsaved(None)  # what was in force before `confinement`, and may be still


@dataclass(eq=False)
class Annex:
    attempt: str
    uid: int
    holding: Holding = field(default_factory=Holding)
    route: list[str] = field(default_factory=list)
    logins: list[AnnexLogin] = field(default_factory=list)  # the latest
    bounds: Bounds = field(default_factory=Bounds)
    markers: list[str] = field(default_factory=list)  # its own, and those that a launcher may bring from other nodes
    evicted: str = ""  # a key of EVICTIONS
    usage: Usage = Usage()
    older_ipc: list[IpcObject] = field(default_factory=list)
    held_ipc: list[IpcObject] = field(default_factory=list)
    state: AnnexState = AnnexState.OPEN
    deadline: float = 0  # of the grace period
    cpu_at_end: float = 0
    cpu_leaked: float = 0
    past_oom_kills: int = 0  # in its earlier cgroups
    spared: Holding = field(default_factory=Holding)  # others may have started them, so they are to leave
    search_since: float = unsaved(0.0)  # a search for tmux and screen servers must be no older than this
    searched_at: float = unsaved(-LONG_AGO)
    closed_at: float = unsaved(-LONG_AGO)
    made: bool = unsaved(False)  # its cgroup, if it can have one
    marked_since: float = unsaved(-LONG_AGO)  # when the oldest of its markers was made
    limited_by: float = unsaved(0.0)  # after this, no login waits for its limits to come in
    entering: int = unsaved(0)  # logins and strays on their way in
    moving: int = unsaved(0)  # those of them that are in `annexes.take`, and so hold back every signal
    unsignalled: Holding = unsaved(Holding)  # those that came in during the grace period
    overdue: bool = unsaved(False)  # it was opened again after its grace period
    unlisted: bool = unsaved(False)  # it holds processes that no `would-end` line names
    next_look: float = unsaved(0.0)
    crowd_until: float = unsaved(0.0)  # so many are exiting that a sweep would slow them down

    @property
    def id(self) -> str:
        return f"{self.attempt}_{self.uid}"

    @property
    def ending(self) -> bool:
        return self.state in (AnnexState.SIGNALLING, AnnexState.GRACE, AnnexState.KILLING)


@dataclass(eq=False)
class Suspect:
    """Processes that may be a job's, without proof."""

    id: str
    account: Account
    connection: str
    attempts: list[str]  # each that they may belong to
    evidence: str
    holding: Holding
    asking: bool = unsaved(False)  # which job has the marker that its sessions go by


Holder = Union[Run, Annex]
Record = Union[Run, Attempt, Annex, Suspect]
