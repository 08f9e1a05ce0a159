"""What the core takes. One with a ticket is a caller that waits for a `Reply`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Optional

from ..handles import Holding, Pid
from .actions import Request
from .facts import Lost, NewLogin, Starter, State
from .policy import Policy
from .records import Door, Record, Report, Suspect


class Event:
    pass


class Tick(Event):
    """The time of a `WakeAt` has come."""


@dataclass(frozen=True)
class Restored(Event):
    records: list[Record]
    policy: Policy


@dataclass(frozen=True)
class Configured(Event):
    policy: Policy


@dataclass(frozen=True)
class Answer(Event):
    request: Request[Any]
    result: Any


@dataclass(frozen=True)
class RunStarting(Event):
    """The wrapper has called, or without one the prepare hook."""

    ticket: int
    starter: Starter
    wrapper: Optional[Pid] = None
    hint: str = ""
    chirp: str = ""


@dataclass(frozen=True)
class StartFailed(Event):
    ticket: int
    starter: Starter
    wrapper: Pid
    reason: str
    errno: int


@dataclass(frozen=True)
class LoginOpened(Event):
    ticket: int
    login: NewLogin
    source_silent: bool = False
    can_refuse: bool = True  # the module can. Behind the pam_exec line, only a signal stops the login


@dataclass(frozen=True)
class SessionOpened(Event):
    """sshd's `sshrc` has called, before the session's command."""

    ticket: int
    session: NewLogin
    carrier: NewLogin  # its connection
    uid: int
    marker: str
    began: float
    connected: float  # when its connection began
    terminal: bool = False
    in_annex: bool = False


@dataclass(frozen=True)
class SessionCutOff(Event):
    """The same, but its connection has closed already. sshd runs the command all the same."""

    ticket: int
    session: NewLogin
    uid: int
    marker: str
    began: float


@dataclass(frozen=True)
class SessionMissed(Event):
    """One with a marker has gone ahead, and could not be looked at."""

    uid: int


@dataclass(frozen=True)
class WhoseMarker(Event):
    ticket: int
    marker: str
    uid: int
    lost: Optional[Lost] = None


@dataclass(frozen=True)
class WhoseConnection(Event):
    ticket: int
    connection: str
    uid: Optional[int] = None  # only in the network namespaces of this user's jobs


@dataclass(frozen=True)
class AwaitingCompany(Event):
    ticket: int
    door: Door
    seconds: float
    relayed: bool = False


@dataclass(frozen=True)
class ClientStarted(Event):
    """Of ssh, tmux or screen."""

    uid: Optional[int]  # None if some start may have been missed
    holder: str
    time: float
    joins: bool = False  # tmux or screen


@dataclass(frozen=True)
class Watched(Event):
    ticket: int
    attempt: str
    node: str
    report: Optional[Report]  # None unless it is known to come from that node's daemon


@dataclass(frozen=True)
class LeadSaid(Event):
    node: str
    incarnation: str
    state: State


@dataclass(frozen=True)
class AwaitingRuns(Event):
    ticket: int
    attempt: str


@dataclass(frozen=True)
class AwaitingClean(Event):
    """Until the job's ended attempts, and those from before `started`, are gone on every node."""

    ticket: int
    job_key: str
    started: int
    seconds: Optional[float] = None


@dataclass(frozen=True)
class AwaitingNames(Event):
    ticket: int


@dataclass(frozen=True)
class EndSuspect(Event):
    ticket: int
    suspect: str
    line: dict[str, Any]
    unowned: Optional[Suspect] = None  # in its place: processes that nothing ties to a job


@dataclass(frozen=True)
class EndJob(Event):
    ticket: int
    attempts: list[str]


@dataclass(frozen=True)
class Stopping(Event):
    ticket: int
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
