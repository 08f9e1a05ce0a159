"""With `setup --sessions`: whose one ssh session is, where its connection cannot tell.

The marker that it brings only says whom to ask. It is a job's if, where its client runs, only that job's ssh clients
have the marker. Behind a jump host or NAT that node is not known, so one of those clients must also match it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from . import logins, matching, origins, runs, sharing, suspects
from .actions import AskMarker, FindClients
from .events import SessionOpened, WhoseMarker
from .facts import Client, Finding, Unknown
from .node import Node
from .records import Annex, Attempt

LONGEST_WAIT = 15
MOST_CLIENTS = 500


@dataclass(eq=False)
class Session:
    opened: SessionOpened
    since: float
    finding: Finding | None = None
    login: logins.Login | None = None
    needs_match: bool = False
    crowded: bool = False  # when it came, a session that had spent no client was still connected
    matched_at: float = 0.0
    disputed: bool = False


@dataclass(eq=False)
class Inquiry:
    """At the node where the client may be."""

    asked: WhoseMarker
    since: float
    clients: list[Client] | None = None
    has_met_all_runs: bool = False
    unnamed_since: float | None = None


def opened(node: Node, event: SessionOpened) -> None:
    node.serve(event.ticket, session := Session(event, node.now))
    if event.session.root not in node.logins:
        matching.expect(node, session)


def advance(node: Node, session: Session) -> None:
    opened, finding = session.opened, session.finding
    shared = [(annex, it) for annex in node.annexes.values() for it in annex.shared if it.root == opened.carrier.root]
    if opened.session.root in node.logins:
        node.reply(opened.ticket)
    elif not finding:
        if not (shared or opened.in_annex) and _is_being_traced(node, session):
            return
        if (shared or not _is_a_jobs_own(node, opened)) and (question := _question(node, opened)):
            answered = partial(_answered, node, session, question)
            node.ask(session, question, answered, answered)
        else:
            matching.spent_none(node, session)
            node.reply(opened.ticket)
    elif not finding.origin or session.disputed or not node.before(session.since + LONGEST_WAIT, session):
        why = finding.evidence if not finding.origin else "it cannot be told from another with its marker"
        seen, account = opened.session, node.accounts.get(opened.uid)
        fields = {"user": account.name if account else opened.uid, "pid": seen.root.number}
        node.note("login-left", None, **fields, connection=seen.connection, evidence=why)
        node.reply(opened.ticket)
    elif session.needs_match and matching.may_have_a_rival(node, session):
        node.before(node.now + logins.BRIEF_WAIT, session)
    elif any(not login.apart_at for _, login in shared):
        # From here on the connection is nobody's, and each of its sessions is judged by itself.
        for annex, login in shared:
            sharing.doubt(node, annex, login, sharing.BY_SESSION)
        node.wait(session)
    else:
        node.suspects.pop(suspects.id_of(opened.carrier.root), None)
        node.finish(node.callers.pop(opened.ticket))
        session.login = logins.confirmed(node, opened.session, opened.ticket, finding)


def advance_inquiry(node: Node, inquiry: Inquiry) -> None:
    asked, clients = inquiry.asked, inquiry.clients

    def cannot_tell(unknown: Unknown) -> None:
        node.reply(asked.ticket, Finding(unknown.why, certain=False))

    if clients is None:
        holdings = {holder.id: holder.holding for holder in node.holders()}
        find = FindClients(asked.marker, asked.uid, holdings)
        node.ask(inquiry, find, partial(setattr, inquiry, "clients"), cannot_tell)
        return
    holders = [node.holder(name) for name in dict.fromkeys(client.holder for client in clients)]
    if None in holders and not inquiry.has_met_all_runs:
        if runs.discover_all(node, inquiry, inquiry.since) is not None:
            inquiry.has_met_all_runs, inquiry.clients, inquiry.since = True, None, node.now
            node.touch(inquiry)
        return
    own = [it for it in holders if it and it.uid == asked.uid and not (isinstance(it, Annex) and it.shared)]
    found = [runs.attempt_of(node, inquiry, holder, inquiry.since) for holder in own if len(own) == len(holders)]
    inquiry.unnamed_since = inquiry.unnamed_since or node.now
    if None in found:
        return
    for holder, failure in zip(own, found):
        if isinstance(failure, Unknown):
            # The clients are not looked for again: they are about to die with the run, and the proof with them.
            if runs.is_worth_asking_again(node, holder, node.now - inquiry.unnamed_since):
                inquiry.since = node.now + runs.ASK_AGAIN_AFTER
                node.before(inquiry.since, inquiry)
            else:
                cannot_tell(Unknown(f"its session has a marker, but {failure.why}"))
            return
    attempt = found[0] if len(set(found)) == 1 else None
    if isinstance(attempt, Attempt) and not attempt.job.is_person:
        evidence = f"its session has a marker that, on {node.name}, only the job's ssh clients have"
        origin = replace(origins.origin_of(node, own[0], attempt), run="")
        node.reply(asked.ticket, Finding(evidence, origin, source=node.name, clients=clients[-MOST_CLIENTS:]))
    elif clients:
        node.reply(asked.ticket, Finding(f"its session has a marker that, on {node.name}, is not one job's alone"))
    else:
        node.reply(asked.ticket, Finding(f"its session has a marker, but no ssh client on {node.name} has it"))


def _is_being_traced(node: Node, session: Session) -> bool:
    """Its connection tells whom to ask. After a restart, a session can come before the sweep that would find that."""
    logins.found(node, session.opened.carrier)
    carrier = node.logins[session.opened.carrier.root]
    is_known = carrier.finding or carrier.place or carrier.source_silent
    return not is_known and node.before(min(node.now + logins.BRIEF_WAIT, session.since + LONGEST_WAIT), session)


def _is_a_jobs_own(node: Node, opened: SessionOpened) -> bool:
    """Its connection is in a slot or an annex, and nobody else can use it."""
    carrier = node.logins.get(opened.carrier.root)
    if carrier:
        return bool(carrier.place and not carrier.is_loose and not carrier.shared)
    return opened.in_annex


def _question(node: Node, opened: SessionOpened) -> AskMarker | None:
    carrier = node.logins.get(opened.carrier.root)
    if carrier and carrier.place and not carrier.finding:
        return None  # its user is exempt
    if carrier and carrier.finding and (door := carrier.finding.door):
        return AskMarker(door.node, door.address, opened.marker, opened.uid, match=False)
    named = opened.marker.partition("@")[2]
    return AskMarker(named, "", opened.marker, opened.uid, match=True) if named else None


def _answered(node: Node, session: Session, question: AskMarker, finding: Finding | Unknown) -> None:
    if isinstance(finding, Unknown):
        finding = Finding(f"its session has a marker, and {question.node} does not answer", certain=False)
    session.needs_match = question.match
    if not matching.spend_a_client(node, session, question.node, finding):
        matching.spent_none(node, session)
        if finding.origin and question.match:
            why = f"no ssh client of that job on {question.node} is waiting for it"
            finding = Finding(f"its session has a marker, but {why}")
    session.finding = finding
