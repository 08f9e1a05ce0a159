"""When an annex ends though its job goes on: the job has lost its slots on this node, or root says so."""

from __future__ import annotations

from ..lifetime import runs
from ..model.events import EndJob
from ..model.facts import Slot, Snapshot
from ..model.node import Node
from ..model.records import BY_ROOT, EVICTIONS, AnnexState, Attempt, Run
from . import annexes

FIRST_PAUSE, LONGEST_PAUSE = 1, 10


def vacated(node: Node, attempt: Attempt) -> list[Run]:
    """Its slots here that have no starter any more, and that HTCondor may therefore take back."""
    if attempt.ended or not attempt.job.parallel:
        return []
    return [run for run in node.runs_of(attempt) if run.starter_gone and not run.slot_lost]


async def watch_slots(node: Node, attempt: Attempt) -> None:
    since = 0.0
    while empty := vacated(node, attempt):
        await look(node, [attempt], max(since, *(run.ended_at for run in empty)))
        latest = max((run.ended_at for run in vacated(node, attempt)), default=0)
        # On a grid, so that all of a node's jobs share one question.
        pause = FIRST_PAUSE if node.now - latest < LONGEST_PAUSE else LONGEST_PAUSE
        since = (node.now // pause + 1) * pause
        await node.until(lambda: not vacated(node, attempt), since, on=attempt)


async def look(node: Node, attempts: list[Attempt], since: float) -> None:
    if isinstance(told := await runs.list_slots(node, since), Snapshot):
        for attempt in attempts:
            # The answer describes the slots as they were at some time after `since`.
            empty = [run for run in vacated(node, attempt) if run.ended_at <= since]
            for run, why in [(run, _why_lost(run, attempt, empty, told.slots)) for run in empty]:
                if why:
                    _lose(node, attempt, run, why)


def _why_lost(run: Run, attempt: Attempt, empty: list[Run], slots: list[Slot]) -> str:
    """A claim that has merely run out is no loss: HTCondor ends an idle one after CLAIM_WORKLIFE, in a healthy job."""
    by_name = {slot.name: slot for slot in slots}

    def is_kept(slot: Slot | None) -> bool:
        return bool(slot and slot.claimed and (not slot.job or slot.job.key == attempt.job.key))

    own = by_name.get(run.slot_name)
    parent = next((slot for slot in slots if slot.partitionable and slot.id == run.slot_id), None)
    if is_kept(own) or not (place := parent or own):
        return ""
    if place.draining:
        return "drained"
    if not parent:
        return "reused" if place.job else ""
    # A dynamic slot that is neither claimed nor gone has not yet given back what it had.
    if any(slot.id == parent.id and not (slot.partitionable or slot.claimed) for slot in slots):
        return ""
    returned = [other for other in empty if other.slot_id == parent.id and not is_kept(by_name.get(other.slot_name))]
    free_gpus = set(parent.gpus.uuids if parent.gpus else ())
    still_free = (
        sum(other.limits.cpus for other in returned) <= parent.limits.cpus
        and sum(other.limits.memory_mb for other in returned) <= parent.limits.memory_mb
        and free_gpus.issuperset(run.gpus.uuids if run.gpus else ())
    )
    return "" if still_free else "reused"


def lose_all(node: Node, why: str) -> None:
    for attempt in node.attempts.values():
        for run in vacated(node, attempt):
            _lose(node, attempt, run, why)


def _lose(node: Node, attempt: Attempt, run: Run, why: str) -> None:
    """While the job keeps one slot here, nobody can tell which ranks were the lost one's. They share what is left."""
    runs.lose_slot(node, run)
    node.note("slot-lost", attempt, slot=run.slot_name, reason=why, evidence=EVICTIONS[why])
    if not node.has_slots(attempt):
        for annex in node.annexes_of(attempt):
            annexes.evict(node, annex, why)


async def end_job(node: Node, order: EndJob) -> str:
    """Root's `condor-tether end --job`. Returns "" once it is carried out, or else why it was not."""

    def is_stuck() -> bool:
        return any(annex.state is AnnexState.UNKILLABLE for annex in evicted)

    own = [annex for annex in node.annexes.values() if annex.attempt in order.attempts]
    evicted = [annex for annex in own if annexes.evict(node, annex, BY_ROOT)]
    await node.until(lambda: is_stuck() or not any(annex.evicted for annex in evicted))
    if is_stuck():
        return "some processes cannot be killed"
    objections = (node.policy.objection(annexes.proof_of(node, node.task, annex, BY_ROOT)) for annex in evicted)
    return next((why for why in objections if why and isinstance(why, str)), "")
