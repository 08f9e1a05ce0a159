"""Processes that may be a job's, without proof. They are reported, and ended only when root says so.

Among them is a job's tmux or screen server, if others can reach it and its user has had anything else on the node.
People attach to such a server without knowing whose it is. So before an annex is signalled or frozen, the server leaves
it with all that may have been started through it.
"""

from __future__ import annotations

import hashlib
from dataclasses import replace

from ...handles import Account, Holding, Pid
from ..model.actions import AwaitQuiet, FindHeld, Kill, RemoveCgroup, SetApart, Signal
from ..model.events import EndSuspect
from ..model.facts import Joinable, Outcome, Unknown
from ..model.node import Node
from ..model.policy import Proof
from ..model.records import APART, LONG_AGO, Annex, AnnexState, Attempt, Holder, Suspect

MOST_OF_ONE_USER = 200
SIGTERM = 15
JOINABLE = "others than the job may have started it, through a tmux or screen server or a shared connection"


def id_of(root: Pid, *more: str) -> str:
    digest = f"-{hashlib.sha256(' '.join(sorted(more)).encode()).hexdigest()[:12]}" if more else ""
    return f"{root.number}-{root.start}{digest}"


def has_room(node: Node, account: Account, name: str) -> bool:
    hers = sum(suspect.account.uid == account.uid for suspect in node.suspects.values())
    return name in node.suspects or hers < MOST_OF_ONE_USER


def add(node: Node, news: Suspect, pid: int) -> None:
    """One that has this id already gains the processes and the jobs. `pid` is for the journal."""
    holding = news.holding
    # A cgroup that has been made must be kept track of, whatever the bound.
    if not (holding.cgroup or has_room(node, news.account, news.id)):
        return
    suspect = node.suspects.setdefault(news.id, replace(news, attempts=[]))
    suspect.holding = replace(
        suspect.holding.following(holding.family), cgroup=holding.cgroup or suspect.holding.cgroup
    )
    for attempt in [it for it in node.attempts_suspected(news) if it.id not in suspect.attempts]:
        suspect.attempts.append(attempt.id)
        fields = {"user": news.account.name, "pid": pid, "connection": news.connection, "suspect": suspect.id}
        node.note("suspect", attempt, **fields, evidence=news.evidence)
        node.save(attempt)
    node.save(suspect)


def add_family(node: Node, account: Account, jobs: list[Attempt], why: str, holding: Holding, connection: str) -> None:
    root = holding.family[0]
    add(node, Suspect(id_of(root), account, connection, [job.id for job in jobs], why, holding), root.number)


def drop(node: Node, name: str) -> None:
    if suspect := node.suspects.pop(name, None):
        node.drop(suspect)
        for attempt in node.attempts_suspected(suspect):
            node.note("suspect-gone", attempt, outlived=attempt.settled, suspect=name)
            node.save(attempt)


async def review(node: Node, suspect: Suspect) -> None:
    """After a sweep: forget it once its processes are gone."""
    if (before := suspect.holding).cgroup:
        is_gone = await node.is_done(RemoveCgroup(before)) and suspect.holding == before
    else:
        is_gone = not before.by_lineage
    if is_gone and node.suspects.get(suspect.id) is suspect:
        drop(node, suspect.id)


async def end(node: Node, order: EndSuspect) -> str:
    """Root's `condor-tether end`. Returns "" once it is carried out, or else why it was not."""
    if not (suspect := order.unowned or node.suspects.get(order.suspect)):
        return "it is no longer a suspect"
    if isinstance(node.policy.exemption(account := await node.look_up(suspect.account.uid)), Unknown):
        return "its user cannot be looked up"
    attempt = next(iter(node.attempts_suspected(suspect)), None)
    proof, grace = Proof(account, attempt.job if attempt else None, by_root=True), node.policy.settings.kill_grace

    async def step(request: Signal | AwaitQuiet | Kill) -> Outcome | Unknown:
        if isinstance(outcome := await node.answer(request), Outcome):
            node.retrace(suspect, request.holding, outcome.holding)
        return outcome

    async def why_not() -> str:
        if not order.unowned:
            return ""
        held = await node.answer(FindHeld(suspect.holding, {it.id: it.holding for it in node.holders()}))
        return held.why if isinstance(held, Unknown) else "a job or HTCondor holds some of it" * held

    if why := await why_not():
        return why
    if isinstance(outcome := await step(Signal(suspect.holding, SIGTERM, [], proof, None)), Unknown):
        return outcome.why
    node.note("suspect-ended", attempt, **order.line)
    if isinstance(outcome := await step(AwaitQuiet(suspect.holding, grace)), Unknown):
        return outcome.why
    if why := await why_not():
        return why
    if isinstance(outcome := await step(Kill(suspect.holding, True, proof, None)), Unknown):
        return outcome.why
    if outcome.done and suspect.id in node.suspects:
        node.keep_going(suspect, review)
    return "" if outcome.done else f"some processes cannot be killed ({outcome.states})"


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


def add_set_apart(node: Node, annex: Annex, act: SetApart, outcome: Outcome) -> None:
    """What has left the annex is a suspect of its job."""
    attempt = node.attempts[annex.attempt]
    account = node.accounts.get(annex.uid) or Account(attempt.job.owner, annex.uid)
    node.note("set-apart", attempt, user=account.name, count=outcome.count, connection="", evidence=JOINABLE)
    add(node, Suspect(act.name, account, "", [attempt.id], JOINABLE, outcome.apart), act.spared.family[0].number)
