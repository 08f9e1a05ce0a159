"""TETHER_OTHER_LOGINS = adopt: a person's logins get what her jobs here have, and end with the last of them.

They are held like a job's, in the annex of an attempt that stands for her and is known to this node alone.
"""

from __future__ import annotations

from functools import partial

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


async def end_with_her_jobs(node: Node, attempt: Attempt) -> None:
    account = Account(attempt.job.owner, int(attempt.job.user))

    def has_jobs() -> bool:
        jobs = [job for job in node.jobs_of(account) if node.has_slots(job)]
        _take_after(node, attempt, jobs)
        # A starter outlives its job's run, and may run it again.
        return bool(jobs) or any(run.uid == account.uid for run in node.latest.values())

    while True:
        await node.until(lambda: not has_jobs())
        # If a job comes while the startd is being asked, its answer is outdated.
        told = await node.until(partial(lambda since: has_jobs() or runs.slots(node, node.task, since), node.now))
        owners = {slot.job.owner for slot in told.slots if slot.job} if isinstance(told, Snapshot) else None
        if isinstance(told, NoStartd) or (owners is not None and account.name not in owners):
            attempts.end(node, attempt, "last-job-ended")
            return
        await node.until(has_jobs, node.now + ASK_AGAIN_AFTER)


def _take_after(node: Node, attempt: Attempt, jobs: list[Attempt]) -> None:
    """Her logins are enforced if one of her jobs is, and get what the slots of those have."""
    verdicts = {node.policy.covers(job.job) for job in jobs if node.policy.verdict(job.job) is not None}
    if verdicts:
        attempts.amend(node, attempt, {node.policy.settings.enforce_if: True in verdicts})
    slots = {run.starter: run for job in jobs for run in node.runs_of(job) if not run.slot_lost}
    for annex in node.annexes_of(attempt) if slots else ():
        confinement.give_shares(node, annex, [confinement.share_of(run) for run in slots.values()])
