"""A look through all processes, for starters, logins and strays that no event has told of.

After each, old records are forgotten. They are kept for a while, within a bound that each user has a share of.
"""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Callable, TypeVar

from ..attribution import logins, strays
from ..ending import annexes, suspects
from ..lifetime import attempts, runs
from ..model.actions import Sweep
from ..model.facts import Survey, Unknown
from ..model.node import Node
from ..model.records import Annex, AnnexState, Attempt, Holder, Run

# An ended run's marker still claims strays for this long, and an ended attempt is still known.
LINGER = 600
MOST_LINGERING = 256

Ended = TypeVar("Ended", Run, Attempt)


async def keep_sweeping(node: Node) -> None:
    while True:
        await node.until(lambda: node.shared(node.task, node.sweep_at, Sweep, _question), on=node.task)
        node.sweep_at = node.now + (1 if node.is_failing(Sweep) else node.policy.settings.sweep_interval)


async def sweep(node: Node, since: float) -> Survey | Unknown:
    return await node.shared_answer(since, Sweep, _question)


def _question(node: Node) -> tuple[Sweep, Callable[[Survey], None]]:
    # What is in an ended run's cgroup may be the slot's next job.
    holders = [holder for holder in node.holders() if isinstance(holder, Annex) or not holder.starter_gone]
    ending = [attempt for attempt in node.attempts.values() if attempt.ended and not attempt.settled]
    marked: list[Holder] = [*node.runs.values(), *(annex for annex in node.annexes.values() if annex.markers)]
    request = Sweep(
        holdings={holder.id: holder.holding for holder in holders},
        suspects={suspect.id: suspect.holding for suspect in node.suspects.values()},
        starters={run.starter for run in node.live_runs() if run.uid},
        logins={root: login.presumed_user for root, login in node.logins.items()},
        marked_uids={holder.uid for holder in marked} - {0},
        urgent_uids={part.uid for attempt in ending for part in node.parts.get(attempt.id, ())} - {0},
    )
    return request, partial(_swept, node, node.now)


def _swept(node: Node, asked: float, survey: Survey) -> None:
    node.swept_at = node.now
    for holder_id, (before, after) in survey.traced.items():
        if holder := node.holder(holder_id) or node.suspects.get(holder_id):
            node.retrace(holder, before, after)
    # Not at every job's end: most starters found then are about to announce themselves.
    node.new_starters = node.new_starters or survey.new_starters
    if asked >= node.sweep_at and (node.new_starters or any(map(runs.may_have_more, node.live_runs()))):
        node.new_starters = False
        runs.discover_at(node, node.now)
    for seen in survey.logins:
        logins.found(node, seen)
    for holder_id, namespace in survey.namespaces:
        attempt = node.attempts.get(holder.attempt) if (holder := node.holder(holder_id)) else None
        if attempt and not (isinstance(holder, Run) and holder.contained):  # a container's namespace is its engine's
            attempts.keep_namespaces(node, attempt, [namespace])
    strays.claim_all(node, survey.outsiders)
    for suspect in [it for it in node.suspects.values() if it.id not in node.unclaimed]:
        node.keep_going(suspect, suspects.review)
    for annex in [*node.annexes.values(), *node.unclaimed.values()]:
        annexes.review(node, annex)
    _forget(node)


def _forget(node: Node) -> None:
    for run in node.runs.values():
        runs.forget_cgroup(node, run)
    for uid in [uid for uid, time in node.visits.items() if uid and node.now - time > LINGER]:
        node.visits[0] = max(node.visits[0], node.visits.pop(uid))
    _drop_records(node)
    in_use = {holder.uid for holder in node.holders()}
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
