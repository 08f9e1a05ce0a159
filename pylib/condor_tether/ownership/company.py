"""Whether a job has been alone on this node: its user has had nothing else here that could use what it opened."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from . import runs
from .actions import FindMasters, TakeCensus
from .events import AwaitingCompany, ClientStarted
from .facts import Finding, Unknown
from .node import Node
from .records import LONG_AGO, Annex, AnnexState, Holder, Run

LONGEST_VIGIL = 60


@dataclass(eq=False)
class Vigil:
    """Another node waits to hear whether one of this node's connections can have been shared."""

    asked: AwaitingCompany
    since: float
    has_master: bool | None = None


def client_started(node: Node, event: ClientStarted) -> None:
    if event.uid is None:
        node.blind_at = node.now
    else:
        node.note_activity(event.uid, event.holder)
    holder = node.holder(event.holder)
    for annex in node.annexes.values() if event.joins else ():
        if annex.uid == event.uid and _is_active(annex) and not (holder and holder.attempt == annex.attempt):
            annex.joins.append(event.time)
            node.touch(annex)


def last(node: Node, holder: Holder) -> tuple[float, str]:
    """When its user last had something here that is not its attempt's, and what. By the records alone."""
    own = {holder.id, *(part.id for part in node.parts.get(holder.attempt, ()))}
    if any(it.uid == holder.uid and it.id not in own and _is_active(it) for it in node.holders()):
        return node.now, f"its user has another job on {node.name}"
    people = (login for login in node.logins.values() if login.is_loose and login.ticket is None)
    if any(login.account and login.account.uid == holder.uid for login in people):
        return node.now, f"its user is logged in to {node.name}"
    others = [time for name, time in node.activity.get(holder.uid, {}).items() if name not in own]
    return max(
        (max(others, default=-LONG_AGO), f"its user has had other processes on {node.name}"),
        (node.blind_at, f"{node.name} cannot tell who else has used it"),
    )


def check(node: Node, subject: object, holder: Holder, since: float, as_of: float) -> str | None:
    """What company it has had from `since` until `as_of` or later, or "". None while that is being found out."""

    def send() -> None:
        holders = [it for it in node.holders() if not (isinstance(it, Run) and it.starter_gone)]
        starters = {run.starter: run.id for run in node.latest.values()}
        uids = {it.uid for it in node.holders()}
        node.share(TakeCensus({it.id: it.holding for it in holders}, starters, uids), partial(_counted, node))

    if not _siblings_are_named(node, subject, holder):
        return None
    when, what = last(node, holder)
    if when >= since:
        return what
    if (census := node.shared(subject, as_of, TakeCensus, send)) is None:
        node.wait(subject)
        return None
    return f"{node.name} cannot tell who else has used it" if isinstance(census, Unknown) else ""


def advance(node: Node, vigil: Vigil) -> None:
    asked = vigil.asked
    if not (holder := node.holder(asked.door.holder)):
        node.reply(asked.ticket, Finding(f"{node.name} no longer knows who else has used it", certain=False))
    elif asked.relayed and vigil.has_master is None:
        found = partial(setattr, vigil, "has_master")
        node.ask(vigil, FindMasters(holder.holding), found, lambda _: found(True))
    elif vigil.has_master is False:
        node.reply(asked.ticket, Finding("only the job can use it"))
    else:
        doubt = check(node, vigil, holder, asked.door.since, vigil.since + min(asked.seconds, LONGEST_VIGIL))
        if doubt is not None:
            node.reply(asked.ticket, Finding("others can use it", shared=True, doubt=doubt))


def tidy(node: Node) -> None:
    """A holder that is forgotten is no longer anybody's own."""
    uids = {holder.uid for holder in node.holders()}
    for uid, times in list(node.activity.items()):
        for name in [name for name in times if name and not node.holder(name)]:
            times[""] = max(times.get("", -LONG_AGO), times.pop(name))

        if uid not in uids and node.now - max(times.values()) > LONGEST_VIGIL:
            del node.activity[uid]


def _counted(node: Node, census: list[tuple[int, str]]) -> None:
    for uid, holder_id in census:
        node.note_activity(uid, holder_id)


def _is_active(holder: Holder) -> bool:
    return holder.state is not AnnexState.CLOSED if isinstance(holder, Annex) else not holder.ended


def _siblings_are_named(node: Node, subject: object, holder: Holder) -> bool:
    """A run that has only just begun may be another node of the same parallel job."""
    attempt = node.attempts.get(holder.attempt)
    unnamed = [run for run in node.live_runs() if run.uid == holder.uid and not run.attempt]
    if not (unnamed and attempt and attempt.job.parallel):
        return True
    began = max(run.since for run in unnamed) - node.wall_clock + node.now
    return runs.slots(node, subject, min(began, node.now)) is not None
