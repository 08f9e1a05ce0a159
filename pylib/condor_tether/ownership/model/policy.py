"""Whether the site allows an act. The core asks before it orders one, and the enforcer again as it acts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional

from ...handles import CGROUP_PREFIX, Account, Cgroup, Pid
from ...knobs import Settings
from .facts import Unknown
from .records import Job
from .resources import SlotRules


@dataclass(frozen=True)
class Proof:
    """Whose the target of an act is, and why it may be ended."""

    account: Account
    job: Optional[Job] = None
    ended: str = ""  # why the job's attempt is over, or its time on this node
    by_root: bool = False  # `condor-tether end`
    attempt: str = ""  # with the account, it names one annex
    logins: tuple[Pid, ...] = ()  # the sshd processes that were let into that annex

    def is_for(self, cgroup: Cgroup) -> bool:
        """Root can also end an annex whose attempt is not known."""
        attempt, _, uid = cgroup.path.rpartition(f"/{CGROUP_PREFIX}")[2].rpartition("_")
        named = attempt == self.attempt if self.attempt else self.by_root
        return cgroup.ours and named and uid == str(self.account.uid)


@dataclass(frozen=True)
class Policy:
    settings: Settings
    off: bool = False
    broken: bool = False  # some knob is wrong, and these are the last good settings
    slot_rules: SlotRules = SlotRules()

    @property
    def enforcing(self) -> bool:
        return self.settings.mode == "enforce" and not self.off

    @property
    def may_deny(self) -> bool:
        denies = (self.settings.other_logins, self.settings.guests) != ("allow", "allow")
        return self.enforcing and not self.broken and denies

    def grace(self, job: Job) -> int:
        return self.settings.kill_grace if job.grace is None else job.grace

    def verdict(self, job: Job) -> bool | None:
        """Of this node's TETHER_ENFORCE_IF as it is now. What an earlier expression gave does not count."""
        if job.is_person:
            return self.settings.other_logins == "adopt" and job.verdicts.get(self.settings.enforce_if, False)
        return job.verdicts.get(self.settings.enforce_if) if self.settings.enforce_if else True

    def covers(self, job: Job) -> bool:
        return job.enforced and self.verdict(job) is True

    def exemption(self, account: Account, in_a_job: bool = False) -> str | Unknown:
        """Why this account is not touched, or "" if it may be. A low uid spares only what is no job's."""
        settings, name = self.settings, account.name or f"uid {account.uid}"
        if account.uid == 0 or name == "sshd":  # a login runs as that until it has authenticated
            return f"{name} is root or a system account"
        if name in settings.exempt_users or str(account.uid) in settings.exempt_users:
            return f"{name} is in TETHER_EXEMPT_USERS"
        if any(group in settings.exempt_groups for group in account.groups):
            return f"{name} is in one of TETHER_EXEMPT_GROUPS"
        if (settings.exempt_users and not account.name) or not {*settings.exempt_groups} <= {*account.groups_asked}:
            return Unknown(f"{name} has not been looked up")
        return "" if in_a_job or account.uid >= settings.min_uid else f"{name} is root or a system account"

    def objection(self, proof: Proof) -> str | Unknown:
        """Why nothing may be done on this proof, or "" if it may."""
        if self.off:
            return "condor-tether is switched off"
        if not (self.enforcing or proof.by_root):
            return "the mode is audit"
        if proof.job and not proof.by_root and not self.covers(proof.job):
            undecided = proof.job.enforced and self.verdict(proof.job) is None
            return Unknown("TETHER_ENFORCE_IF has not been evaluated") if undecided else "the job is audited"
        return self.exemption(proof.account, bool(proof.job and not proof.job.is_person))
