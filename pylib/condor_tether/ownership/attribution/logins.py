"""Whose a login is, and where it goes. `attribute` is the whole of it; `placing` has the last step."""

from __future__ import annotations

from collections.abc import Coroutine

from ...handles import Account, Holding
from ..ending import suspects
from ..lifetime import runs
from ..model.actions import AskSource, FindLoose, IsSubmitHost, LookUpAccount, Refuse, Reply, WatchProcess, WhichHost
from ..model.arrivals import Login, Place
from ..model.events import LoginOpened
from ..model.facts import About, Admission, Finding, NewLogin, NoStartd, Origin, Question, Snapshot, Unknown
from ..model.node import Node
from ..model.policy import Proof
from ..model.records import LONG_AGO
from ..model.scheduler import NEVER, Task
from . import adoption, origins, placing
from .placing import LONGEST_WAIT

# For a source that failed lately: time enough to answer if it is back, and too little to notice if it is not.
BRIEF_WAIT = 0.02
FIRST_PAUSE, LONGEST_PAUSE = 1, 10  # between looks for what unannounced sessions have started
# A session can begin a little after its job has ended.
SLACK = 2


def opened(node: Node, event: LoginOpened) -> None:
    node.alarm("pam-missed", "")
    if (known := node.logins.get(event.login.root)) and known.presumed_user is None:
        node.actions.append(Reply(event.ticket, Admission()))
    else:
        login = Login(event.login, node.now, event.ticket)
        begin(node, login, attribute(node, login, event.source_silent))


def found(node: Node, seen: NewLogin) -> Login:
    """Among the processes, and not announced by PAM."""
    if not (login := node.logins.get(seen.root)) or login.presumed_user not in (None, seen.user):
        login = Login(seen, node.now, found=True)
        begin(node, login, attribute(node, login, source_silent=False))
    return login


def begin(node: Node, login: Login, work: Coroutine[None, None, None]) -> None:
    if mistaken := node.logins.get(login.seen.root):
        node.finish(mistaken.task)
    node.logins[login.seen.root] = login
    login.task = node.start(work)
    node.start(_release_in_time(node, login, login.task))
    node.start(_forget_when_closed(node, login, login.task))


async def attribute(node: Node, login: Login, source_silent: bool) -> None:
    if not await may_be_touched(node, login):
        return
    finding = login.finding = await _trace(node, login, source_silent)
    if finding.certain:
        suspects.drop(node, suspects.id_of(login.seen.root))
    if not await may_be_touched(node, login) or await _is_refused(node, login, finding):
        return
    if finding.doubt or finding.shared:
        # It is nobody's, and never goes into an annex. Each of its sessions is judged by itself.
        placing.leave(node, login, finding.doubt or "others can use its connection")
        await _report_unheard(node, login, finding)
    elif finding.origin:
        await placing.take_in(node, login, finding, finding.origin)
    elif not finding.certain:  # the journal has said already that it was left alone
        placing.settle(node, login, Place.UNTOUCHED, finding.evidence)
    elif finding.of_starter:  # a source of release 0.2.0 names no job for it
        placing.leave(node, login, finding.evidence)
    else:
        await adopt_or_leave(node, login, finding)


async def may_be_touched(node: Node, login: Login) -> bool:
    """Looks its user up. Nothing applies to root or an exempt user, even if a job has logged in."""
    while not login.account or isinstance(exemption := node.policy.exemption(login.account, in_a_job=True), Unknown):
        account = await node.answer(LookUpAccount(login.seen.user, node.policy.settings.exempt_groups))
        if isinstance(account, Account):
            login.account = node.accounts[account.uid] = account
        else:
            placing.release(node, login)
            if login.closed:
                return False
    if exemption:
        placing.settle(node, login, Place.UNTOUCHED, exemption)
    return not exemption


async def adopt_or_leave(node: Node, login: Login, finding: Finding) -> None:
    """For a login or a session that is no job's."""
    if node.policy.exemption(login.user):
        placing.settle(node, login, Place.UNTOUCHED, f"{login.user.name} is a system account, and {finding.evidence}")
        return
    if _may_refuse(node, login) and node.policy.settings.other_logins == "adopt":
        if not all(run.attempt for run in node.live_runs()):
            await runs.list_slots(node, login.since)
        if _may_refuse(node, login) and (origin := adoption.origin_for(node, login.user, login.seen.root)):
            await placing.take_in(node, login, Finding(finding.evidence, source=node.name), origin)
            return
    placing.leave(node, login, finding.evidence)


async def _trace(node: Node, login: Login, source_silent: bool) -> Finding:
    """Ask the connection's source. If it does not answer, the login goes on, and is asked about while it lasts."""

    async def ask() -> Finding | Unknown:
        if login.closed:
            return Finding("its connection closed before it could be traced", certain=False)
        return await origins.ask(node, AskSource(login.seen.connection, login.user.uid, Question(), login.seen.root))

    asking = node.start(ask())
    finding = await node.join(asking, node.now + BRIEF_WAIT if source_silent else NEVER)
    if isinstance(finding, Finding):
        return finding
    # A submit host never answers, and its logins are the very ones to refuse.
    if _may_refuse(node, login) and await node.answer(IsSubmitHost(login.address)) is True:
        return Finding(f"its source {login.address} is a submit host")
    if not isinstance(asking.result, Finding):
        placing.release(node, login)
    if isinstance(finding := await node.join(asking), Finding):
        return finding
    login.evidence = finding.why if finding else "its source could not be asked"
    placing.note_left_alone(node, login)
    node.start(_suspect_by_source(node, login))
    while isinstance(finding := await ask(), Unknown):
        pass
    return finding


async def _suspect_by_source(node: Node, login: Login) -> None:
    """While its source is silent, it may belong to each of its user's jobs here that has a slot there."""
    why = login.evidence
    while hosts := [host for attempt in node.jobs_of(login.user) for host in attempt.job.hosts]:
        host = await node.answer(WhichHost(login.address, hosts))
        jobs = [attempt for attempt in node.jobs_of(login.user) if host in attempt.job.hosts]
        if jobs and not (login.finding and login.finding.certain):
            evidence = f"its source is a host of job {jobs[0].job.id}, and {why}"
            suspects.add_family(node, login.user, jobs, evidence, login.lineage, login.seen.connection)
        if isinstance(host, str) or login.finding:
            return


async def _is_refused(node: Node, login: Login, finding: Finding) -> bool:
    """Under TETHER_OTHER_LOGINS and TETHER_GUESTS."""
    if not (_may_refuse(node, login) and finding.certain) or finding.of_starter:
        return False
    if finding.doubt and not finding.shared:
        # Nobody knows who opened it, so it is refused only where both a person and a job would be.
        refusal = node.policy.settings.guests == "deny" and await _why_no_person(node, login)
    elif finding.origin:
        refusal = await _why_no_guest(node, login, finding, finding.origin)
    else:
        refusal = await _why_no_person(node, login)
    if not refusal or login.ticket is None:
        return False
    login.evidence, proof = refusal, Proof(login.user, login.attempt.job if login.attempt else None)
    if refused := await node.is_done(Refuse(login.seen.root, login.ticket, proof, placing.line("denied", login))):
        placing.settle(node, login, Place.DENIED, refusal, Admission(refusal=refusal))
    placing.release(node, login)
    return refused


async def _why_no_person(node: Node, login: Login) -> str:
    user = login.user
    if node.policy.settings.other_logins == "allow" or node.policy.exemption(user) or node.jobs_of(user):
        return ""
    # Only a startd that answers can tell that the user has no job here.
    slots = told.slots if isinstance(told := await runs.list_slots(node, login.since), Snapshot) else []
    in_slot = any(run.uid == user.uid for run in node.live_runs()) or node.jobs_of(user)
    if not slots or in_slot or any(slot.job and slot.job.owner == user.name for slot in slots):
        return ""
    return f"{user.name} has no job on {node.name}, and this login is not a job's"


async def _why_no_guest(node: Node, login: Login, finding: Finding, origin: Origin) -> str:
    guests = node.policy.settings.guests
    attempt = None if guests == "allow" else placing.attempt_of(node, login, finding, origin)
    if not attempt or node.has_slots(attempt) or node.policy.objection(Proof(login.user, attempt.job)):
        return ""
    when = ""
    if guests == "undrained":
        # A startd that runs and does not answer keeps nobody out.
        told = await runs.list_slots(node, login.since)
        if isinstance(told, Snapshot) and any(slot.draining for slot in told.slots):
            when = " while it is draining or drained"
        elif isinstance(told, NoStartd):
            when = " while its startd is down"
        else:
            return ""
    login.attempt = attempt
    return f"job {attempt.job.id} has no slot on {node.name}, which takes no guests{when}"


def _may_refuse(node: Node, login: Login) -> bool:
    return login.ticket is not None and node.policy.may_deny


async def _release_in_time(node: Node, login: Login, deciding: Task[None]) -> None:
    await node.join(deciding, login.since + LONGEST_WAIT)
    placing.release(node, login)


async def _forget_when_closed(node: Node, login: Login, deciding: Task[None]) -> None:
    await node.insist(lambda: WatchProcess(login.seen.root))
    login.closed = True
    placing.release(node, login)
    node.finish(login)
    await node.join(deciding)
    if node.logins.get(login.seen.root) is login:
        del node.logins[login.seen.root]
        placing.forget(node, login)


async def _report_unheard(node: Node, login: Login, finding: Finding) -> None:
    """What the sessions of a connection that is nobody's start without reaching us is reported, and never ended.

    That is so for a user with a `~/.ssh/rc`, after `setup --no-sessions`, and while the daemon is down or off.
    """
    since, looked_at = node.deaf_since if login.seen.predates_us else -LONG_AGO, -LONG_AGO if login.found else node.now
    candidates, was_closed = [finding.origin], False
    while not was_closed:
        pause = min(max(node.now - login.since, FIRST_PAUSE), LONGEST_PAUSE)
        await node.until(lambda: login.closed, node.now + pause, on=login)
        was_closed, was_deaf, began = login.closed, node.deaf_until > looked_at, node.now
        if login.heard and not was_deaf:
            continue
        since = max(since, node.deaf_since) if login.heard else since
        if isinstance(started := await node.answer(FindLoose(login.lineage, _accounted_for(node, login))), Unknown):
            continue
        looked_at, loose = began, {pid: time for pid, time in started.items() if time >= since}
        if not loose or (login.heard and not was_deaf):
            continue
        question = Question(About.JOBS, is_transport=finding.shared, seconds=node.now - min(loose.values()) + SLACK)
        asked = AskSource(login.seen.connection, login.user.uid, question)
        told = None if login.closed else await origins.ask(node, asked)
        if isinstance(told, Finding) and told.senders:
            candidates = [sender.origin for sender in told.senders]
        if jobs := placing.attempts_of(node, login, finding, candidates):
            why = f"{login.evidence}, and its sessions were not announced"
            suspects.add_family(node, login.user, jobs, why, Holding().following(loose), login.seen.connection)


def _accounted_for(node: Node, login: Login) -> list[Holding]:
    announced = [session.lineage for session in node.logins.values() if session.carrier is login]
    return [*announced, *(it.holding for it in node.holders()), *(it.holding for it in node.suspects.values())]
