"""TETHER_OTHER_LOGINS = adopt: a person's logins get what her jobs here have, and end with the last of them.

They are held like a job's, in the annex of an attempt that stands for her and is known to this node alone.
"""

from __future__ import annotations

from ...handles import Account, Pid
from ..ending import confinement
from ..lifetime import attempts, runs
from ..model.facts import NoStartd, Origin, Snapshot
from ..model.node import Node
from ..model.records import PERSON, Attempt, Job

ASK_AGAIN_AFTER = 2


def origin_for(node: Node, account: Account, root: Pid) -> Origin | None:
    """For a person's login. None unless one of her jobs here is enforced."""
    if not any(node.policy.covers(attempt.job) for attempt in node.jobs_of(account)):
        return None
    verdicts = {node.policy.settings.enforce_if: True}
    job = Job(PERSON, "", str(account.uid), account.name, [f"{PERSON}@{node.name}"], verdicts=verdicts)
    live = next((attempt.id for attempt in node.attempts_of(job.key) if not attempt.ended), "")
    return Origin(live or f"{PERSON}{root.number}x{root.start}", job, node.name, account.uid, [])


def advance(node: Node, attempt: Attempt) -> None:
    if attempt.ended:
        return
    node.wake_on_change(attempt)
    account = Account(attempt.job.owner, int(attempt.job.user))
    jobs = [job for job in node.jobs_of(account) if node.has_slots(job)]
    verdicts = {node.policy.covers(job.job) for job in jobs if node.policy.verdict(job.job) is not None}
    if verdicts:
        attempts.amend(node, attempt, {node.policy.settings.enforce_if: True in verdicts})
    slots = {run.starter: run for job in jobs for run in node.runs_of(job) if not run.slot_lost}
    shares = [confinement.share_of(run) for run in slots.values()]
    for annex in node.annexes_of(attempt):
        if shares and shares != annex.shares:
            annex.shares = shares
            node.touch(annex)
    # A starter outlives its job's run, and may run it again.
    if jobs or any(run.uid == account.uid for run in node.latest.values()):
        attempt.slots_since = 0
        return
    attempt.slots_since = attempt.slots_since or node.now
    told = runs.slots(node, attempt, attempt.slots_since)
    owners = {slot.job.owner for slot in told.slots if slot.job} if isinstance(told, Snapshot) else None
    if isinstance(told, NoStartd) or (owners is not None and account.name not in owners):
        attempts.end(node, attempt, "last-job-ended")
    elif told:
        attempt.slots_since = node.now + ASK_AGAIN_AFTER
        node.before(attempt.slots_since, attempt)
