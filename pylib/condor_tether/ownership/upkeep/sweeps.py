"""A look through all processes, for starters, logins and strays that no event has told of."""

from __future__ import annotations

from functools import partial
from typing import Callable

from ..attribution import logins, strays
from ..ending import annexes, suspects
from ..lifetime import attempts, runs
from ..model.actions import Sweep
from ..model.facts import Survey, Unknown
from ..model.node import Node
from ..model.records import Annex, Holder, Run
from . import forgetting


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
        slots={run.id for run in node.live_runs()},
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
    forgetting.forget(node)
