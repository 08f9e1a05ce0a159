"""With `setup --sessions`: whose one ssh session is, where its connection cannot tell.

The marker that it brings only says whom to ask. It is a job's if, where its client runs, only that job's ssh clients
have the marker. Behind a jump host or NAT that node is not known, so one of those clients must also match it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from . import logins, markers, matching, sharing, suspects
from .actions import AskMarker, IsConnected
from .events import SessionCutOff, SessionOpened
from .facts import Finding, Lost, Unknown
from .node import Node
from .records import LONG_AGO

LONGEST_WAIT = 15
LOOK_EVERY = 0.1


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
    answered_at: float = 0.0
    looked_at: float = -LONG_AGO


@dataclass(eq=False)
class CutOff:
    opened: SessionCutOff
    in_annex: bool = False  # then it stays under its connection's rule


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
    elif not _has_its_client(node, session, finding):
        return
    elif not finding.origin:
        _leave(node, opened, finding.evidence)
    elif session.disputed or not node.before(session.answered_at + LONGEST_WAIT, session):
        _leave(node, opened, "it cannot be told from another with its marker")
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


def advance_cut_off(node: Node, cut_off: CutOff) -> None:
    opened = cut_off.opened

    def answered(finding: Finding | Unknown) -> None:
        if isinstance(finding, Unknown) or not finding.origin:
            _leave(node, opened, markers.UNTRACED if isinstance(finding, Unknown) else finding.evidence)
        else:
            node.finish(node.callers.pop(opened.ticket))
            logins.confirmed(node, opened.session, opened.ticket, finding)

    connection, age = opened.session.connection, node.now - opened.began
    door, named = node.masters.get(connection), opened.marker.partition("@")[2]
    if opened.session.root in node.logins:
        node.reply(opened.ticket)
    elif (door or (named and connection)) and age < matching.MATCH_WITHIN and not cut_off.in_annex:
        source, lost = ((door.node, door.address), Lost(age, "")) if door else ((named, ""), Lost(age, connection))
        node.ask(cut_off, AskMarker(*source, opened.marker, opened.uid, False, lost), answered, answered)
    elif not node.is_out(cut_off, AskMarker):
        _leave(node, opened, markers.UNTRACED)


def _has_its_client(node: Node, session: Session, finding: Finding) -> bool:
    """Only then was its client among those that the source has just seen. False while that is being found out."""
    opened = session.opened

    def looked(is_connected: bool | Unknown) -> None:
        session.looked_at = node.now
        if isinstance(is_connected, Unknown):
            _leave(node, opened, f"its session has a marker, but {is_connected.why}")
        elif not is_connected:
            _cut_off(node, session)

    # If the source has seen none, the news of its exit may be on its way.
    patience = 0 if finding.certain or session.needs_match else markers.EXIT_SHOWS_WITHIN
    if session.looked_at >= session.answered_at + patience:
        return True
    if not node.before(session.looked_at + LOOK_EVERY, session):
        node.ask(session, IsConnected(opened.session.root), looked, looked)
    return False


def _cut_off(node: Node, session: Session) -> None:
    opened = session.opened
    event = SessionCutOff(opened.ticket, opened.session, opened.uid, opened.marker, opened.began)
    node.finish(session)
    node.serve(opened.ticket, CutOff(event, opened.in_annex))


def _leave(node: Node, opened: SessionOpened | SessionCutOff, why: str) -> None:
    seen = opened.session
    user = account.name if (account := node.accounts.get(opened.uid)) else opened.uid
    node.note("login-left", None, user=user, pid=seen.root.number, connection=seen.connection, evidence=why)
    node.reply(opened.ticket)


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
    # A slow source may have told meanwhile that the connection is its own.
    later = _question(node, session.opened) or question
    session.needs_match = question.match and (later.match or later.node != question.node)
    session.answered_at = node.now
    if not matching.spend_a_client(node, session, question.node, finding):
        matching.spent_none(node, session)
        if finding.origin and session.needs_match:
            why = f"no ssh client of that job on {question.node} is waiting for it"
            finding = Finding(f"its session has a marker, but {why}")
    session.finding = finding
