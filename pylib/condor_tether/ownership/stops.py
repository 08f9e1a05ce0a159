"""HTCondor is stopping on this node. The daemon stays until what has ended is finished, here and on other nodes."""

from __future__ import annotations

from dataclasses import dataclass

from . import evictions, fences
from .events import Stopping
from .node import Node
from .records import AnnexState, Attempt

# For the news of the last starters' exits, which the startd's has overtaken.
NEWS_SECONDS = 2
# For a node that has been told of an end, and does not say that it is done. It needs nothing more from us.
WATCHERS_SECONDS = 8


@dataclass(eq=False)
class Stop:
    asked: Stopping
    since: float


def advance(node: Node, stop: Stop) -> None:
    if stop.asked.startd_gone and node.latest and node.before(stop.since + NEWS_SECONDS, stop):
        node.wait(stop)
        return
    # Not on a graceful stop, which we cannot tell from a peaceful one. That must harm no job.
    if stop.asked.fast and stop.asked.startd_gone:
        evictions.lose_all(node, "stopped")
    if any(_keeps_us(node, stop, attempt) for attempt in node.attempts.values()):
        node.wait(stop)
    else:
        node.reply(stop.asked.ticket)


def _keeps_us(node: Node, stop: Stop, attempt: Attempt) -> bool:
    evicting = any(annex.evicted and annex.state is not AnnexState.UNKILLABLE for annex in node.annexes_of(attempt))
    if evicting or (attempt.ended and not attempt.settled):
        return node.before(stop.since + node.policy.grace(attempt.job) + 2 * fences.KILL_SECONDS, stop)
    untold = attempt.ended and node.leads(attempt) and not fences.is_clean_everywhere(attempt)
    return bool(untold) and node.before(attempt.ended_at + WATCHERS_SECONDS, stop)
