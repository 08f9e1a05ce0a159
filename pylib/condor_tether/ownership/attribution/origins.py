"""The source's side of a login or a session: whose the processes are that stand behind a connection.

Each answer is one look at the present. A connection is a job's only if a process of the job has opened it for itself.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Iterator
from dataclasses import replace
from functools import partial
from typing import Callable

from ..ending import suspects
from ..lifetime import attempts, runs
from ..model.actions import AskSource, FindConnected, FindOpener, FindSocket
from ..model.events import WhoseConnection, WhoseMarker
from ..model.facts import About, Finding, NoWorker, Origin, Party, Program, Question, Sender, Sighting, Socket, Unknown
from ..model.node import Node
from ..model.records import Annex, Attempt, Holder, Run, Suspect
from ..model.resources import Limits
from ..model.scheduler import NEVER
from . import strays

MOST_SENDERS = 500


async def ask(node: Node, asked: AskSource) -> Finding | Unknown:
    """The source answers with `whose_connection`. Only a worker can run a job, so no other host is asked."""
    told = await node.answer(asked)
    return Finding(f"its source {told.address} is not a worker") if isinstance(told, NoWorker) else told


async def whose_connection(node: Node, asked: WhoseConnection) -> Finding:
    question = asked.question
    if asked.may_be_a_container:
        await runs.discover_all(node, node.now)
    within = None if asked.uid is None else [holder.holding for holder in node.holders() if holder.uid == asked.uid]
    socket = await node.answer(FindSocket(asked.connection, within))
    if not isinstance(socket, Socket):
        return _cannot_tell(node, socket)
    opener, knows_all_runs = await _find_opener(node, socket, question), True
    if isinstance(opener, Party) and any(_may_be_in_an_unknown_run(node, party) for party in opener.everyone()):
        starters = await runs.discover_all(node, node.now)
        knows_all_runs = isinstance(starters, list) and all(it.cgroup or not it.contained for it in starters)
        opener = await _find_opener(node, socket, question)
    if not isinstance(opener, Party):
        return _cannot_tell(node, opener)

    # A startd that hangs must not hold up the sessions of every job on a master.
    is_shared = question.about is About.CLIENTS and question.is_transport
    whose = partial(_whose, node, knows_all_runs, node.now + runs.HANGS_AFTER if is_shared else NEVER)
    finding = await whose(opener)
    # A user's own network namespace can hold any address.
    if socket.foreign and finding.origin and finding.origin.uid != socket.uid:
        return _outside_jobs(node)
    if relay := _why_a_relay(opener, question):
        return replace(finding, doubt=f"on {node.name}, {relay}", outside_jobs=False)
    if upstream := _passes_on(opener, question):
        finding = await _ask_upstream(node, finding, upstream, socket, question)
    else:
        finding = await _with_sharing(node, finding, opener, question, whose)
    if question.about is About.JOBS:
        senders = [*finding.senders, *_recent_jobs(node, socket.uid, question.seconds)]
        finding = replace(finding, senders=senders[:MOST_SENDERS])
    if question.about is About.CLIENTS:
        # Read last, so that it covers the news of each client that had left before the look.
        socket = await node.answer(FindSocket(asked.connection, within))
        return replace(finding, sent=socket.sent) if isinstance(socket, Socket) else _cannot_tell(node, socket)
    return finding


async def whose_marker(node: Node, asked: WhoseMarker) -> Finding:
    """This proves nothing by itself, since anybody can copy a marker."""
    if not (holder := node.holder(asked.marker.removesuffix(f"@{node.name}"))):
        return Finding(f"no job on {node.name} has its marker")
    return await _of_holder(node, holder, "its marker is that", NEVER)


def _why_a_relay(opener: Party, question: Question) -> str:
    """Whoever reaches a forwarded port can have a connection opened, so nothing shows who did."""
    if opener.program is Program.SSHD and not opener.inbound:
        return "an sshd that is not the system's forwards it"
    if opener.has_other_connections and not question.is_transport:
        return "an ssh forwards it"
    if question.relayed and any(party.forwards_ports for party in opener.everyone()):
        return "an ssh that forwards ports leads to it"
    if question.relayed and len(senders := [*_senders(opener)]) > 1 and any(party.inbound for party in senders):
        return "it has several ways in"
    return ""


def _passes_on(opener: Party, question: Question) -> Party | None:
    """The process in a login that may only be passing the connection on: a jump host's sshd, or a remote proxy."""
    senders = [*_senders(opener)]
    if len(senders) != 1 or not senders[0].inbound or any(party.is_master for party in opener.everyone()):
        return None
    return senders[0] if question.relayed or senders[0].program is not Program.SSH else None


async def _ask_upstream(node: Node, local: Finding, relay: Party, socket: Socket, question: Question) -> Finding:
    """The real client is where that login came from."""
    onward = replace(question, relayed=True, is_transport=False)
    upstream = await ask(node, AskSource(relay.inbound, socket.uid, onward))
    if isinstance(upstream, Unknown):
        return Finding(upstream.why, certain=False)
    # What the source has sent until its look must have passed through here, before we say how much we have sent.
    asked = FindConnected(relay.inbound, upstream.sent, [relay.seen.pid] if relay.seen else [])
    if isinstance(connected := await node.answer(asked) if upstream.senders else [], Unknown):
        return Finding(connected.why, certain=False)
    # Unlike a forward, a command outlives the master's client that has sent it, and then works for none of the others.
    has_its_client = relay.program is Program.SSHD or not upstream.doubt or bool(connected)

    def passed_on(sender: Sender) -> Sender:
        is_its_job = local.origin and sender.origin and local.origin.attempt == sender.origin.attempt
        sender = sender if has_its_client or is_its_job else replace(sender, proved=False, unnamed="")
        return replace(sender, origin=_relayed(node, sender.origin))

    senders = [passed_on(sender) for sender in upstream.senders]
    if local.origin and not (upstream.origin and upstream.origin.attempt == local.origin.attempt):
        return replace(local, doubt=f"{node.name} may pass it on for others", senders=senders)
    # Behind a jump host, nothing shows which of a master's clients has opened it.
    doubt = local.doubt or upstream.doubt or ("others can use it" if upstream.shared else "")
    origin = local.origin or _relayed(node, upstream.origin)
    return replace(upstream, origin=origin, doubt=doubt, shared=False, senders=senders)


async def _with_sharing(
    node: Node, finding: Finding, opener: Party, question: Question, judge: Callable[[Party], Awaitable[Finding]]
) -> Finding:
    """Whether others can send sessions over it, and if asked, who can at this moment."""
    everyone, doubt = [*opener.everyone()], ""
    # A run that began unannounced is known only by its starter.
    owners = {party.holder or (party.starter and party.starter.pid) for party in everyone}
    is_jobs_alone = len(owners) == 1 and all(owners) and not any(party.is_reachable for party in everyone)
    if any(party.is_master for party in everyone) and (question.relayed or not is_jobs_alone):
        doubt = f"it has a ControlMaster on {node.name} that others can reach"
    elif not question.past_login and any(party.program is Program.SSH for party in everyone):
        doubt = f"its client on {node.name} may yet become a ControlMaster"
    if doubt and not finding.doubt:
        finding = replace(finding, doubt=doubt, shared=True, outside_jobs=False)
    if question.about is About.OPENER:
        return finding
    parties = [*_senders(opener)]
    # One of a kind is judged for all, because a job can have hundreds of clients.
    kinds = [(party.marker, party.holder, party.seen, party.server_since) for party in parties]
    counts, samples = Counter(kinds), dict(zip(kinds, parties))
    if len(samples) > MOST_SENDERS:
        return Finding(f"its master on {node.name} has too many clients", certain=False)
    senders = []
    for kind, party in samples.items():
        whose = await judge(party)
        is_clear = not (whose.doubt or (question.relayed and party.inbound))
        origin, unnamed = whose.origin and replace(whose.origin, run=""), whose.unnamed if is_clear else ""
        senders.append(Sender(party.marker, origin, whose.certain and is_clear, counts[kind], unnamed))
    # Each client of a master is judged by itself, so it does not matter whether its opener is known.
    return replace(finding, senders=senders, certain=finding.certain or finding.shared)


def _senders(party: Party) -> Iterator[Party]:
    """Those that can have sent a session. A proxy stands for the ssh that it serves, and a master for its clients."""
    if party.serves:
        yield from _senders(party.serves)
    elif party.has_command:
        yield party
    for client in party.clients:
        yield from _senders(client)


def _recent_jobs(node: Node, uid: int, seconds: float) -> list[Sender]:
    named = ((holder, node.attempts.get(holder.attempt)) for holder in node.holders() if holder.uid == uid)
    return [
        Sender(None, origin_of(node, holder, attempt))
        for holder, attempt in named
        if attempt and not attempt.job.is_person and not (attempt.ended and node.now - attempt.ended_at > seconds)
    ]


async def _find_opener(node: Node, socket: Socket, question: Question) -> Party | Unknown | None:
    held: list[Holder | Suspect] = [*node.holders(), *node.suspects.values()]
    # A run whose end we could have missed may have left its cgroup to the slot's next job.
    current = {it.id for it in held if not (isinstance(it, Run) and (it.ended or node.is_failing(it)))}
    return await node.answer(FindOpener(socket, {it.id: it.holding for it in held}, current, question))


def _may_be_in_an_unknown_run(node: Node, party: Party) -> bool:
    """It has left its starter behind, as `ssh -f` does, or a container engine has started it."""
    seen = party.seen
    return bool(seen and not party.starter and (seen.in_jobs_cgroup or seen.in_container))


async def _whose(node: Node, knows_all_runs: bool, deadline: float, party: Party) -> Finding:
    holder, seen = node.holder(party.holder), party.seen
    if party.starter:
        if not runs.may_be_running(node, party.starter):
            evidence = f"its client on {node.name} is a PostCmd or a hook"
            return await _of_holder(node, node.latest[party.starter.pid], evidence, deadline, after_run=True)
        holder = runs.discover(node, party.starter)
        if runs.has_left(holder, party.starter):  # the process is the next run's, and this one's end is on its way
            return _not_yet_known(node)
    elif seen and _may_be_in_an_unknown_run(node, party):
        if not knows_all_runs or (seen.in_jobs_cgroup and not holder):
            return _not_yet_known(node)
    elif seen and not holder and (claim := strays.evidence_for(node, seen)) and claim.proof:
        holder = claim.holder
    if not holder:
        return _not_yet_known(node) if not seen or _is_in_an_untraced_login(node, seen) else _outside_jobs(node)
    finding = await _of_holder(node, holder, f"its client on {node.name} is a process", deadline)
    since = party.server_since
    if since is not None and (party.user_is_elsewhere or suspects.last_other_use(node, holder) >= since):
        return replace(finding, doubt=f"on {node.name}, it comes from a tmux or screen that others can join")
    return finding


async def _of_holder(node: Node, holder: Holder, evidence: str, deadline: float, after_run: bool = False) -> Finding:
    if holder.attempt not in node.attempts:
        await node.join(node.start(runs.name(node, holder)), deadline)
    if not (attempt := node.attempts.get(holder.attempt)):
        why = f"the startd on {node.name} did not say whose slot it is"
        return Finding(why, certain=False, unnamed="" if after_run else node.marker_of(holder))
    if attempt.job.is_person:
        return _outside_jobs(node)
    if after_run and isinstance(holder, Run):
        attempt = attempts.after_run(node, holder, attempt.job)
    place = holder.slot or "the slot" if isinstance(holder, Run) else "the job's annex"
    return Finding(f"{evidence} of {place}", origin_of(node, holder, attempt), of_starter=attempt.job.after_run)


def _is_in_an_untraced_login(node: Node, seen: Sighting) -> bool:
    if seen.login and seen.uid and seen.login not in node.logins:
        return True
    untraced = (login.seen for login in node.logins.values() if not login.place or login.attempt)
    return any(it.root == seen.login or (it.session and it.session == seen.session) for it in untraced)


def origin_of(node: Node, holder: Holder, attempt: Attempt) -> Origin:
    job, ended = attempts.for_peers(node, attempt)
    return Origin(
        attempt=attempt.id,
        job=job,
        lead=attempt.lead,
        uid=holder.uid,
        route=holder.route if isinstance(holder, Annex) else [node.name],
        limits=holder.limits if isinstance(holder, Run) else holder.bounds.limits or Limits(),
        lead_address=attempt.lead_address,
        lead_incarnation=attempt.lead_incarnation,
        ended=ended,
        run=holder.id if isinstance(holder, Run) else "",
        markers=[node.marker_of(holder)] if isinstance(holder, Run) else holder.markers,
        marker_age=node.wall_clock - holder.since if isinstance(holder, Run) else node.now - holder.marked_since,
    )


def _relayed(node: Node, origin: Origin | None) -> Origin | None:
    """Without what only a lead may say, since this node may be the lead and has only heard it."""
    return origin and replace(origin, job=replace(origin.job, started=0), ended="", route=[*origin.route, node.name])


def _outside_jobs(node: Node) -> Finding:
    return Finding(f"its client on {node.name} is outside every job", outside_jobs=True)


def _not_yet_known(node: Node) -> Finding:
    return Finding(f"{node.name} does not yet know whose its client is", certain=False)


def _cannot_tell(node: Node, answer: Unknown | None) -> Finding:
    return Finding(answer.why if answer else f"{node.name} has no such connection", certain=False)
