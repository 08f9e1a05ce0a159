"""Whose a login is, and where it goes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from functools import partial

from ..handles import Account, Holding
from . import adoption, annexes, attempts, confinement, fences, matching, runs, sharing, suspects
from .actions import (
    Admit,
    AskSource,
    IsSubmitHost,
    Kill,
    LookUpAccount,
    MoveToSlot,
    Note,
    Refuse,
    Reply,
    Signal,
    WatchProcess,
    WhichHost,
)
from .events import LoginOpened
from .facts import Admission, Finding, NewLogin, NoStartd, Origin, Outcome, Snapshot, Unknown
from .node import Node
from .policy import Proof
from .records import Annex, AnnexLogin, Attempt, SharedLogin

LONGEST_WAIT = 15
# For a source that failed lately: time enough to connect if it is back, and too little to notice if it is not.
BRIEF_WAIT = 0.02
LOGINS_KEPT = 32
LONGEST_ROUTE = 16


class Place(Enum):
    UNTOUCHED = "untouched"
    DENIED = "denied"
    SLOT = "slot"
    ANNEX = "annex"


@dataclass(eq=False)
class Login:
    seen: NewLogin
    since: float
    # While PAM waits for the reply to this, sshd has started nothing yet, and the login can still be denied.
    ticket: int | None = None
    can_refuse: bool = True
    found: bool = False  # among the processes, and not announced
    missed: bool = False
    source_silent: bool = False
    account: Account | None = None
    finding: Finding | None = None
    evidence: str = "it is being traced"
    may_be_submit_host: bool = True
    attempt: Attempt | None = None
    after_end: bool = False
    annex: Annex | None = None
    place: Place | None = None  # once all is done
    left_alone: bool = False  # the journal says so
    closed: bool = False
    shared: SharedLogin | None = None
    by_marker: bool = False  # it is one session of a connection

    @property
    def is_loose(self) -> bool:
        """What it starts is, so far, no job's."""
        return not self.attempt or self.attempt.job.is_person or self.place is Place.UNTOUCHED

    @property
    def presumed_user(self) -> str | int | None:
        """None once it is settled. Until a user has authenticated, sshd's child runs as an account of sshd's own."""
        return self.seen.user if self.found and not self.attempt else None


def opened(node: Node, event: LoginOpened) -> None:
    node.alarm("pam-missed", "")
    if (known := node.logins.get(event.login.root)) and known.presumed_user is None:
        node.actions.append(Reply(event.ticket, Admission()))
    else:
        _add(node, Login(event.login, node.now, event.ticket, event.can_refuse, source_silent=event.source_silent))


def found(node: Node, seen: NewLogin) -> None:
    if not (known := node.logins.get(seen.root)) or known.presumed_user not in (None, seen.user):
        _add(node, Login(seen, node.now, found=True, missed=not seen.predates_us))


def confirmed(node: Node, seen: NewLogin, ticket: int, finding: Finding) -> Login:
    _add(node, login := Login(seen, node.now, ticket, finding=finding, by_marker=True))
    return login


def advance(node: Node, login: Login) -> None:
    if not login.closed:
        node.ask(login, WatchProcess(login.seen.root), lambda _: _closed(node, login))
    if login.ticket is not None and not node.before(login.since + LONGEST_WAIT, login):
        _release(node, login)
    if login.place:
        if login.closed:
            _forget(node, login)
    elif not login.account:
        lookup = LookUpAccount(login.seen.user, node.policy.settings.exempt_groups)
        node.ask(login, lookup, partial(_looked_up, node, login), lambda _: _lookup_failed(node, login))
    elif login.annex:
        _put_in_annex(node, login, login.annex)
    elif isinstance(exemption := node.policy.exemption(login.account), Unknown):
        login.account = None  # the knobs have changed since the lookup
        node.touch(login)
    elif exemption:
        _done(node, login, Place.UNTOUCHED, exemption)
    elif not login.finding:
        _trace(node, login, login.account)
    elif login.finding.origin:
        _decide_for_a_job(node, login, login.account, login.finding, login.finding.origin)
    else:
        _decide_for_a_person(node, login, login.account, login.finding)


def _add(node: Node, login: Login) -> None:
    if mistaken := node.logins.get(login.seen.root):
        node.finish(mistaken)
    node.logins[login.seen.root] = login
    node.touch(login)


def _looked_up(node: Node, login: Login, account: Account) -> None:
    login.account = node.accounts[account.uid] = account


def _lookup_failed(node: Node, login: Login) -> None:
    _release(node, login)
    if login.closed:
        _forget(node, login)


def _trace(node: Node, login: Login, account: Account) -> None:
    address = login.seen.connection.split()[0]

    def answered(finding: Finding) -> None:
        login.finding = login.finding or finding
        node.note_master(login.seen.connection, finding.door if finding.shared else None)

    def unanswered(unknown: Unknown) -> None:
        if not login.finding:
            login.evidence, login.source_silent = unknown.why, True
            _note_left_alone(node, login)
            if hosts := [host for attempt in node.jobs_of(account) for host in attempt.job.hosts]:
                node.ask(login, WhichHost(address, hosts), partial(_suspect, node, login, account))

    def asked_collector(is_submit_host: bool | Unknown) -> None:
        login.may_be_submit_host = False
        if is_submit_host is True:
            answered(Finding(f"its source {address} is a submit host"))

    node.ask(login, AskSource(login.seen.connection, account.uid, login.closed), answered, unanswered)
    if login.ticket is not None and login.source_silent:
        # A submit host never answers, and its logins are the very ones to deny.
        if node.policy.may_deny and login.may_be_submit_host:
            node.ask(login, IsSubmitHost(address), asked_collector, asked_collector)
        elif not (node.is_out(login, AskSource) and node.before(login.since + BRIEF_WAIT, login)):
            _release(node, login)


def _suspect(node: Node, login: Login, account: Account, host: str) -> None:
    attempt = next((attempt for attempt in node.jobs_of(account) if host in attempt.job.hosts), None)
    if attempt and not (login.finding and login.finding.certain):
        evidence = f"its source is a host of job {attempt.job.id}, and {login.evidence}"
        suspects.add(node, account, attempt, evidence, _lineage(login), login.seen.connection)


def _decide_for_a_person(node: Node, login: Login, account: Account, finding: Finding) -> None:
    if not finding.certain and node.is_out(login, WhichHost):
        return
    deniable = finding.certain and not finding.of_starter and node.policy.settings.other_logins != "allow"
    if deniable and _may_deny(node, login) and not node.jobs_of(account):
        # Only a startd that answers can tell that the user has no job here.
        if not (told := runs.slots(node, login, login.since)):
            return
        slots = told.slots if isinstance(told, Snapshot) else []
        in_slot = any(run.uid == account.uid for run in node.live_runs())
        if slots and not in_slot and not any(slot.job and slot.job.owner == account.name for slot in slots):
            _deny(
                node, login, Proof(account), f"{account.name} has no job on {node.name}, and this login is not a job's"
            )
            return
    # What comes over a master may be any job's.
    if deniable and _may_deny(node, login) and node.policy.settings.other_logins == "adopt" and not finding.shared:
        if not (all(run.attempt for run in node.live_runs()) or runs.slots(node, login, login.since)):
            return
        if origin := adoption.origin_for(node, account, login.seen.root):
            login.finding = replace(finding, origin=origin, source=node.name)
            node.touch(login)
            return
    login.evidence, login.left_alone = finding.evidence, login.left_alone and not finding.certain
    _note_left_alone(node, login)
    _done(node, login, Place.UNTOUCHED, finding.evidence)


def _decide_for_a_job(node: Node, login: Login, account: Account, finding: Finding, origin: Origin) -> None:
    if account.uid != origin.uid and account.name != origin.job.owner:
        _reject(node, login, f"a job opened it, but as {account.name}, who is not that job's user")
        return
    if not (login.attempt and node.attempts.get(login.attempt.id) is login.attempt):
        login.attempt = attempts.learn_from_login(node, origin, finding.source)
    if not (attempt := login.attempt):
        _reject(node, login, "its source contradicts what is known of the attempt that it names")
        return
    proof = Proof(account, attempt.job)
    enforced = not node.policy.objection(proof)
    if enforced and not node.has_slots(attempt) and _may_deny(node, login):
        if why := _why_no_guests(node, login):
            _deny(node, login, proof, f"job {attempt.job.id} has no slot on {node.name}, which {why}")
        if why != "":
            return
    if finding.doubt:
        evidence = f"job {attempt.job.id} opened its connection, but {finding.doubt}"
        _reject(node, login, evidence)
        suspects.add(node, account, attempt, evidence, _lineage(login), login.seen.connection)
        return
    if login.ticket is not None and not fences.older_attempts_gone(node, login, attempt, login.since):
        return
    run = node.runs.get(origin.run) if not attempt.job.parallel and account.uid == origin.uid else None
    cgroup = run.holding.cgroup if run and not (run.ended or run.contained) else None
    # Only an annex has folders for the job's logins.
    to_slot = enforced and not (finding.shared or node.is_failing(login) or confinement.wants_folders(node.policy))
    if to_slot and run and cgroup and not cgroup.ours and login.ticket is not None:
        shares, mains = [confinement.share_of(run)], run.mains or [run.starter]
        pinning = confinement.pinning(confinement.of_shares(node.policy, shares), proof)
        moved = partial(_moved, node, login, Place.SLOT, confinement.admission(node.policy, run.id, shares, {}))
        node.ask(login, MoveToSlot(cgroup, mains, login.seen.root, login.ticket, proof, pinning), moved)
    elif not node.is_out(login, MoveToSlot, Refuse):
        login.after_end = bool(attempt.ended or origin.ended) and login.ticket is not None
        login.annex = annexes.enter(node, attempt, account.uid, _route(node, origin), origin.limits, login.after_end)
        node.touch(login)


def _why_no_guests(node: Node, login: Login) -> str | None:
    """None while the startd is being asked. One that runs and does not answer keeps nobody out."""
    if node.policy.settings.guests != "undrained":
        return "takes no guests" if node.policy.settings.guests == "deny" else ""
    if not (told := runs.slots(node, login, login.since)):
        return None
    if isinstance(told, Snapshot) and any(slot.draining for slot in told.slots):
        return "takes no guests while it is draining or drained"
    return "takes no guests while its startd is down" if isinstance(told, NoStartd) else ""


def _put_in_annex(node: Node, login: Login, annex: Annex) -> None:
    if not annexes.is_ready(node, login, annex):
        return
    assert login.account and login.finding and login.finding.origin
    origin, policy, proof = login.finding.origin, node.policy, Proof(login.account, node.attempts[annex.attempt].job)
    seen, before, route = login.seen, annex.holding, _route(node, origin)
    entry = AnnexLogin(seen.root, login.account.name, seen.connection, route, login.finding.evidence, login.after_end)

    def admitted(outcome: Outcome) -> None:
        node.retrace(annex, before, outcome.holding)
        annex.logins = [*annex.logins, entry][-LOGINS_KEPT:]
        annexes.entered(node, annex, None if login.after_end or login.shared else _lineage(login))
        marker = "" if origin.job.is_person else annexes.mark(node, annex, origin.markers, origin.marker_age)
        given = confinement.admission(node.policy, marker, annex.shares or [], annex.folders)
        if login.ticket is None:
            sharing.took_in_older(node, annex)
        if login.shared:  # variables and folders could not be taken back from others' sessions
            login.shared.admitted, given = True, Admission()
            sharing.vet(node, annex)
        _moved(node, login, Place.ANNEX, Admission() if node.policy.objection(proof) else given, outcome)

    if login.finding.shared and not login.shared:
        since = login.since
        login.shared = SharedLogin(seen.root, seen.session, seen.connection, login.finding.door, since, since)
        login.shared.admitted = False
        annex.shared.append(login.shared)
        node.save(annex)
    if login.shared and node.is_out(annex, Signal, (Kill, True)):
        node.before(node.now + BRIEF_WAIT, login)
        return
    pinning = confinement.pinning(confinement.of_annex(policy, annex), proof)
    node.ask(login, Admit(before, [seen.root], seen.session, login.ticket, None, pinning, seen.scope), admitted)


def _moved(node: Node, login: Login, place: Place, admission: Admission, outcome: Outcome) -> None:
    assert login.attempt and login.finding and login.finding.origin
    if place is Place.SLOT and not outcome.done:
        _release(node, login)
        return
    login.evidence, route = login.finding.evidence, _route(node, login.finding.origin)
    node.actions.append(_line("login", login, route=route, place=place.value, late=login.ticket is None))
    _release(node, login, admission)
    _done(node, login, place, login.evidence)
    if login.missed:
        text = f"a login of job {login.attempt.job.id} did not pass our PAM line, or came while the daemon was down"
        node.alarm("pam-missed", "", text)


def _may_deny(node: Node, login: Login) -> bool:
    return login.ticket is not None and not login.by_marker and node.policy.may_deny


def _deny(node: Node, login: Login, proof: Proof, why: str) -> None:
    """If the refusal is not carried out, the login goes on, and is decided anew as one that cannot be denied."""

    def refused(outcome: Outcome | Unknown) -> None:
        done = isinstance(outcome, Outcome) and outcome.done
        _release(node, login, Admission(refusal=why if done else ""))
        if done and not login.annex:
            _done(node, login, Place.DENIED, why)

    assert login.ticket is not None
    login.evidence = why
    refuse = Refuse(login.seen.root, login.ticket, proof, _line("denied", login), by_signal=not login.can_refuse)
    node.ask(login, refuse, refused, refused)


def _reject(node: Node, login: Login, why: str) -> None:
    login.evidence, login.left_alone = why, False
    _note_left_alone(node, login)
    _done(node, login, Place.UNTOUCHED, why)


def _done(node: Node, login: Login, place: Place, evidence: str) -> None:
    login.place, login.evidence = place, evidence
    if login.finding and login.finding.certain:
        node.suspects.pop(suspects.id_of(login.seen.root), None)
    _release(node, login)
    node.touch(login)


def _release(node: Node, login: Login, admission: Admission = Admission()) -> None:
    if login.ticket is not None:
        node.actions.append(Reply(login.ticket, admission))
        login.ticket = None


def _closed(node: Node, login: Login) -> None:
    login.closed = True
    if login.ticket is not None and not login.by_marker:
        matching.never_let_in(node, login)
    _release(node, login)


def _forget(node: Node, login: Login) -> None:
    del node.logins[login.seen.root]
    node.finish(login)
    if (annex := login.annex) and node.annexes.get(annex.id) is annex:
        annex.logins = [kept for kept in annex.logins if kept.root != login.seen.root or kept.after_end]
        node.save(annex)
    if (login.place is None and not annex) or (login.is_loose and login.place is not Place.DENIED):
        node.note_visit(login.account.uid if login.account else 0)
        node.note_activity(login.account.uid if login.account else 0)


def _note_left_alone(node: Node, login: Login) -> None:
    if not login.left_alone:
        login.left_alone = True
        node.actions.append(Note("login-left", None, _line("", login).fields))


def _line(kind: str, login: Login, **more: object) -> Note:
    user = login.account.name if login.account else login.seen.user
    fields = {"user": user, "pid": login.seen.root.number, "connection": login.seen.connection}
    return Note(kind, login.attempt, {**fields, "evidence": login.evidence, **more})


def _route(node: Node, origin: Origin) -> list[str]:
    return [*origin.route, node.name][-LONGEST_ROUTE:]


def _lineage(login: Login) -> Holding:
    return Holding().following([login.seen.root], login.seen.session)
