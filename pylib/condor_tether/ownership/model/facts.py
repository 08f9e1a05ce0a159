"""What the sensors and the peers report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Optional

from ...handles import Cgroup, Holding, IpcObject, Pid
from .records import LONG_AGO, Job
from .resources import Gpus, Grant, Limits


@dataclass(frozen=True)
class Unknown:
    """The third value of every observation: an error or a timeout, which is neither yes nor no."""

    why: str


class NoStartd(Unknown):
    """The slots cannot be listed, because the kernel shows no startd."""


@dataclass(frozen=True)
class Slot:
    name: str
    id: int
    activity: str
    partitionable: bool
    limits: Limits
    job: Optional[Job] = None
    shadow: str = ""
    leads: bool = False
    gpus: Optional[Gpus] = None
    claimed: bool = False
    draining: bool = False  # or drained
    earlier_cpu: tuple[float, ...] = ()  # user and system time, before the job came here
    earlier_usage: str = ""
    requested: Limits = Limits()


@dataclass(frozen=True)
class Snapshot:
    slots: list[Slot]
    starters: list[Pid]  # of those that were asked about, the ones that outlived the startd's answer
    # Those of them that a schedd has started, each with what stands for its slot if the schedd has told.
    local: dict[Pid, Optional[Slot]] = field(default_factory=dict)


@dataclass(frozen=True)
class Starter:
    pid: Pid
    slot: str
    token: str  # the id for a new run
    children: list[Pid]  # the live ones that run as a user: those known to be the job's, then the rest, each by age
    uid: int = 0  # theirs
    cgroup: Optional[Cgroup] = None  # that HTCondor made for the first of them
    grant: Optional[Grant] = None  # of that one
    elsewhere: bool = False  # it is in a cgroup that is neither the starter's nor known to be a job's
    # The children are only clients of a container engine. The uid and cgroup are the container's, if it was found.
    contained: bool = False


@dataclass(frozen=True)
class QueueEntry:
    """What the schedd has of a job. Both are 0 if it has none."""

    status: int = 0  # JobStatus
    started: int = 0  # JobCurrentStartDate


@dataclass(frozen=True)
class Silence:
    """The schedd's host does not answer at all, not even to refuse a connection."""

    has_answered_before: bool


@dataclass(frozen=True)
class AttemptState:
    """What a lead says of an attempt."""

    attempt: str
    known: bool
    ended: str = ""
    suspended: bool = False
    stalled: bool = False
    started: int = 0
    enforced: Optional[bool] = None
    verdicts: dict[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Origin:
    """The attempt that opened a connection, as the node at its source tells it."""

    attempt: str
    job: Job
    lead: str
    uid: int
    route: list[str]
    limits: Limits = Limits()
    lead_address: str = ""
    lead_incarnation: str = ""
    ended: str = ""
    run: str = ""  # if it came straight from a slot
    markers: list[str] = field(default_factory=list)  # that may be in the environment which it sends along
    marker_age: float = LONG_AGO  # of the oldest


class About(Enum):
    OPENER = "opener"
    CLIENTS = "clients"  # also who can have sent a session just now
    JOBS = "jobs"  # also each job of that user's that is there, or was within `seconds`


@dataclass(frozen=True)
class Question:
    """To the source of a connection."""

    about: About = About.OPENER
    past_login: bool = True  # its client has shown that it is past the point where it would open a control socket
    relayed: bool = False  # a jump host asks, which passes on what comes over it
    is_transport: bool = False  # it has been seen to be an ssh's own connection, and no forward
    seconds: float = 0


@dataclass(frozen=True)
class Sender:
    """Clients of one kind that can have sent a session."""

    marker: Optional[str]  # None if it cannot be read
    origin: Optional[Origin] = None
    proved: bool = False  # that they are that job's, or without an origin that they are no job's
    count: int = 1
    unnamed: str = ""  # the marker of the run that they are proved to be in, if the startd has yet to say whose that is


@dataclass(frozen=True)
class Finding:
    """Who opened a connection. The origin is proof only if there is no doubt, and the connection is not shared."""

    evidence: str
    origin: Optional[Origin] = None
    certain: bool = True
    of_starter: bool = False  # what a starter runs after the job, such as its PostCmd. It is never refused
    outside_jobs: bool = False  # its client was seen, is no job's, and has the connection to itself
    source: str = ""  # the node that says so, as the one that asked knows it
    doubt: str = ""  # why what comes over it may be others' work
    shared: bool = False  # others can use it, though it is known who opened it
    unnamed: str = ""  # as in `Sender`
    senders: list[Sender] = field(default_factory=list)
    sent: int = 0  # the bytes that had been sent over it when the senders were listed


@dataclass(frozen=True)
class NoWorker:
    """The collector knows no worker at this address, or TETHER_PEERS does not list it."""

    address: str


@dataclass(frozen=True)
class Socket:
    uid: int
    inode: int
    foreign: bool = False  # in another network namespace
    sent: int = 0  # the bytes that have been written to it
    read: int = 0
    unread: int = 0


@dataclass(frozen=True)
class Sighting:
    """A process outside every run and annex. Holders are named by their ids."""

    pid: Pid
    uid: int
    formerly_in: str = ""
    parent_in: str = ""
    namespace_of: str = ""  # the holder of the oldest process in its network namespace, unless that has a name
    marker: str = ""
    condor_above: Optional[Pid] = None  # the nearest starter, schedd or master
    in_jobs_cgroup: bool = False
    in_container: bool = False
    login: Optional[Pid] = None  # the root of the login above it
    terminal: bool = False
    session: Optional[int] = None  # its audit session, unless that is HTCondor's own
    parent: int = 0
    others_above: tuple[str, ...] = ()  # the names of its ancestors that run as another user
    cgroup: str = ""


class Program(Enum):
    SSH = "ssh"
    SSHD = "sshd"
    OTHER = "other"


@dataclass(frozen=True)
class Party:
    """A process at a connection's source: the one that holds its socket, or one whose traffic that carries."""

    program: Program = Program.OTHER
    holder: str = ""  # a run, an annex or a suspect
    seen: Optional[Sighting] = None  # unless that holder is current. With neither, the process was not found
    starter: Optional[Starter] = None  # above it, likewise
    marker: Optional[str] = None
    inbound: str = ""  # the connection of the login that it runs in
    server_since: Optional[float] = None  # as in `Joinable`
    user_is_elsewhere: bool = False
    serves: Optional[Party] = None  # the ssh whose proxy it is
    has_other_connections: bool = False
    forwards_ports: bool = False
    is_master: bool = False
    is_reachable: bool = False  # its control socket is, from outside the job
    has_command: bool = True
    clients: list[Party] = field(default_factory=list)  # that are connected to its control socket now

    def everyone(self) -> Iterator[Party]:
        yield self
        for other in filter(None, [self.serves, *self.clients]):
            yield from other.everyone()


@dataclass(frozen=True)
class Joinable:
    """The processes that may have been started through a tmux or screen server that others can reach."""

    servers_since: dict[Pid, float] = field(default_factory=dict)  # each with the time when that server began
    user_is_elsewhere: bool = False  # on this node, and outside every job


@dataclass(frozen=True)
class NewLogin:
    root: Pid
    user: str | int
    connection: str
    session: Optional[int] = None  # its audit session, if it has its own
    scope: Optional[Cgroup] = None  # of its logind session
    predates_us: bool = False  # it is older than this daemon or sshd's PAM file, so PAM could not announce it


@dataclass(frozen=True)
class Admission:
    """The answer to PAM. The defaults leave the login as it is."""

    refusal: str = ""
    marker: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    folders: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Survey:
    """What a sweep found."""

    new_starters: bool = False
    logins: list[NewLogin] = field(default_factory=list)
    outsiders: list[Sighting] = field(default_factory=list)
    namespaces: list[tuple[str, str]] = field(default_factory=list)  # each after its holder
    traced: dict[str, tuple[Holding, Holding]] = field(default_factory=dict)  # before and after


@dataclass(frozen=True)
class SlotContents:
    members: dict[Pid, int]  # with their uids
    other_starter: bool = False  # that may serve the same slot


@dataclass(frozen=True)
class Outcome:
    """Of a look at a holding, or of an act on it."""

    holding: Holding
    done: bool = True
    count: int = 0
    states: str = ""
    cpu_seconds: float = 0
    ipc: list[IpcObject] = field(default_factory=list)
    namespaces: list[str] = field(default_factory=list)
    folders: dict[str, str] = field(default_factory=dict)
    apart: Holding = field(default_factory=Holding)
