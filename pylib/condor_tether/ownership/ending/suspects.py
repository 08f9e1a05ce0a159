"""Processes that may be a job's, without proof. They are reported, and ended only when root says so."""

from __future__ import annotations

import hashlib
from dataclasses import replace

from ...handles import Account, Holding, Pid
from ..model.actions import AwaitQuiet, FindHeld, Kill, RemoveCgroup, Signal
from ..model.events import EndSuspect
from ..model.facts import Outcome, Unknown
from ..model.node import Node
from ..model.policy import Proof
from ..model.records import Attempt, Suspect

MOST_OF_ONE_USER = 200
SIGTERM = 15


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
        outcome = await node.answer(RemoveCgroup(before))
        is_gone = isinstance(outcome, Outcome) and outcome.done and suspect.holding == before
    else:
        is_gone = not before.by_lineage
    if is_gone:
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
