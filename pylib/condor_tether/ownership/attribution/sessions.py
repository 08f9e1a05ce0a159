"""Whose one ssh session is, where its connection is no proof. sshd's `sshrc` waits for us before the command starts.

It is a job's if all the clients that can have sent it are that job's, and its own client is still there afterwards. If
its source cannot be seen, it is a job's if it brings a ticket, which only an ssh inside that job sends.
"""

from __future__ import annotations

from dataclasses import replace

from ...handles import Holding
from ..ending import annexes, suspects
from ..model.actions import AskMarker, AskSource, Enclose, FindConnected, FindLoose, Refuse, Reply
from ..model.arrivals import Login, Look, Place
from ..model.events import SessionOpened
from ..model.facts import About, Finding, Origin, Outcome, Question, Sender, Unknown
from ..model.node import Node
from ..model.policy import Proof
from ..model.records import Annex, Attempt, Suspect
from . import logins, origins, placing

# Less than a login's longest wait, so that there is time left to make the session a suspect.
LONGEST_WAIT = 12


def opened(node: Node, event: SessionOpened) -> None:
    holder = node.holder(event.holder)
    in_a_job = holder and not ((attempt := node.attempts.get(holder.attempt)) and attempt.job.is_person)
    carrier = logins.found(node, event.carrier) if event.carrier and not in_a_job else None
    if carrier:
        carrier.heard = True
    if in_a_job or event.session.root in node.logins or not (event.marker or (carrier and _needs_a_look(carrier))):
        node.actions.append(Reply(event.ticket))
    else:
        session = Login(event.session, node.now, event.ticket, carrier=carrier, marker=event.marker)
        session.held_by = event.holder
        logins.begin(node, session, attribute(node, session, event))


async def attribute(node: Node, session: Login, event: SessionOpened) -> None:
    if not await logins.may_be_touched(node, session):
        return
    if not (carrier := session.carrier):
        look = Look([session], connected=[])  # its connection has closed already
    elif _needs_a_look(carrier):
        look = await _look_at_clients(node, session, carrier, _deadline(node, session, event.source_silent))
    else:
        look = Look([session], carrier.finding)
    finding = look.finding or Finding("its source cannot tell who has sent it", certain=False)
    senders = [it for it in finding.senders if not session.marker or it.marker in (session.marker, None)]
    owners = {sender.origin.attempt if sender.origin else sender.unnamed for sender in senders}
    # Only while its client is still there was that client among those that were seen.
    has_one_owner = len(owners) == 1 and session in (look.connected or ())
    proved = has_one_owner and all(it.proved for it in senders)
    by_clients = f"all the ssh clients on {finding.source or node.name} that can have sent it are the job's"
    if proved and senders[0].origin:
        await _take_in(node, session, replace(finding, evidence=by_clients), senders[0].origin)
    elif proved:
        await logins.adopt_or_leave(node, session, Finding("its ssh client is outside every job"))
    elif finding.outside_jobs:
        placing.settle(node, session, Place.UNTOUCHED, finding.evidence)
    elif has_one_owner and senders[0].unnamed:
        await _go_by_name(node, session, event, look, senders, senders[0].unnamed, by_clients)
    else:
        proof = "it brings the job's ticket" if event.job_ticket else ""
        await _go_by_name(node, session, event, look, senders, event.job_ticket or session.marker, proof)


def _deadline(node: Node, session: Login, is_silent: bool) -> float:
    return node.now + logins.BRIEF_WAIT if is_silent else session.since + LONGEST_WAIT


async def _go_by_name(
    node: Node, session: Login, event: SessionOpened, look: Look, senders: list[Sender], name: str, proof: str
) -> None:
    """`name` is a marker. `proof` says why the session is that marker's job's, and is empty if it only may be."""
    deadline = _deadline(node, session, event.named_silent)
    naming = node.start(node.answer(AskMarker(name))) if "@" in name else None
    named = await node.join(naming, deadline) if naming else Finding("it has no marker")
    origin = named.origin if isinstance(named, Finding) else None
    if isinstance(named, Finding) and origin:
        if look.connected is not None and session not in look.connected and await _is_stopped(node, session, origin):
            return
        if proof:
            await _take_in(node, session, replace(named, evidence=proof), origin)
            return
    finding = look.finding or (session.carrier and session.carrier.finding) or Finding("")
    why, candidates = finding.doubt or "its ssh client cannot be seen", [finding.origin]
    if any(sender.proved or sender.origin for sender in senders):
        why = "the ssh clients that can have sent it are not all one job's"
        candidates = [sender.origin for sender in senders if _is_unaccounted_for(node, session, sender)]
    elif isinstance(named, Finding) and origin:
        finding, candidates = named, [origin]
    jobs = placing.attempts_of(node, session, finding, candidates)
    if isinstance(named, Finding) and not jobs:
        placing.leave(node, session, why)
        return
    # If the node that it names is silent, or that node's startd is, its job is learnt later.
    is_pending = not isinstance(named, Finding) and bool(proof or not jobs)
    suspect = await _suspect(node, session, jobs, why, f"{name} {proof}" if is_pending else "")
    if is_pending and suspect and not suspect.asking:
        await _learn_its_job(node, session, suspect, name, proof)


def _needs_a_look(carrier: Login) -> bool:
    finding = carrier.finding
    return not (finding.certain and not finding.doubt and not finding.shared) if finding else not carrier.place


async def _look_at_clients(node: Node, session: Login, carrier: Login, deadline: float) -> Look:
    if carrier not in node.next_looks:
        node.next_looks[carrier] = Look([])
        node.start(_keep_looking(node, carrier, session.user.uid))
    (look := node.next_looks[carrier]).sessions.append(session)
    return look if await node.until(lambda: look.done, deadline, on=look) else Look([session])


async def _keep_looking(node: Node, carrier: Login, uid: int) -> None:
    connection = carrier.seen.connection
    try:
        while (look := node.next_looks[carrier]).sessions:
            node.next_looks[carrier] = Look([])
            question = Question(About.CLIENTS, is_transport=bool(carrier.finding and carrier.finding.shared))
            # In a task of its own, so that a failure does not delay the next sessions' look.
            finding = await node.join(node.start(origins.ask(node, AskSource(connection, uid, question))))
            look.finding = finding if isinstance(finding, Finding) else None
            waiting = {it.seen.root: it for it in look.sessions if it.ticket is not None}
            found = await node.answer(FindConnected(connection, look.finding.sent if look.finding else 0, [*waiting]))
            look.connected = None if isinstance(found, Unknown) else [waiting[it] for it in found]
            look.done = True
            node.finish(look)
    finally:
        del node.next_looks[carrier]


async def _take_in(node: Node, session: Login, finding: Finding, origin: Origin) -> None:
    await _undo_adoption(node, session)
    await placing.take_in(node, session, finding, replace(origin, run=""))


async def _undo_adoption(node: Node, session: Login) -> None:
    """A connection whose source cannot be seen was taken for a person's. It must not end with her logins now."""
    holder = node.holder(session.held_by)
    if isinstance(holder, Annex):
        await annexes.spare(node, holder, (session.carrier or session).seen.root)


async def _is_stopped(node: Node, session: Login, origin: Origin) -> bool:
    """Its client has reported a failure already. On stock the same happens if that is gone a moment earlier."""
    proof, why = Proof(session.user, origin.job), "its ssh client was gone before its command had begun"
    if session.ticket is None or not placing.is_its_user(session.user, origin) or node.policy.objection(proof):
        return False
    session.evidence = why
    refusal = Refuse(session.seen.root, session.ticket, proof, placing.line("denied", session), by_signal=True)
    if stopped := await node.is_done(refusal):
        placing.settle(node, session, Place.DENIED, why)
    return stopped


def _is_unaccounted_for(node: Node, session: Login, sender: Sender) -> bool:
    """Clients that all have their sessions already have not sent this one. That is no proof, but spares jobs."""
    if session.marker or not sender.marker:
        return True
    others = (it for it in node.logins.values() if it.carrier is session.carrier and not it.closed)
    return sum(other.marker == sender.marker for other in others) < sender.count


async def _suspect(node: Node, session: Login, jobs: list[Attempt], why: str, pending: str) -> Suspect | None:
    """A cgroup below its own keeps track of what it detaches. Sessions of which the same is known share one."""
    await _undo_adoption(node, session)
    root, outcome = session.seen.root, None
    name = suspects.id_of(session.carrier.seen.root if session.carrier else root, pending, *(it.id for it in jobs))
    if session.ticket is not None and suspects.has_room(node, session.user, name):
        outcome = await node.answer(Enclose(root, f"suspect-{name}_{session.user.uid}"))
    holding = outcome.holding if isinstance(outcome, Outcome) else session.lineage
    news = Suspect(name, session.user, session.seen.connection, [job.id for job in jobs], why, holding)
    suspects.add(node, news, root.number)
    placing.settle(node, session, Place.UNTOUCHED, why)
    return node.suspects.get(name)


async def _learn_its_job(node: Node, session: Login, suspect: Suspect, name: str, proof: str) -> None:
    """For all the sessions that have joined the suspect by the time of the answer."""
    suspect.asking = True
    while isinstance(named := await node.answer(AskMarker(name)), Unknown):
        if node.suspects.get(suspect.id) is not suspect:
            return
    suspect.asking = False
    if proof and named.origin:
        started = await node.insist(lambda: FindLoose(suspect.holding, [it.holding for it in node.holders()]))
        if started:
            session.started = Holding().following(started)
            await _take_in(node, session, replace(named, evidence=proof), named.origin)
        if session.annex:
            node.retrace(suspect, session.started, Holding())
        await suspects.review(node, suspect)
    if node.suspects.get(suspect.id) is suspect:
        jobs = placing.attempts_of(node, session, named, [named.origin])
        suspects.add(node, replace(suspect, attempts=[job.id for job in jobs]), session.seen.root.number)
