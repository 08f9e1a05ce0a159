"""Logins, sessions and strays, while it is being decided whose they are. None of this is saved."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from ...handles import Account, Holding, Pid
from .facts import Finding, NewLogin
from .records import Annex, Attempt, Holder
from .scheduler import Task


class Place(Enum):
    UNTOUCHED = "untouched"
    DENIED = "denied"
    SLOT = "slot"
    ANNEX = "annex"


@dataclass(eq=False)
class Login:
    """A connection, or one session of a connection that is nobody's."""

    seen: NewLogin
    since: float
    # While sshd waits for the reply to this, it has started nothing yet.
    ticket: int | None = None
    found: bool = False  # among the processes, and not announced
    carrier: Login | None = None  # of a session
    marker: str = ""  # that a session has brought
    held_by: str = ""  # the annex of her adopted logins, if a session has come in that
    heard: bool = False  # one of its sessions has been announced
    started: Holding = field(default_factory=Holding)  # by a session, while it was a suspect
    task: Task[None] | None = None
    account: Account | None = None
    finding: Finding | None = None
    evidence: str = "it is being traced"
    attempt: Attempt | None = None
    annex: Annex | None = None
    place: Place | None = None  # once all is done
    closed: bool = False

    @property
    def user(self) -> Account:
        assert self.account
        return self.account

    @property
    def address(self) -> str:
        return self.seen.connection.partition(" ")[0]

    @property
    def lineage(self) -> Holding:
        return self.started.following([self.seen.root], self.seen.session)

    @property
    def is_loose(self) -> bool:
        """What it starts is, so far, no job's."""
        return not self.attempt or self.attempt.job.is_person or self.place is Place.UNTOUCHED

    @property
    def presumed_user(self) -> str | int | None:
        """None once it is settled. Until a user has authenticated, sshd's child runs as an account of sshd's own."""
        return self.seen.user if self.found and not self.attempt else None


@dataclass(eq=False)
class Look:
    """One at a connection's clients. All the sessions that came before it share it, however many they are."""

    sessions: list[Login]
    finding: Finding | None = None  # None if the source could not tell
    connected: list[Login] | None = None  # those that still had their client afterwards
    done: bool = False


@dataclass(eq=False)
class Claim:
    holder: Holder
    uid: int
    evidence: str
    proof: bool = True  # without it, they only become a suspect
    movable: bool = True
    pids: list[Pid] = field(default_factory=list)
