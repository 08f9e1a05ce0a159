"""What the core takes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Optional

from ...handles import Holding, Pid
from .actions import Request
from .facts import AttemptState, NewLogin, Question, Starter
from .policy import Policy
from .records import LONG_AGO, Record, Report, Suspect


class Event:
    pass


class Tick(Event):
    """The time of a `WakeAt` has come."""


@dataclass(frozen=True)
class Restored(Event):
    records: list[Record]
    policy: Policy
    deaf_seconds: float = LONG_AGO  # for which sessions have gone ahead unannounced


@dataclass(frozen=True)
class Configured(Event):
    policy: Policy


@dataclass(frozen=True)
class Answer(Event):
    request: Request[Any]
    result: Any


@dataclass(frozen=True)
class Call(Event):
    ticket: int  # of a caller that waits for a `Reply`


@dataclass(frozen=True)
class RunStarting(Call):
    """The wrapper has called, or without one the prepare hook."""

    starter: Starter
    wrapper: Optional[Pid] = None
    hint: str = ""
    chirp: str = ""


@dataclass(frozen=True)
class StartFailed(Call):
    starter: Starter
    wrapper: Pid
    reason: str
    errno: int


@dataclass(frozen=True)
class LoginOpened(Call):
    login: NewLogin
    source_silent: bool = False


@dataclass(frozen=True)
class LoginMissed(Event):
    """One has gone ahead that we could not look at, or any may have while the daemon stood still for that long."""

    seconds: float = 0


@dataclass(frozen=True)
class SessionOpened(Call):
    """sshd's `sshrc` has called, before the session's command."""

    session: NewLogin
    carrier: Optional[NewLogin]  # its connection, unless that has closed already. sshd runs the command all the same
    holder: str = ""  # the run or annex that it is in
    marker: str = ""
    job_ticket: str = ""  # a marker too, in a variable that only an ssh inside that job sends
    source_silent: bool = False
    named_silent: bool = False  # the node that its ticket or its marker names


@dataclass(frozen=True)
class WhoseMarker(Call):
    marker: str


@dataclass(frozen=True)
class WhoseConnection(Call):
    connection: str
    question: Question = field(default_factory=Question)
    uid: Optional[int] = None  # only in the network namespaces of this user's jobs
    may_be_a_container: bool = False  # no wrapper announces one, so its job may not be known yet


@dataclass(frozen=True)
class Watched(Call):
    attempt: str
    node: str
    report: Optional[Report]  # None unless it is known to come from that node's daemon


@dataclass(frozen=True)
class LeadSaid(Event):
    node: str
    incarnation: str
    state: AttemptState


@dataclass(frozen=True)
class AwaitingRuns(Call):
    attempt: str


@dataclass(frozen=True)
class AwaitingClean(Call):
    """Until the job's ended attempts, and those from before `started`, are gone on every node."""

    job_key: str
    started: int
    seconds: Optional[float] = None


class AwaitingNames(Call):
    """Until the startd has said whose each live run is."""


@dataclass(frozen=True)
class EndSuspect(Call):
    suspect: str
    line: dict[str, Any]
    unowned: Optional[Suspect] = None  # in its place: processes that nothing ties to a job


@dataclass(frozen=True)
class EndJob(Call):
    attempts: list[str]


@dataclass(frozen=True)
class Stopping(Call):
    fast: bool
    startd_gone: bool


@dataclass(frozen=True)
class CallerLeft(Event):
    ticket: int


@dataclass(frozen=True)
class Measured(Event):
    holder: str
    figures: dict[str, Any]  # fields of Usage
    save: bool = False
    traced: Optional[tuple[Holding, Holding]] = None


@dataclass(frozen=True)
class Observed(Event):
    """At its lead: whether node 0's processes are stopped, and whether every node is idle."""

    attempt: str
    stopped: bool
    stalled: bool
