"""The source's side of a session: whose the ssh clients on this node are that have its marker.

A session that was cut off has no client left. Then all that have had the marker lately must have been one run's.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from . import origins, runs
from .actions import FindClients
from .events import WhoseMarker
from .facts import Client, Finding, Unknown
from .node import Node
from .records import Annex, Attempt, Holder, Run

MOST_CLIENTS = 500
CLIENTS_KEPT_FOR = 60
# By then the other end has noticed that a client is gone.
EXIT_SHOWS_WITHIN = 2
# From a client's request to the start of its session.
ARRIVES_WITHIN = 0.1
# The session's command waits meanwhile. This is enough to ask a startd that hangs a second time.
STARTD_PATIENCE = 30
UNTRACED = "its session has a marker, but its client or its connection closed before it could be traced"


@dataclass(eq=False)
class Inquiry:
    asked: WhoseMarker
    came_at: float
    since: float
    clients: list[Client] | None = None
    has_met_all_runs: bool = False
    unnamed_since: float | None = None


def advance(node: Node, inquiry: Inquiry) -> None:
    asked, clients = inquiry.asked, inquiry.clients

    def cannot_tell(unknown: Unknown) -> None:
        node.reply(asked.ticket, Finding(unknown.why, certain=False))

    def found(clients: list[Client]) -> None:
        if began is None:
            # Past clients vouch for no session that has a client, and one that has only just gone may have sent it.
            recent = [it for it in clients if not it.past or it.age < EXIT_SHOWS_WITHIN]
            inquiry.clients = [] if all(it.past for it in recent) else recent
        elif node.blind_at < began - ARRIVES_WITHIN:
            inquiry.clients = clients if any(node.now - it.age < began + ARRIVES_WITHIN for it in clients) else []
        else:
            cannot_tell(Unknown(f"{UNTRACED}, and {node.name} cannot tell who has used it"))

    began = inquiry.came_at - lost.age if (lost := asked.lost) else None
    if lost and lost.connection and not ((door := node.masters.get(lost.connection)) and door.node == node.name):
        cannot_tell(Unknown(UNTRACED))
        return
    if clients is None:
        holdings = {holder.id: holder.holding for holder in node.holders()}
        find = FindClients(asked.marker, asked.uid, holdings, None if began is None else began - EXIT_SHOWS_WITHIN)
        node.ask(inquiry, find, found, cannot_tell)
        return
    holders = [node.holder(name) for name in dict.fromkeys(client.holder for client in clients)]
    if None in holders and not inquiry.has_met_all_runs:
        if runs.discover_all(node, inquiry, inquiry.since) is not None:
            inquiry.has_met_all_runs, inquiry.clients, inquiry.since = True, None, node.now
            node.touch(inquiry)
        return
    own = [holder for holder in holders if holder and _can_vouch(node, asked, holder)]
    named = [runs.attempt_of(node, inquiry, holder, inquiry.since) for holder in own if len(own) == len(holders)]
    inquiry.unnamed_since = inquiry.unnamed_since or node.now
    if None in named:
        return
    for holder, failure in zip(own, named):
        if isinstance(failure, Unknown):
            # The clients are not looked for again: they are about to die with the run, and the proof with them.
            if (pause := runs.pause_to_name(node, holder, node.now - inquiry.unnamed_since, STARTD_PATIENCE)) is None:
                cannot_tell(Unknown(f"its session has a marker, but {failure.why}"))
            else:
                inquiry.since = node.now + pause
                node.before(inquiry.since, inquiry)
            return
    attempt = named[0] if len(set(named)) == 1 else None
    if isinstance(attempt, Attempt) and not attempt.job.is_person:
        have = "have had" if asked.lost else "have"
        evidence = f"its session has a marker that, on {node.name}, only the job's ssh clients {have}"
        origin = replace(origins.origin_of(node, own[0], attempt), run="")
        node.reply(asked.ticket, Finding(evidence, origin, source=node.name, clients=clients[-MOST_CLIENTS:]))
    elif clients:
        node.reply(asked.ticket, Finding(f"its session has a marker that, on {node.name}, is not one job's alone"))
    else:
        cannot_tell(Unknown(f"its session has a marker, but no ssh client on {node.name} has it"))


def _can_vouch(node: Node, asked: WhoseMarker, holder: Holder) -> bool:
    """Others' processes can be in an annex. Of one that has exited, it is no longer known whether it was."""
    if asked.lost:
        return isinstance(holder, Run) and holder.uid == asked.uid and node.marker_of(holder) == asked.marker
    return holder.uid == asked.uid and not (isinstance(holder, Annex) and holder.shared)
