"""A job's tmux or screen server is joinable if others can reach it, and its user has had anything else on the node.

People attach to such a server without knowing whose it is. So before an annex is signalled, the server leaves it with
all that may have been started through it.
"""

from __future__ import annotations

from functools import partial

from ...handles import Account, Holding
from ..model.actions import FindJoinable, SetApart
from ..model.facts import Joinable, Outcome
from ..model.node import Node
from ..model.records import APART, LONG_AGO, Annex, AnnexState, Holder, Suspect
from . import suspects

EVIDENCE = "others than the job may have started it, through a tmux or screen server or a shared connection"


def last_other_use(node: Node, holder: Holder) -> float:
    """When its user last had a login or another job here, or may have without our seeing it."""
    times = [node.last_use.get(uid, -LONG_AGO) for uid in (0, holder.uid)]
    everything: list[Holder] = [*node.runs.values(), *node.annexes.values()]
    for other in everything:
        if other.uid == holder.uid and other is not holder and not (other.attempt and other.attempt == holder.attempt):
            if isinstance(other, Annex):
                times.append(other.closed_at if other.state is AnnexState.CLOSED else node.now)
            else:
                times.append(other.ended_at if other.ended else node.now)
    people = (login.account for login in node.logins.values() if login.is_loose and login.ticket is None)
    return node.now if any(not it or it.uid == holder.uid for it in people) else max(times)


def is_the_jobs_alone(node: Node, annex: Annex) -> bool:
    """Whether all that others may have started has left it. False while that is being seen to."""

    def looked(asked: float, found: Joinable) -> None:
        used = node.now if found.user_is_elsewhere else last_other_use(node, annex)
        joinable = [pid for pid, since in found.servers_since.items() if since <= used]
        # Without a cgroup, a sweep that was under way can have brought some back that had left.
        earlier = node.suspects.get(APART + annex.id) if annex.holding.by_lineage else None
        annex.spared = annex.spared.following([*joinable, *(earlier.holding.family if earlier else ())])
        annex.searched_at = asked

    # An adopted person's own tmux is just what has to end with her jobs.
    if annex.searched_at < annex.search_since and not node.attempts[annex.attempt].job.is_person:
        everything = [holder.holding for holder in node.holders()]
        node.ask(annex, FindJoinable(annex.holding, annex.uid, everything), partial(looked, node.now))
        return False
    return not annex.spared.by_lineage


def advance(node: Node, annex: Annex) -> None:
    def moved(outcome: Outcome) -> None:
        node.retrace(annex, act.holding, outcome.holding)
        if annex.spared == act.spared:
            annex.spared = Holding()
        node.save(annex)
        if outcome.apart != Holding():
            annex.unsignalled = Holding()  # it goes by audit session, and would find them still
            attempt = node.attempts[annex.attempt]
            account = node.accounts.get(annex.uid) or Account(attempt.job.owner, annex.uid)
            node.note("set-apart", attempt, user=account.name, count=outcome.count, connection="", evidence=EVIDENCE)
            suspect = Suspect(act.name, account, "", [attempt.id], EVIDENCE, outcome.apart)
            suspects.add(node, suspect, act.spared.family[0].number)

    if annex.spared.by_lineage:
        act = SetApart(annex.holding, annex.spared, APART + annex.id, annex.confinement, annex.frozen)
        node.ask(annex, act, moved)


async def set_apart(node: Node, annex: Annex, spared: Holding) -> None:
    annex.spared = annex.spared.following(spared.family)
    node.save(annex)
    await node.watch(lambda: annex.state is AnnexState.CLOSED or not annex.spared.by_lineage)
