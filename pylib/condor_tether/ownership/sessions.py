"""With `setup --sessions`: whose one ssh session is, where its connection cannot tell.

The marker that it brings only says whom to ask. It is a job's if, where its client runs, only that job's ssh clients
have the marker. Behind a jump host or NAT that node is not known, so one of those clients must also match it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from . import logins, origins, runs, sharing, suspects
from .actions import AskMarker, FindClients
from .events import SessionOpened, WhoseMarker
from .facts import Client, Finding, Unknown
from .node import Node
from .records import Annex, Attempt, SharedLogin

LONGEST_WAIT = 15
# A client that is older has had its session, or will get none.
MATCH_WITHIN = 30
MOST_CLIENTS = 500


@dataclass(eq=False)
class Session:
    opened: SessionOpened
    since: float
    finding: Finding | None = None
    login: logins.Login | None = None
    disputed: bool = False


@dataclass(eq=False)
class Inquiry:
    """At the node where the client may be."""

    asked: WhoseMarker
    since: float
    clients: list[Client] | None = None
    has_met_all_runs: bool = False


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
            node.reply(opened.ticket)
    elif not finding.origin or session.disputed or not node.before(session.since + LONGEST_WAIT, session):
        why = finding.evidence if not finding.origin else "it cannot be told from another with its marker"
        seen, account = opened.session, node.accounts.get(opened.uid)
        fields = {"user": account.name if account else opened.uid, "pid": seen.root.number}
        node.note("login-left", None, **fields, connection=seen.connection, evidence=why)
        node.reply(opened.ticket)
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
    found = [runs.attempt_of(node, inquiry, holder, inquiry.since) for holder in own]
    if None in found:
        return
    attempt = found[0] if len(own) == len(holders) and len(set(found)) == 1 else None
    if isinstance(attempt, Attempt) and not attempt.job.is_person:
        evidence = f"its session has a marker that, on {node.name}, only the job's ssh clients have"
        origin = replace(origins.origin_of(node, own[0], attempt), run="")
        node.reply(asked.ticket, Finding(evidence, origin, source=node.name, clients=clients[-MOST_CLIENTS:]))
    else:
        node.reply(asked.ticket, Finding(f"its session has a marker that, on {node.name}, is not one job's alone"))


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
    elif finding.origin and question.match and not _matches(node, session, question.node, finding):
        finding = Finding(
            f"its session has a marker, but no ssh client of that job on {question.node} is waiting for it"
        )
    session.finding = finding


def _matches(node: Node, session: Session, source: str, finding: Finding) -> bool:
    """Each client vouches for one session. If two claim the same, neither is proven."""
    assert finding.origin
    # The clients may be those of logins that never needed to ask.
    traced = {login.attempt.id for login in node.logins.values() if login.attempt and not login.by_marker}
    fitting = [client for client in finding.clients if client.terminal or not session.opened.terminal]
    for client in [] if finding.origin.attempt in traced else fitting:
        known = node.now - client.age > node.started_at  # or it may have vouched before our restart
        if known and client.age < MATCH_WITHIN and (source, client.pid) not in node.vouched:
            node.vouched[source, client.pid] = session
            return True
    for earlier in filter(None, (node.vouched.get((source, client.pid)) for client in fitting)):
        _dispute(node, earlier)
    return False


def _dispute(node: Node, session: Session) -> None:
    if session.disputed:
        return
    session.disputed, login, carrier = True, session.login, session.opened.carrier
    if login:
        since = session.opened.began
        entry = SharedLogin(carrier.root, carrier.session, carrier.connection, None, since, since)
        entry.doubt = "another session came with the same marker"
        logins.dispute(node, login, entry)


def tidy(node: Node) -> None:
    node.vouched = {key: it for key, it in node.vouched.items() if node.now - it.since < 2 * MATCH_WITHIN}
