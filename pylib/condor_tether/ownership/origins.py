"""The source's side of a login: which attempt on this node opened a connection."""

from __future__ import annotations

from dataclasses import dataclass

from . import attempts, runs, strays
from .actions import FindOwner, FindSocket
from .events import WhoseConnection
from .facts import Finding, Origin, Socket, SocketOwner, Unknown
from .node import Node
from .records import Annex, Holder, Run
from .resources import Limits


@dataclass(eq=False)
class Inquiry:
    asked: WhoseConnection
    since: float
    socket: Socket | None = None
    owner: SocketOwner | None = None
    holder: Holder | None = None
    evidence: str = ""


def advance(node: Node, inquiry: Inquiry) -> None:
    def cannot_tell(unknown: Unknown) -> None:
        node.reply(inquiry.asked.ticket, Finding(unknown.why, certain=False))

    def keep(name: str, fact: object) -> None:
        setattr(inquiry, name, fact)
        if not fact:
            cannot_tell(Unknown(f"{node.name} has no such connection"))

    socket, uid = inquiry.socket, inquiry.asked.uid
    if not socket:
        within = None if uid is None else [holder.holding for holder in node.holders() if holder.uid == uid]
        node.ask(inquiry, FindSocket(inquiry.asked.connection, within), lambda it: keep("socket", it), cannot_tell)
        return
    holder = inquiry.holder or _by_cgroup(node, socket)
    # A run whose end we could have missed may have left its cgroup to the slot's next job.
    if inquiry.holder or (holder and not (isinstance(holder, Run) and (holder.ended or node.is_failing(holder)))):
        assert holder
        # A run that was found meanwhile is in no earlier answer of the startd's.
        if inquiry.owner and not inquiry.holder:
            inquiry.since = node.now
        _tell(node, inquiry, socket, holder, inquiry.evidence or f"is in the cgroup of {_name(holder)}")
    elif not inquiry.owner:
        holdings = {holder.id: holder.holding for holder in node.holders()}
        owner = FindOwner(socket, holdings, node.marked_uids())
        node.ask(inquiry, owner, lambda it: keep("owner", it), cannot_tell)
    else:
        _by_owner(node, inquiry, socket, inquiry.owner)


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
        holder = None if isinstance(starters, Unknown) else _by_cgroup(node, socket) or holder
        in_doubt = in_doubt or isinstance(starters, Unknown) or any(it.contained and not it.cgroup for it in starters)
    elif not holder and (claim := strays.evidence_for(node, process)) and claim.proof:
        holder = claim.holder
    if holder:
        inquiry.holder, inquiry.evidence, inquiry.since = holder, f"{held_by} of {_name(holder)}", node.now
        node.touch(inquiry)
    elif in_doubt or _in_untraced_login(node, owner):
        node.reply(ticket, Finding(f"{node.name} does not yet know whose its socket is", certain=False))
    else:
        node.reply(ticket, Finding(f"its socket on {node.name} is outside every job"))


def _in_untraced_login(node: Node, owner: SocketOwner) -> bool:
    process = owner.process
    if process.login and process.uid and process.login not in node.logins:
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
    if isinstance(attempt, Unknown):
        node.reply(ticket, Finding(attempt.why, certain=False))
    elif attempt:
        job, ended = attempts.for_peers(node, attempt)
        origin = Origin(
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
            markers=[holder.id] if isinstance(holder, Run) else holder.markers,
            marker_age=node.wall_clock - holder.since if isinstance(holder, Run) else node.now - holder.marked_since,
        )
        node.reply(ticket, Finding(f"its socket on {node.name} {evidence}", origin))


def _name(holder: Holder) -> str:
    return holder.slot or "the slot" if isinstance(holder, Run) else "the job's annex"
