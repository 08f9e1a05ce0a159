"""What the sensors and the peers report."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Optional

from ..handles import Cgroup, Holding, IpcObject, Pid
from .records import LONG_AGO, Door, Job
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


@dataclass(frozen=True)
class Snapshot:
    slots: list[Slot]
    starters: list[Pid]  # of those that were asked about, the ones that outlived the startd's answer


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


class Queue(Enum):
    """What the schedd says of an attempt."""

    RUNNING = "running"
    RESTARTED = "restarted"
    NOT_RUNNING = "not-running"
    UNREACHABLE = "unreachable"  # its host, which this node could reach before, does not answer at all


@dataclass(frozen=True)
class State:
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


@dataclass(frozen=True)
class Client:
    """An ssh process."""

    pid: Pid
    holder: str
    age: float
    hosts: list[str]  # the names of the one on which it wants a session
    terminal: bool = False
    connecting: bool = False  # it has not yet asked for its session
    past: bool = False  # as it was when it started. It may have exited


@dataclass(frozen=True)
class Lost:
    """Of a session that has lost its client."""

    age: float
    connection: str  # empty if the one who asks knows that its master was on the node that is asked


@dataclass(frozen=True)
class Finding:
    evidence: str
    origin: Optional[Origin] = None
    certain: bool = True
    of_starter: bool = False  # HTCondor's own work for a job, such as its PostCmd
    source: str = ""  # the node that says so, as the one that asked knows it
    door: Optional[Door] = None
    shared: bool = False  # others could use the connection as well
    doubt: str = ""  # why they may have done so
    clients: list[Client] = field(default_factory=list)  # that have the marker which was asked about


@dataclass(frozen=True)
class Socket:
    uid: int
    inode: int
    cgroup_id: int
    foreign: bool = False  # in another network namespace
    unsent: int = 0  # bytes


@dataclass(frozen=True)
class Sighting:
    """A process outside every run and annex. Holders are named by their ids."""

    pid: Pid
    uid: int
    formerly_in: str = ""
    parent_in: str = ""
    namespace_of: str = ""
    marker: str = ""
    condor_above: Optional[Pid] = None  # the nearest starter, schedd or master
    in_jobs_cgroup: bool = False
    in_container: bool = False
    login: Optional[Pid] = None  # the root of the login above it
    terminal: bool = False
    session: Optional[int] = None  # its audit session, unless that is HTCondor's own
    under_atd: bool = False
    in_user_scope: bool = False  # as `systemd-run --user --scope` makes
    orphan: bool = False


class Access(Enum):
    """How a process stands to the ssh connection whose socket it holds."""

    CLIENT = "client"
    MASTER = "master"  # a client with a control socket that the user's other processes can reach
    FORWARD = "forward"  # sshd, for a client on the node that its own login came from
    OTHER = "other"  # an ssh library, or a proxy for a client


@dataclass(frozen=True)
class SocketOwner:
    process: Sighting
    holder: str = ""
    starter: Optional[Starter] = None  # above it
    access: Access = Access.CLIENT
    since: float = 0  # when it started
    server_since: Optional[float] = None  # when a tmux or screen server above it did, if others can join that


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
    cpus: int = 0
    gpus: Optional[Gpus] = None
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
