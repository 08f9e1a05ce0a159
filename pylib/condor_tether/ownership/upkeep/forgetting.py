"""Records of what has ended are kept for a while, within a bound that each user has a share of."""

from __future__ import annotations

from collections import Counter
from typing import TypeVar

from ..lifetime import runs
from ..model.node import Node
from ..model.records import AnnexState, Attempt, Run

# An ended run's marker still claims strays for this long, and an ended attempt is still known.
LINGER = 600
MOST_LINGERING = 256

Ended = TypeVar("Ended", Run, Attempt)


def forget(node: Node) -> None:
    for run in node.runs.values():
        runs.forget_cgroup(node, run)
    for uid in [uid for uid, time in node.visits.items() if uid and node.now - time > LINGER]:
        node.visits[0] = max(node.visits[0], node.visits.pop(uid))
    _drop_records(node)
    in_use = {holder.uid for holder in node.holders()}
    node.last_use = {uid: time for uid, time in node.last_use.items() if uid in in_use or not uid}
    node.accounts = {uid: account for uid, account in node.accounts.items() if uid in in_use}


def _drop_records(node: Node) -> None:
    held = {annex.attempt for annex in node.annexes.values() if annex.state is not AnnexState.CLOSED}
    held |= {annex.attempt for annex in node.annexes.values() if annex.bounds.spent_folders}
    held |= {attempt.id for attempt in node.attempts.values() if not attempt.settled or node.tasks_of(attempt)}
    claimed = {claim.holder for claim in node.claims}
    superseded = [run for run in node.runs.values() if node.latest.get(run.starter) is not run and run not in claimed]
    ours = [run for run in superseded if run.starter_gone and not run.emptied and run.holding.cgroup]
    kept = {run for run in ours if run.holding.cgroup and run.holding.cgroup.ours}
    for run in _stale(node, [run for run in superseded if run.attempt not in held and run not in kept]):
        if run.attempt:
            node.parts[run.attempt].remove(run)
        node.drop(node.runs.pop(run.id))
    held |= {run.attempt for run in node.runs.values()} | {holder.attempt for holder in claimed}
    held |= {name for suspect in node.suspects.values() for name in suspect.attempts}
    for attempt in _stale(node, [attempt for attempt in node.attempts.values() if attempt.id not in held]):
        for annex in node.parts.pop(attempt.id, ()):
            node.drop(node.annexes.pop(annex.id))
        node.drop(node.attempts.pop(attempt.id))


def _stale(node: Node, records: list[Ended]) -> list[Ended]:
    """Where there are too many, those of the user who has the most go first."""
    ranks: Counter[object] = Counter()
    ranked = []
    for record in sorted(records, key=lambda record: -record.ended_at):
        user = record.uid if isinstance(record, Run) else record.job.user
        ranks[user] += 1
        ranked.append((ranks[user], record))
    in_order = enumerate(record for _, record in sorted(ranked, key=lambda pair: pair[0]))
    return [record for place, record in in_order if place >= MOST_LINGERING or node.now - record.ended_at > LINGER]
