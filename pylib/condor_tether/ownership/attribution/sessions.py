"""Whose one ssh session is, where its connection is no proof. sshd's `sshrc` waits for us before the command starts.

It is a job's if all the clients that can have sent it are that job's, and its own client is still there afterwards. If
its source cannot be seen, it is a job's if it brings a ticket, which only an ssh inside that job sends.
"""

from __future__ import annotations

from dataclasses import replace

from ...handles import Holding
from ..ending import annexes, suspects
from ..model.actions import AskMarker, AskSource, Enclose, FindConnected, Refuse, Reply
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
    owners = {sender.origin and sender.origin.attempt for sender in senders}

    # Only while its client is still there was that client among those that were seen.
    proved = len(owners) == 1 and all(it.proved for it in senders) and session in (look.connected or ())
    if proved and senders[0].origin:
        evidence = f"all the ssh clients on {finding.source or node.name} that can have sent it are the job's"
        await _take_in(node, session, replace(finding, evidence=evidence), senders[0].origin)
    elif proved:
        await logins.adopt_or_leave(node, session, Finding("its ssh client is outside every job"))
    elif finding.outside_jobs:
        placing.settle(node, session, Place.UNTOUCHED, finding.evidence)
    else:
        await _go_by_its_variables(node, session, event, look, senders)


def _deadline(node: Node, session: Login, is_silent: bool) -> float:
    return node.now + logins.BRIEF_WAIT if is_silent else session.since + LONGEST_WAIT


async def _go_by_its_variables(
    node: Node, session: Login, event: SessionOpened, look: Look, senders: list[Sender]
) -> None:
    name, deadline = event.job_ticket or session.marker, _deadline(node, session, event.named_silent)
    naming = node.start(node.answer(AskMarker(name))) if "@" in name else None
    named = await node.join(naming, deadline) if naming else Finding("it has no marker")
    origin = named.origin if isinstance(named, Finding) else None
    if isinstance(named, Finding) and origin:
        if look.connected is not None and session not in look.connected and await _is_stopped(node, session, origin):
            return
        if event.job_ticket:
            await _take_in(node, session, replace(named, evidence="it brings the job's ticket"), origin)
            return
    finding = look.finding or (session.carrier and session.carrier.finding) or Finding("")
    why, candidates = finding.doubt or "its ssh client cannot be seen", [finding.origin]
    if any(sender.proved or sender.origin for sender in senders):
        why = "the ssh clients that can have sent it are not all one job's"
        candidates = [sender.origin for sender in senders if _is_unaccounted_for(node, session, sender)]
    elif isinstance(named, Finding) and origin:
        finding, candidates = named, [origin]
    jobs = placing.attempts_of(node, session, finding, candidates)
    if jobs or not isinstance(named, Finding):
        await _suspect(node, session, jobs, why, name if not jobs else "")
    else:
        placing.leave(node, session, why)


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


async def _suspect(node: Node, session: Login, jobs: list[Attempt], why: str, unnamed: str) -> None:
    """A cgroup below its own keeps track of what it detaches. Sessions that may be the same jobs' share one."""
    await _undo_adoption(node, session)
    root, connection = session.seen.root, session.seen.connection
    name = suspects.id_of(session.carrier.seen.root if session.carrier else root, unnamed, *(it.id for it in jobs))
    is_new, outcome = name not in node.suspects, None
    if session.ticket is not None and suspects.has_room(node, session.user, name):
        outcome = await node.answer(Enclose(root, f"suspect-{name}_{session.user.uid}"))
    holding = outcome.holding if isinstance(outcome, Outcome) else session.lineage
    news = Suspect(name, session.user, connection, [job.id for job in jobs], why, holding)
    suspects.add(node, news, root.number)
    placing.settle(node, session, Place.UNTOUCHED, why)
    # The node that its marker names is silent, so its job is learnt later.
    while unnamed and is_new and name in node.suspects:
        if isinstance(named := await node.answer(AskMarker(unnamed)), Finding):
            jobs = placing.attempts_of(node, session, named, [named.origin])
            if name in node.suspects:
                suspects.add(node, replace(news, attempts=[job.id for job in jobs], holding=Holding()), root.number)
            return
