"""What becomes of a login or a session once it is known whose it is: it goes into its job, or is left alone."""

from __future__ import annotations

from ...handles import Account
from ..ending import annexes, confinement
from ..lifetime import attempts
from ..model.actions import Admit, MoveToSlot, Note, Reply
from ..model.arrivals import Login, Place
from ..model.facts import Admission, Finding, Origin
from ..model.node import Node
from ..model.policy import Proof
from ..model.records import AnnexLogin, Attempt

LONGEST_WAIT = 15
LONGEST_ROUTE = 16


def is_its_user(account: Account, origin: Origin) -> bool:
    return account.uid == origin.uid or account.name == origin.job.owner


def attempt_of(node: Node, login: Login, finding: Finding, origin: Origin) -> Attempt | None:
    """None if the login is as another user, or if its source contradicts what is known of the attempt."""
    return attempts.learn_from_login(node, origin, finding.source) if is_its_user(login.user, origin) else None


def attempts_of(node: Node, login: Login, finding: Finding, origins: list[Origin | None]) -> list[Attempt]:
    return list(dict.fromkeys(filter(None, (attempt_of(node, login, finding, it) for it in origins if it))))


async def take_in(node: Node, login: Login, finding: Finding, origin: Origin) -> None:
    login.evidence = finding.evidence
    if attempt := attempt_of(node, login, finding, origin):
        login.attempt = attempt
        if login.ticket is not None:
            await attempts.until_older_are_gone(node, attempt, login.since, login.since + LONGEST_WAIT)
        if await _moved_to_slot(node, login, attempt, origin):
            return
    # Once more, since an attempt that has ended may have been forgotten meanwhile.
    if attempt := attempt_of(node, login, finding, origin):
        login.attempt = attempt
        await _put_in_annex(node, login, attempt, origin)
    elif is_its_user(login.user, origin):
        leave(node, login, "its source contradicts what is known of the attempt that it names")
    else:
        leave(node, login, f"a job opened it, but as {login.user.name}, who is not that job's user")


async def _moved_to_slot(node: Node, login: Login, attempt: Attempt, origin: Origin) -> bool:
    """A job that is not parallel, and logs in to its own node, goes back into its slot."""
    run = node.runs.get(origin.run) if not attempt.job.parallel and login.user.uid == origin.uid else None
    cgroup = run.holding.cgroup if run and not (run.ended or run.contained) else None
    proof = Proof(login.user, attempt.job)
    # Only an annex has folders for the job's logins, and keeps them under the limits of their user's slice.
    allowed = not (node.policy.objection(proof) or confinement.wants_folders(node.policy) or login.seen.scope)
    if not (allowed and run and cgroup and not cgroup.ours and login.ticket is not None):
        return False
    shares, mains = [confinement.share_of(run)], run.mains or [run.starter]
    pin_to = confinement.of_shares(node.policy, shares)
    if moved := await node.is_done(MoveToSlot(cgroup, mains, login.seen.root, login.ticket, proof, pin_to)):
        _arrived(node, login, Place.SLOT, origin, confinement.admission(node.policy, run.id, shares, {}))
    return moved


async def _put_in_annex(node: Node, login: Login, attempt: Attempt, origin: Origin) -> None:
    seen, route, proof = login.seen, _route(node, origin), Proof(login.user, attempt.job)
    after_end = bool(attempt.ended or origin.ended) and login.ticket is not None
    annex = login.annex = annexes.enter(node, attempt, login.user.uid, route, origin.limits, after_end)
    if after_end and not node.policy.objection(proof):
        await annexes.until_signalled(node, annex)

    def admit() -> Admit:
        pin_to = confinement.of_annex(node.policy, annex)
        return Admit(annex.holding, [*login.lineage.family], seen.session, login.ticket, proof, pin_to, seen.scope)

    entry = AnnexLogin(seen.root, login.user.name, seen.connection, route, login.evidence, after_end)
    await annexes.take(node, annex, lambda: node.answer(admit()), None if after_end else login.lineage, entry)
    marker = "" if attempt.job.is_person else annexes.mark(node, annex, origin.markers, origin.marker_age)
    given = confinement.admission(node.policy, marker, annex.bounds.shares or [], annex.bounds.folders)
    _arrived(node, login, Place.ANNEX, origin, Admission() if node.policy.objection(proof) else given)


def _arrived(node: Node, login: Login, place: Place, origin: Origin, admission: Admission) -> None:
    node.actions.append(line("login", login, route=_route(node, origin), place=place.value, late=login.ticket is None))
    settle(node, login, place, login.evidence, admission)
    if login.found and not login.seen.predates_us:
        text = f"a login of job {origin.job.id} did not pass our PAM line, or came while the daemon was down"
        node.alarm("pam-missed", "", text)


def leave(node: Node, login: Login, why: str) -> None:
    login.evidence = why
    note_left_alone(node, login)
    settle(node, login, Place.UNTOUCHED, why)


def settle(node: Node, login: Login, place: Place, evidence: str, admission: Admission = Admission()) -> None:
    login.place, login.evidence = place, evidence
    release(node, login, admission)


def release(node: Node, login: Login, admission: Admission = Admission()) -> None:
    """Let sshd go on."""
    if login.ticket is not None:
        node.actions.append(Reply(login.ticket, admission))
        login.ticket = None


def forget(node: Node, login: Login) -> None:
    if (annex := login.annex) and node.annexes.get(annex.id) is annex:
        annexes.forget_login(node, annex, login.seen.root)
    if login.is_loose and login.place is not Place.DENIED:
        node.note_visit(login.account.uid if login.account else 0)


def note_left_alone(node: Node, login: Login) -> None:
    node.actions.append(Note("login-left", None, line("", login).fields))


def line(kind: str, login: Login, **more: object) -> Note:
    user = login.account.name if login.account else login.seen.user
    fields = {"user": user, "pid": login.seen.root.number, "connection": login.seen.connection}
    return Note(kind, login.attempt, {**fields, "evidence": login.evidence, **more})


def _route(node: Node, origin: Origin) -> list[str]:
    return [*origin.route, node.name][-LONGEST_ROUTE:]
