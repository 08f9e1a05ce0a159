"""An ended attempt's last steps: find its strays, wait for its annexes, and then tell its lead or sum it up."""

from __future__ import annotations

from dataclasses import asdict

from ..attribution import strays
from ..lifetime import attempts
from ..model.actions import SignOff
from ..model.facts import Unknown
from ..model.node import Node
from ..model.records import Annex, AnnexState, Attempt
from ..model.scheduler import Task
from . import sweeps

# An attempt's ranks get the cores first, to exit.
SWEEP_AFTER_SIGNAL = 0.03
SWEEP_AGAIN_AFTER = 1
_AT_REST = (AnnexState.LEFT, AnnexState.UNKILLABLE, AnnexState.CLOSED)


async def settle(node: Node, attempt: Attempt) -> None:
    def is_signalled(annex: Annex) -> bool:
        is_crowd = annex.ending and node.before(annex.crowd_until, node.task)
        return annex.state not in (AnnexState.OPEN, AnnexState.SIGNALLING) and not is_crowd

    await node.until(lambda: all(map(is_signalled, node.annexes_of(attempt))), on=attempt)
    if node.parts.get(attempt.id) or node.suspects_of(attempt):
        since = node.now + SWEEP_AFTER_SIGNAL
        while isinstance(await sweeps.sweep(node, since), Unknown):
            since = node.now + SWEEP_AGAIN_AFTER
    while await node.until(lambda: _is_at_rest(node, attempt), on=attempt) and (task := _unfinished(node, attempt)):
        await node.join(task)
    attempts.settle(node, attempt)
    if node.leads(attempt):
        await _sum_up(node, attempt)
    else:
        await node.answer(SignOff(attempt))


def _is_at_rest(node: Node, attempt: Attempt) -> bool:
    unseen = any(strays.is_abandoned(node, run) and not run.looked for run in node.runs_of(attempt))
    return not unseen and all(annex.state in _AT_REST for annex in node.annexes_of(attempt))


def _unfinished(node: Node, attempt: Attempt) -> Task[None] | None:
    """A claim of a stray, or a look at whether a suspect is still there."""
    claims = (task for claim, task in node.claims.items() if claim.holder.attempt == attempt.id)
    reviews = (task for suspect in node.suspects_of(attempt) for task in node.tasks_of(suspect))
    return next(claims, None) or next(reviews, None)


async def _sum_up(node: Node, attempt: Attempt) -> None:
    latest = node.now + node.policy.grace(attempt.job) + attempts.KILL_SECONDS
    is_clean = await node.until(lambda: attempt.is_clean_everywhere, latest, on=attempt)
    figures = asdict(node.usage_everywhere(attempt))
    figures["by_node"] = [{"node": name, **asdict(it)} for name, it in node.usage_by_node(attempt).items()]
    has_gaps = figures["cut_short"] or any(run.out_of_sight for run in node.runs_of(attempt))
    node.note("usage", attempt, nodes=1 + len(attempt.reports), complete=bool(is_clean and not has_gaps), **figures)
    node.save(attempt)
