"""An annex stays the job's only while nobody else can have started something in it. What others may have, leaves.

They can do so over a connection that has a master at its source, and through a tmux or screen server.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Callable

from ..handles import Account, Holding
from . import company
from .actions import AskCompany, SetApart, Strangers, WatchProcess
from .facts import Finding, Outcome, Unknown
from .node import Node
from .records import APART, LONG_AGO, Annex, AnnexState, SharedLogin, Suspect

# The source is asked again when the connection has doubled its age, within these bounds.
SHORTEST_VIGIL, LONGEST_VIGIL = 1, 30
# At a job's end, its master is about to be killed. Only a connection that has closed can be proven for good.
CLOSES_WITHIN = 1
BY_SESSION = "it came with no marker that was confirmed"
_HARMING = (AnnexState.SIGNALLING, AnnexState.KILLING, AnnexState.UNKILLABLE)


def advance(node: Node, annex: Annex) -> None:
    for login in [login for login in annex.shared if login.admitted]:
        if not login.doubt:
            _keep_proof(node, annex, login)
        elif login.apart_at < annex.vet_since or not login.apart_at:
            strangers = Strangers(login.proven_at, node.now, login.root, login.session)
            done = partial(_left, node, annex, login, node.now)
            _set_apart(node, annex, strangers, f"its connection can be shared, and {login.doubt}", login, done)
    if annex.joins:
        _check_servers(node, annex, min(annex.joins), node.now, "its user has run tmux or screen outside the job")
    elif annex.state in (*_HARMING, AnnexState.GRACE) and may_have_server(annex):
        when, what = company.last(node, annex)
        # An adopted person has had her jobs for company, and her own tmux is just what has to end with them.
        if when < annex.opened_at or node.attempts[annex.attempt].job.is_person:
            annex.servers_checked = node.now
        else:
            _check_servers(node, annex, 0, when, what)


def vet(node: Node, annex: Annex) -> None:
    """Have its proofs renewed, because something is about to rest on them."""
    annex.vet_since = node.now
    node.touch(annex)


def took_in_older(node: Node, annex: Annex) -> None:
    """Among processes that ran before they came in may be a server that somebody has joined."""
    annex.opened_at = -LONG_AGO
    vet(node, annex)


def may_have_server(annex: Annex) -> bool:
    return annex.servers_checked < annex.vet_since or bool(annex.joins)


def is_vetted(node: Node, annex: Annex, since: float) -> bool:
    """Whether all that was in it at that time is known to be the job's, or has left."""
    logins = (it.admitted and (it.apart_at if it.doubt else it.proven_at) >= since for it in annex.shared)
    return all(logins) and not node.is_out(annex, SetApart)


def may_be_ended(node: Node, annex: Annex) -> bool:
    """No connection that others can use leads into it any more, and no server."""
    shut = all(login.doubt for login in annex.shared) and not may_have_server(annex)
    return shut and is_vetted(node, annex, annex.vet_since)


def doubt(node: Node, annex: Annex, login: SharedLogin, why: str) -> None:
    if not login.doubt:
        login.doubt = why
        node.save(annex)


def _keep_proof(node: Node, annex: Annex, login: SharedLogin) -> None:
    def answered(asked: float, seconds: float, finding: Finding | Unknown) -> None:
        if isinstance(finding, Unknown) or not finding.certain:
            doubt(node, annex, login, "its source cannot say who else has used it")
        elif finding.doubt:
            doubt(node, annex, login, finding.doubt)
        elif not login.doubt:
            login.proven_at = max(login.proven_at, min(asked + seconds, node.now))
            node.stir()

    def ask(seconds: float) -> None:
        assert login.door
        then = partial(answered, node.now, seconds)
        node.ask(annex, AskCompany(login.door, seconds), then, then, about=(login, bool(seconds)))

    if not login.closed_at:
        node.ask(annex, WatchProcess(login.root), lambda _: setattr(login, "closed_at", node.now), about=login.root)
    too_late = annex.state in _HARMING and not node.before(annex.vet_since + CLOSES_WITHIN, annex)
    if login.proven_at < max(login.closed_at, annex.vet_since + CLOSES_WITHIN * too_late):
        ask(0)
    elif login.closed_at:
        annex.shared.remove(login)
        node.save(annex)
    elif too_late:
        doubt(node, annex, login, "it has outlived the job")
    else:
        ask(min(max(node.now - login.opened_at, SHORTEST_VIGIL), LONGEST_VIGIL))


def _left(node: Node, annex: Annex, login: SharedLogin, asked: float) -> None:
    login.apart_at = asked
    # Without a cgroup, a sweep that was under way can bring some of them back.
    if login in annex.shared and not annex.holding.by_lineage:
        annex.shared.remove(login)
    node.save(annex)


def _check_servers(node: Node, annex: Annex, since: float, until: float, why: str) -> None:
    asked, joins = node.now, len(annex.joins)

    def checked() -> None:
        annex.servers_checked, annex.joins = asked, annex.joins[joins:]

    evidence = f"it runs under a tmux or screen server that others can join, and {why}"
    _set_apart(node, annex, Strangers(since, until), evidence, None, checked)


def _set_apart(
    node: Node, annex: Annex, strangers: Strangers, evidence: str, login: SharedLogin | None, then: Callable[[], None]
) -> None:
    before, attempt, place = annex.holding, node.attempts[annex.attempt], Annex(APART + annex.attempt, annex.uid)
    connection = login.connection if login else ""

    def moved(outcome: Outcome) -> None:
        node.retrace(annex, before, outcome.holding)
        if outcome.apart != Holding():
            annex.unsignalled = Holding()  # it goes by audit session, and would find them still
            account = node.accounts.get(annex.uid) or Account(attempt.job.owner, annex.uid)
            suspect = Suspect(place.id, account, connection, attempt, evidence, Holding(), apart=True)
            suspect = node.suspects.setdefault(place.id, suspect)
            followed = suspect.holding.following(outcome.apart.family)
            suspect.holding = replace(followed, cgroup=outcome.apart.cgroup or followed.cgroup)
            if outcome.apart.cgroup:
                place.holding = Holding(outcome.apart.cgroup)
                node.finish(node.unclaimed.get(place.id))  # a look at it may have found it empty just before
                node.unclaimed[place.id] = place
            if not (login and login.doubt == BY_SESSION):
                fields = {"user": account.name, "count": outcome.count, "connection": connection}
                node.note("set-apart", attempt, **fields, evidence=evidence)
        then()
        node.stir()

    node.ask(annex, SetApart(before, strangers, place.id, annex.confinement, annex.frozen), moved)
