"""HTCondor is stopping on this node. The daemon stays until what has ended is finished, here and on other nodes."""

from __future__ import annotations

from ..lifetime.attempts import KILL_SECONDS
from ..model.events import Stopping
from ..model.node import Node
from ..model.records import AnnexState, Attempt
from . import evictions

# For the news of the last starters' exits, which the startd's has overtaken.
NEWS_SECONDS = 2
# For a node that has been told of an end, and does not say that it is done. It needs nothing more from us.
WATCHERS_SECONDS = 8


async def finish_what_has_ended(node: Node, asked: Stopping) -> None:
    since = node.now

    def is_done() -> bool:
        # Not on a graceful stop, which we cannot tell from a peaceful one. That must harm no job.
        if asked.fast and asked.startd_gone:
            evictions.lose_all(node, "stopped")
        return not any(node.before(_stays_until(node, attempt, since), node.task) for attempt in node.attempts.values())

    if asked.startd_gone:
        await node.until(lambda: not node.latest, since + NEWS_SECONDS)
    await node.until(is_done)


def _stays_until(node: Node, attempt: Attempt, since: float) -> float:
    evicting = any(annex.evicted and annex.state is not AnnexState.UNKILLABLE for annex in node.annexes_of(attempt))
    if evicting or (attempt.ended and not attempt.settled):
        return since + node.policy.grace(attempt.job) + 2 * KILL_SECONDS
    untold = attempt.ended and node.leads(attempt) and not attempt.is_clean_everywhere
    return attempt.ended_at + WATCHERS_SECONDS if untold else since
