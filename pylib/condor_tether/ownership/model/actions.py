"""What the core returns: orders to record and to reply, questions for the sensors, and acts for the enforcer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, Optional, TypeVar, Union

from ...handles import Account, Cgroup, Holding, IpcObject, Pid
from . import facts
from .facts import Outcome
from .policy import Proof
from .records import Attempt, Job, Record
from .resources import Confinement

T = TypeVar("T")


@dataclass(frozen=True)
class Save:
    record: Record


@dataclass(frozen=True)
class Drop:
    record: Record


@dataclass(frozen=True)
class Note:
    """A line for the journal."""

    kind: str
    attempt: Optional[Attempt]
    fields: dict[str, Any]


@dataclass(frozen=True)
class Alarm:
    code: str
    subject: str
    text: str = ""  # none clears it


@dataclass(frozen=True)
class Reply:
    ticket: int
    value: Any = None


@dataclass(frozen=True)
class Tell:
    """To the nodes that watch the attempt."""

    state: facts.AttemptState


@dataclass(frozen=True)
class WakeAt:
    time: float


class Request(Generic[T]):
    """Comes back in an `Answer`, with a T or an `Unknown`."""

    alarm = "cannot-tell"  # if it keeps failing
    longest_pause = 30.0  # between two tries


@dataclass(frozen=True)
class WatchProcess(Request[bool]):
    """Answered when it has exited: whether it was seen to, rather than found gone."""

    pid: Pid
    longest_pause = 2.0


@dataclass(frozen=True)
class ListSlots(Request[facts.Snapshot]):
    enforce_if: str
    starters: list[Pid]
    longest_pause = 1.0


class FindStarters(Request[list[facts.Starter]]):
    longest_pause = 1.0


@dataclass(frozen=True)
class Sweep(Request[facts.Survey]):
    holdings: dict[str, Holding]  # of two that hold a process, the first counts
    suspects: dict[str, Holding]
    starters: set[Pid]  # that are known, like the logins
    logins: dict[Pid, str | int | None]  # each with its user, if that is only presumed
    marked_uids: set[int]  # that have a run, and so a marker
    urgent_uids: set[int]  # whose attempts have just ended
    longest_pause = 2.0

    def knows_login(self, root: Pid, user: str | int) -> bool:
        return root in self.logins and self.logins[root] in (None, user)


@dataclass(frozen=True)
class LookUpAccount(Request[Account]):
    user: str | int
    groups: tuple[str, ...]


@dataclass(frozen=True)
class AskSource(Request[Union[facts.Finding, facts.NoWorker]]):
    """Whose is this connection? A source that is not certain counts as one that has not answered."""

    connection: str
    uid: int
    question: facts.Question
    root: Optional[Pid] = None  # of a login whose client has yet to show that it is past the login
    alarm = ""


@dataclass(frozen=True)
class IsSubmitHost(Request[bool]):
    address: str
    alarm = ""


@dataclass(frozen=True)
class WhichHost(Request[str]):
    """The one of the hosts that has this address, or ""."""

    address: str
    hosts: list[str]
    alarm = ""


@dataclass(frozen=True)
class FindSocket(Request[Optional[facts.Socket]]):
    connection: str
    within: Optional[list[Holding]]  # narrows the search of other network namespaces


@dataclass(frozen=True)
class FindOpener(Request[Optional[facts.Party]]):
    socket: facts.Socket
    holdings: dict[str, Holding]
    current: set[str]  # those of them whose processes need no closer look
    question: facts.Question


@dataclass(frozen=True)
class FindJoinable(Request[facts.Joinable]):
    holding: Holding
    uid: int
    all_held: list[Holding]
    longest_pause = 1.0


@dataclass(frozen=True)
class AskMarker(Request[facts.Finding]):
    """Ask the node that the marker names which job has it."""

    marker: str
    alarm = ""


@dataclass(frozen=True)
class FindConnected(Request[list[Pid]]):
    """Once sshd has dealt with that many bytes of the connection: which of the sessions still have their client?"""

    connection: str
    sent: int
    sessions: list[Pid]
    alarm = ""
    longest_pause = 0.0


@dataclass(frozen=True)
class FindLoose(Request[dict[Pid, float]]):
    """The processes of a login, other than sshd's, that are in none of these holdings. With the time each began."""

    login: Holding
    all_held: list[Holding]


@dataclass(frozen=True)
class FindHeld(Request[bool]):
    """Is one of its processes a job's, or HTCondor's?"""

    holding: Holding
    holdings: dict[str, Holding]


@dataclass(frozen=True)
class AskSchedd(Request[Union[facts.QueueEntry, facts.Silence]]):
    job: Job


@dataclass(frozen=True)
class Judge(Request[bool]):
    """Is the expression true of this job, of which the startd has no ad?"""

    expression: str
    job: Job


@dataclass(frozen=True)
class KeepWatch(Request[None]):
    """Send the lead this node's figures, and listen for that long. What it says comes as `LeadSaid`."""

    attempt: Attempt
    seconds: float
    alarm = ""
    longest_pause = 2.0


@dataclass(frozen=True)
class SignOff(Request[None]):
    attempt: Attempt


@dataclass(frozen=True)
class AwaitRunsOn(Request[None]):
    """Answered when every run of the attempt on that host is over."""

    host: str
    attempt: str
    alarm = ""
    longest_pause = 4.0


@dataclass(frozen=True)
class AwaitCleanAt(Request[None]):
    """Answered when the job's previous lead says that its earlier attempts are gone."""

    host: str
    job: Job
    seconds: float


@dataclass(frozen=True)
class LookInSlot(Request[facts.SlotContents]):
    holding: Holding
    slot: str
    starter: Pid


@dataclass(frozen=True)
class AwaitQuiet(Request[Outcome]):
    """Done if, within that time, only sshd's own processes are left."""

    holding: Holding
    seconds: float


@dataclass(frozen=True)
class ListProcesses(Request[Outcome]):
    """Name its processes in journal lines like this one."""

    holding: Holding
    line: Note


@dataclass(frozen=True)
class MeasureMemory(Request[tuple[int, int]]):
    """What the slots use together, and what the annex uses."""

    slots: list[Holding]
    annex: Holding


class Act(Request[Outcome]):
    """Only the enforcer carries one out."""

    alarm = "act-failed"
    longest_pause = 5.0


@dataclass(frozen=True)
class MakeCgroup(Act):
    name: str
    uid: int
    former: Optional[Cgroup] = None  # is kept if it is still there, wherever that is


@dataclass(frozen=True)
class RemoveCgroup(Act):
    """Done if the holding was empty."""

    holding: Holding


@dataclass(frozen=True)
class MakeFolders(Act):
    """A new and empty one inside each of these."""

    parents: tuple[str, ...]
    proof: Proof


@dataclass(frozen=True)
class RemoveFolders(Act):
    """Those of an annex that is empty."""

    paths: list[str]


@dataclass(frozen=True)
class Admit(Act):
    """Move these, their descendants and the session into a cgroup of ours. What cannot be moved is followed.

    Not done if that cgroup is gone.
    """

    holding: Holding
    roots: list[Pid]
    session: Optional[int] = None
    ticket: Optional[int] = None  # while this caller waits, the one root has started nothing
    proof: Optional[Proof] = None
    pin_to: Confinement = Confinement()  # they get its CPUs and OOM score, if the proof allows
    scope: Optional[Cgroup] = None  # a logind session that must not be left empty
    are_strays: bool = False  # those lose the limits that they had, so they are moved only if the proof allows


@dataclass(frozen=True)
class MoveToSlot(Act):
    """HTCondor kills what is in its cgroups, so to move a login there is to enforce."""

    cgroup: Cgroup
    mains: list[Pid]  # while one of these lives, the cgroup is not yet the next job's
    root: Pid
    ticket: int
    proof: Proof
    pin_to: Confinement = Confinement()


@dataclass(frozen=True)
class SetApart(Act):
    """Move them to a cgroup that has no limits and is never ended, and lift what the annex had put on them."""

    holding: Holding
    spared: Holding
    name: str
    former: Confinement
    thaw: bool


@dataclass(frozen=True)
class Enclose(Act):
    """Move a session that has started nothing yet into a cgroup below its own, which changes none of its limits."""

    root: Pid
    name: str


@dataclass(frozen=True)
class Regulate(Act):
    holding: Holding
    wanted: Confinement
    former: Confinement
    frozen: bool
    thaw: bool
    shrink_to: Optional[int]  # bytes. The kernel swaps out or kills what is beyond them now
    proof: Proof


@dataclass(frozen=True)
class Signal(Act):
    holding: Holding
    number: int
    older_ipc: list[IpcObject]
    proof: Proof
    line: Optional[Note]
    warning: str = ""  # for their terminals, first


@dataclass(frozen=True)
class Kill(Act):
    """Done if the holding is empty afterwards. Before the grace period is over, only sshd's own may be killed."""

    holding: Holding
    grace_over: bool
    proof: Proof
    line: Optional[Note]


@dataclass(frozen=True)
class ClearIpc(Act):
    objects: list[IpcObject]
    proof: Proof
    line: Note


@dataclass(frozen=True)
class Refuse(Act):
    """A login, a session, or with no root a job that is about to start. Done unless its caller has gone on."""

    root: Optional[Pid]
    ticket: int
    proof: Proof
    line: Note
    by_signal: bool = False  # for a session, which `sshrc` cannot stop. Otherwise the caller applies it


@dataclass(frozen=True)
class HoldJob(Act):
    """Of a starter whose wrapper could not execute the job, and still waits."""

    starter: Pid
    reason: str
    errno: int
    ticket: int


Action = Union[Save, Drop, Note, Alarm, Reply, Tell, WakeAt, Request[Any]]
