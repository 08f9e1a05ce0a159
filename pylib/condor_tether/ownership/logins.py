"""Whose a login is, and where it goes."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Optional

from ..condor.knobs import Settings
from ..linux.accounts import Account
from .records import Job, Limits


@dataclass
class Origin:
    """The attempt that opened a connection, as the node at its source tells it."""

    attempt: str
    job: Job
    lead: str
    uid: int
    route: list[str]
    limits: Limits = field(default_factory=Limits)
    lead_address: str = ""
    lead_incarnation: str = ""
    ended: str = ""
    run: str = ""  # if it came straight from a slot


@dataclass
class Finding:
    evidence: str
    origin: Optional[Origin] = None
    # False when the source did not answer or did not find the socket, which says nothing about whose it is.
    certain: bool = True


class Place(Enum):
    UNTOUCHED = "untouched"
    UNDECIDED = "undecided"
    DENIED = "denied"
    SLOT = "slot"
    ANNEX = "annex"


@dataclass(frozen=True)
class Decision:
    place: Place
    evidence: str
    origin: Optional[Origin] = field(default=None, repr=False)


def exemption(account: Account, settings: Settings) -> str:
    """Why this account's logins are never touched, or "" if they may be."""
    if account.uid == 0 or account.uid < settings.min_uid:
        return f"{account.name} is root or a system account"
    if account.name in settings.exempt_users:
        return f"{account.name} is in TETHER_EXEMPT_USERS"
    if account.groups.intersection(settings.exempt_groups):
        return f"{account.name} is in one of TETHER_EXEMPT_GROUPS"
    return ""


def decide(
    account: Account, finding: Finding, settings: Settings, node: str, may_deny: bool, has_job_here: bool
) -> Decision:
    """`may_deny` is false in audit mode, with a broken config, and for a login that is already under way."""
    origin = finding.origin
    if exempt := exemption(account, settings):
        return Decision(Place.UNTOUCHED, exempt)
    if not finding.certain:
        return Decision(Place.UNDECIDED, finding.evidence)
    if origin is None:
        if may_deny and settings.other_logins == "deny" and not has_job_here:
            return Decision(Place.DENIED, f"{account.name} has no job on {node}, and this login is not a job's")
        return Decision(Place.UNTOUCHED, finding.evidence)
    job = origin.job
    if account.uid != origin.uid and account.name != job.owner:
        return Decision(Place.UNTOUCHED, f"a job opened it, but as {account.name}, who is not that job's user")
    if may_deny and job.enforced and settings.guests == "deny" and node not in job.hosts:
        return Decision(Place.DENIED, f"job {job.id} has no slot on {node}, which takes no guests", origin)
    own_slot = origin.run and not job.parallel and not origin.ended and origin.route == [node]
    return Decision(Place.SLOT if own_slot and account.uid == origin.uid else Place.ANNEX, finding.evidence, origin)
