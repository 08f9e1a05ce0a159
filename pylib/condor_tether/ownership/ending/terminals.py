"""A job's tmux or screen server is joinable if others can reach it, and its user has had anything else on the node.

People attach to such a server without knowing whose it is. So before an annex is signalled, the server leaves it with
all that may have been started through it.
"""

from __future__ import annotations

from ...handles import Account, Pid
from ..model.actions import SetApart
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


def to_spare(node: Node, annex: Annex, found: Joinable) -> list[Pid]:
    used = node.now if found.user_is_elsewhere else last_other_use(node, annex)
    # Without a cgroup, a sweep that was under way can have brought some back that had left.
    earlier = node.suspects.get(APART + annex.id) if annex.holding.by_lineage else None
    joinable = [pid for pid, since in found.servers_since.items() if since <= used]
    return [*joinable, *(earlier.holding.family if earlier else ())]


def report(node: Node, annex: Annex, act: SetApart, outcome: Outcome) -> None:
    """What has left the annex is a suspect of its job."""
    attempt = node.attempts[annex.attempt]
    account = node.accounts.get(annex.uid) or Account(attempt.job.owner, annex.uid)
    node.note("set-apart", attempt, user=account.name, count=outcome.count, connection="", evidence=EVIDENCE)
    suspect = Suspect(act.name, account, "", [attempt.id], EVIDENCE, outcome.apart)
    suspects.add(node, suspect, act.spared.family[0].number)
