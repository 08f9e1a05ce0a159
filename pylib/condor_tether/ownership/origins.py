"""The source's side of a login: which attempt on this node opened a connection."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from . import attempts, company, runs, sharing, strays
from .actions import AskCompany, FindMasters, FindOwner, FindSocket
from .events import WhoseConnection
from .facts import Access, Finding, Origin, Socket, SocketOwner, Unknown
from .node import Node
from .records import Annex, Attempt, Door, Holder, Run
from .resources import Limits

CAN_BE_SHARED = "it can be shared, and"
STARTD_PATIENCE = 300


@dataclass(eq=False)
class Inquiry:
    asked: WhoseConnection
    since: float
    socket: Socket | None = None
    owner: SocketOwner | None = None
    with_starter: bool = False  # how the owner was asked for
    holder: Holder | None = None
    evidence: str = ""
    vetted_since: float | None = None
    unvetted: Annex | None = None  # it has shared logins, whose proofs are being renewed
    has_master: bool | None = None
    upstream: Finding | None = None  # from where the login that relays the connection began
    unnamed_since: float | None = None


def advance(node: Node, inquiry: Inquiry) -> None:
    def cannot_tell(unknown: Unknown) -> None:
        node.reply(inquiry.asked.ticket, Finding(unknown.why, certain=False))

    def keep(name: str, fact: object) -> None:
        setattr(inquiry, name, fact)
        if not fact:
            cannot_tell(Unknown(f"{node.name} has no such connection"))

    def keep_owner(with_starter: bool, owner: SocketOwner | None) -> None:
        inquiry.with_starter = with_starter
        keep("owner", owner)
        if owner:
            door = Door(node.name, "", owner.since) if owner.access is Access.MASTER else None
            node.note_master(inquiry.asked.connection, door)

    socket, uid = inquiry.socket, inquiry.asked.uid
    if not socket:
        within = None if uid is None else [holder.holding for holder in node.holders() if holder.uid == uid]
        node.ask(inquiry, FindSocket(inquiry.asked.connection, within), lambda it: keep("socket", it), cannot_tell)
        return
    if inquiry.unvetted:
        if not sharing.is_vetted(node, inquiry.unvetted, inquiry.vetted_since or 0):
            node.wait(inquiry)
            return
        inquiry.unvetted = inquiry.owner = inquiry.holder = None  # the process may have been set apart
    holder = inquiry.holder or _by_cgroup(node, socket)
    # A run whose end we could have missed may have left its cgroup to the slot's next job.
    outdated = isinstance(holder, Run) and (holder.ended or node.is_failing(holder))
    needs_starter = not inquiry.holder and (bool(outdated) or not isinstance(holder, Run))
    if not (owner := inquiry.owner) or (needs_starter and not inquiry.with_starter):
        find = FindOwner(socket, {it.id: it.holding for it in node.holders()}, node.marked_uids(), needs_starter)
        node.ask(inquiry, find, partial(keep_owner, needs_starter), cannot_tell)
        return
    set_apart = isinstance(holder, Annex) and owner.holder != holder.id
    if not holder or (not inquiry.holder and (outdated or set_apart)):
        _by_owner(node, inquiry, socket, owner)
    elif isinstance(holder, Annex) and holder.shared and inquiry.vetted_since is None:
        inquiry.vetted_since, inquiry.unvetted = node.now, holder
        sharing.vet(node, holder)
        node.wait(inquiry)
    else:
        # A run that was found meanwhile is in no earlier answer of the startd's.
        inquiry.since = inquiry.since if inquiry.holder else node.now
        _tell(node, inquiry, socket, holder, inquiry.evidence or f"is in the cgroup of {_name(holder)}")


def _by_cgroup(node: Node, socket: Socket) -> Holder | None:
    cgroups = ((holder, holder.holding.cgroup) for holder in node.holders())
    return next((holder for holder, cgroup in cgroups if cgroup and cgroup.inode == socket.cgroup_id), None)


def _by_owner(node: Node, inquiry: Inquiry, socket: Socket, owner: SocketOwner) -> None:
    """A nested cgroup, no cgroup, or a run that we have not met: go by the process that holds the socket."""
    process, ticket, holder = owner.process, inquiry.asked.ticket, node.holder(owner.holder)
    held_by, in_doubt = f"is held by process {process.pid.number}", process.in_jobs_cgroup
    if owner.starter:
        if not runs.may_be_running(node, owner.starter):
            evidence = f"its socket on {node.name} is HTCondor's own, after the job's run"
            node.reply(ticket, Finding(evidence, of_starter=True))
            return
        holder, held_by = runs.discover(node, owner.starter), f"{held_by}, under a starter,"
        if runs.has_left(holder, owner.starter):  # then the socket is the next run's, and this one's end is on its way
            node.reply(ticket, Finding(f"{node.name} does not yet know which run its socket is of", certain=False))
            return
    elif (process.in_jobs_cgroup and not isinstance(holder, Annex)) or (process.in_container and not holder):
        # It has left its parent, as `ssh -f` does, or an engine started it, maybe for a run that we have not met.
        if (starters := runs.discover_all(node, inquiry, inquiry.since)) is None:
            return
        # A socket stays in an annex's cgroup after its process has been set apart.
        run = found if isinstance(found := _by_cgroup(node, socket), Run) else None
        holder = None if isinstance(starters, Unknown) else run or holder
        in_doubt = in_doubt or isinstance(starters, Unknown) or any(it.contained and not it.cgroup for it in starters)
    elif not holder and (claim := strays.evidence_for(node, process)) and claim.proof:
        holder = claim.holder
    if holder:
        inquiry.holder, inquiry.evidence, inquiry.since = holder, f"{held_by} of {_name(holder)}", node.now
        node.touch(inquiry)
    elif in_doubt or _in_untraced_login(node, owner):
        node.reply(ticket, Finding(f"{node.name} does not yet know whose its socket is", certain=False))
    else:
        node.reply(ticket, _no_jobs(node, owner))


def _no_jobs(node: Node, owner: SocketOwner) -> Finding:
    shared = owner.access is Access.MASTER
    where = "a ControlMaster outside every job" if shared else "outside every job"
    door = Door(node.name, "", owner.since) if shared or owner.access is Access.CLIENT else None
    return Finding(f"its socket on {node.name} is {where}", door=door, shared=shared)


def _in_untraced_login(node: Node, owner: SocketOwner) -> bool:
    process = owner.process
    if process.login and process.uid and process.login not in node.logins:
        return True
    if any(process.session in it.holding.sessions or process.pid in it.holding.family for it in node.suspects.values()):
        return True
    untraced = (login.seen for login in node.logins.values() if not login.place or login.attempt)
    return any(seen.root == process.login or (seen.session and seen.session == process.session) for seen in untraced)


def _tell(node: Node, inquiry: Inquiry, socket: Socket, holder: Holder, evidence: str) -> None:
    ticket = inquiry.asked.ticket
    # A user's own namespace can hold any address.
    if socket.foreign and holder.uid != socket.uid:
        node.reply(ticket, Finding(f"its socket on {node.name} is outside every job"))
        return
    inquiry.holder, inquiry.evidence = holder, evidence
    attempt = runs.attempt_of(node, inquiry, holder, inquiry.since)
    if not isinstance(attempt, Attempt):
        _await_name(node, inquiry, holder, attempt)
    elif attempt.job.is_person and inquiry.owner:
        node.reply(ticket, _no_jobs(node, inquiry.owner))
    elif found := _exposure(node, inquiry, holder):
        origin = origin_of(node, holder, attempt)
        node.reply(ticket, replace(found, evidence=f"its socket on {node.name} {evidence}", origin=origin))


def _await_name(node: Node, inquiry: Inquiry, holder: Holder, failure: Unknown | None) -> None:
    """The login goes on meanwhile, and once it has closed nobody asks again. So this answer is its last chance."""
    inquiry.unnamed_since = inquiry.unnamed_since or node.now
    if failure and (pause := runs.pause_to_name(node, holder, node.now - inquiry.unnamed_since, STARTD_PATIENCE)):
        inquiry.since = node.now + pause
        node.before(inquiry.since, inquiry)
    elif failure:
        node.reply(inquiry.asked.ticket, Finding(failure.why, certain=False))


def origin_of(node: Node, holder: Holder, attempt: Attempt) -> Origin:
    job, ended = attempts.for_peers(node, attempt)
    return Origin(
        attempt=attempt.id,
        job=job,
        lead=attempt.lead,
        uid=holder.uid,
        route=holder.route if isinstance(holder, Annex) else [node.name],
        limits=holder.limits or Limits(),
        lead_address=attempt.lead_address,
        lead_incarnation=attempt.lead_incarnation,
        ended=ended,
        run=holder.id if isinstance(holder, Run) else "",
        markers=[node.marker_of(holder)] if isinstance(holder, Run) else holder.markers,
        marker_age=node.wall_clock - holder.since if isinstance(holder, Run) else node.now - holder.marked_since,
    )


def _exposure(node: Node, inquiry: Inquiry, holder: Holder) -> Finding | None:
    """Whether others can use the connection or may have opened it. None while that is being found out."""
    owner = inquiry.owner
    assert owner
    door, access = Door(node.name, holder.id, owner.since), owner.access
    if owner.server_since is not None:
        if doubt := company.check(node, inquiry, holder, owner.server_since, inquiry.since):
            return Finding("", doubt=f"it comes from a tmux or screen server that others can join, and {doubt}")
        if doubt is None:
            return None
    if access is Access.OTHER and inquiry.has_master is None:
        found = partial(setattr, inquiry, "has_master")
        node.ask(inquiry, FindMasters(holder.holding), found, lambda _: found(True))
        return None
    if access is Access.MASTER or inquiry.has_master:
        doubt = company.check(node, inquiry, holder, door.since, inquiry.since)
        return (
            None if doubt is None else Finding("", door=door, shared=True, doubt=doubt and f"{CAN_BE_SHARED} {doubt}")
        )
    login = node.logins.get(owner.process.login) if owner.process.login else None
    if access is not Access.CLIENT and login and not login.is_loose and login.finding and login.finding.door:
        return _exposure_upstream(node, inquiry, login.finding.door, login.finding.shared)
    if access is Access.FORWARD and not login:
        return Finding("", doubt=f"{node.name} forwards it for a login that is older than its daemon")
    return Finding("", door=door)


def _exposure_upstream(node: Node, inquiry: Inquiry, door: Door, shared: bool) -> Finding | None:
    """This node is a jump host, so the client is on the node that the login came from."""

    def answered(finding: Finding | Unknown) -> None:
        known = finding if isinstance(finding, Finding) and finding.certain else None
        doubt = known.doubt if known else f"{door.node} cannot say who else has used it"
        shared = not known or known.shared
        inquiry.upstream = Finding("", door=door, shared=shared, doubt=doubt and f"{CAN_BE_SHARED} {doubt}")

    if not inquiry.upstream:
        node.ask(inquiry, AskCompany(door, 0, relayed=not shared), answered, answered)
    return inquiry.upstream


def _name(holder: Holder) -> str:
    return holder.slot or "the slot" if isinstance(holder, Run) else "the job's annex"
