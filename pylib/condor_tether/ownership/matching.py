"""Behind a jump host or NAT, a session is a job's only if one of the job's ssh clients is left for it.

Each client vouches for one session. One session too many is somebody's with a copy of the marker, and nothing tells
which. So any session that comes without spending a client puts those in doubt that may have spent its own.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ..handles import Pid
from .events import SessionMissed
from .facts import Finding
from .node import Node
from .records import LONG_AGO, SharedLogin

if TYPE_CHECKING:
    from .logins import Login
    from .sessions import Session

# A client that is older has had its session, or will get none.
MATCH_WITHIN = 30
# A client that has connected brings its own session within about this time.
RIVALS_COME_WITHIN = 0.2


@dataclass(eq=False)
class Tally:
    """Of the recent sessions with one user's marker."""

    changed_at: float
    matched: dict[tuple[str, Pid], Session] = field(default_factory=dict)  # by the client and its node
    undecided: dict[Session, None] = field(default_factory=dict)
    unmatched: dict[Pid, float] = field(default_factory=dict)  # their connections, whose clients may still run
    unmatched_at: float = -LONG_AGO


def expect(node: Node, session: Session) -> None:
    tally = _tally_of(node, session)
    tally.undecided[session] = None
    session.crowded = any(root in node.logins and not node.logins[root].closed for root in tally.unmatched)


def spend_a_client(node: Node, session: Session, source: str, finding: Finding) -> bool:
    tally = _tally_of(node, session)
    # The clients may be those of logins that never needed to ask.
    traced = {login.attempt.id for login in node.logins.values() if login.attempt and not login.by_marker}
    if not finding.origin or finding.origin.attempt in traced or session.crowded or tally.unmatched_at >= session.since:
        return False
    unseen_until = max(node.missed_at.get(uid, -LONG_AGO) for uid in (0, session.opened.uid))
    for client in finding.clients:
        fits = not client.connecting and (client.terminal or not session.opened.terminal)
        known = session.since - client.age > unseen_until  # or its own session may have come and gone unseen
        if fits and known and client.age < MATCH_WITHIN and (source, client.pid) not in tally.matched:
            tally.matched[source, client.pid], session.matched_at = session, node.now
            tally.undecided.pop(session, None)
            return True
    return False


def spent_none(node: Node, session: Session) -> None:
    tally = _tally_of(node, session)
    tally.undecided.pop(session, None)
    tally.unmatched[session.opened.carrier.root] = node.now
    _doubt_since(node, tally, session.opened.connected)


def missed(node: Node, event: SessionMissed) -> None:
    node.missed_at[event.uid] = node.now
    for (uid, _), tally in node.tallies.items():
        if uid == event.uid:
            _doubt_since(node, tally, -LONG_AGO)


def never_let_in(node: Node, login: Login) -> None:
    """It has closed before it could bring a session."""
    for (uid, _), tally in node.tallies.items():
        if _may_be_of(login, uid):
            _doubt_since(node, tally, login.since - RIVALS_COME_WITHIN)


def may_have_a_rival(node: Node, session: Session) -> bool:
    """Whether the client that it has spent may yet turn out to have a session of its own."""
    until, uid = session.matched_at + RIVALS_COME_WITHIN, session.opened.uid
    at_the_door = (it for it in node.logins.values() if it.ticket is not None and not it.by_marker)
    return (
        node.now < until
        or any(login.since < until and _may_be_of(login, uid) for login in at_the_door)
        or any(other.opened.connected < until for other in _tally_of(node, session).undecided)
    )


def tidy(node: Node) -> None:
    def is_recent(time: float) -> bool:
        return node.now - time < 2 * MATCH_WITHIN

    node.missed_at = {uid: time for uid, time in node.missed_at.items() if is_recent(time)}
    node.tallies = {key: it for key, it in node.tallies.items() if is_recent(it.changed_at)}
    for tally in node.tallies.values():
        tally.matched = {key: it for key, it in tally.matched.items() if is_recent(it.matched_at)}
        tally.undecided = {it: None for it in tally.undecided if is_recent(it.since)}
        tally.unmatched = {root: time for root, time in tally.unmatched.items() if is_recent(time)}


def _tally_of(node: Node, session: Session) -> Tally:
    tally = node.tallies.setdefault((session.opened.uid, session.opened.marker), Tally(node.now))
    tally.changed_at = node.now
    return tally


def _may_be_of(login: Login, uid: int) -> bool:
    return not login.account or login.account.uid == uid


def _doubt_since(node: Node, tally: Tally, connected: float) -> None:
    """The one that took its client may in turn have had its own taken, so all are in doubt or none."""
    tally.unmatched_at = node.now
    if any(session.matched_at >= connected for session in tally.matched.values()):
        for session in tally.matched.values():
            tally.unmatched[session.opened.carrier.root] = node.now
            if session.needs_match and not session.disputed:
                _dispute(node, session)


def _dispute(node: Node, session: Session) -> None:
    session.disputed, login, carrier = True, session.login, session.opened.carrier
    if not (login and login.finding):
        return
    since = session.opened.began
    entry = SharedLogin(carrier.root, carrier.session, carrier.connection, None, since, since)
    entry.doubt = "another session came with the same marker"
    login.finding, annex = replace(login.finding, doubt=entry.doubt), login.annex
    if annex and node.annexes.get(annex.id) is annex:
        login.shared, entry.admitted = entry, bool(login.place)
        annex.shared.append(entry)
        node.save(annex)
