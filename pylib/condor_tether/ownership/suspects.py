"""Processes that look like a job's, without proof. They are reported, and ended only when root says so."""

from __future__ import annotations

from dataclasses import dataclass

from ..handles import Account, Holding, Pid
from .actions import AwaitQuiet, FindHeld, Kill, Signal
from .events import EndSuspect
from .facts import Outcome, Unknown
from .node import Node
from .policy import Proof
from .records import Attempt, Suspect

MOST_OF_ONE_USER = 200
SIGTERM = 15


@dataclass(eq=False)
class Order:
    """Root's `condor-tether end`. The reply is "" once it is carried out, or else why it was not."""

    given: EndSuspect
    deadline: float | None = None
    checked: bool = False  # that no job holds any of it, since the last wait


def id_of(root: Pid) -> str:
    return f"{root.number}-{root.start}"


def add(node: Node, account: Account, attempt: Attempt, evidence: str, holding: Holding, connection: str = "") -> None:
    root = holding.family[0]
    others = sum(suspect.account.uid == account.uid for suspect in node.suspects.values())
    if id_of(root) not in node.suspects and others < MOST_OF_ONE_USER:
        node.suspects[id_of(root)] = Suspect(id_of(root), account, connection, attempt, evidence, holding)
        node.note("suspect", attempt, user=account.name, pid=root.number, connection=connection, evidence=evidence)


def advance(node: Node, order: Order) -> None:
    ticket, suspect = order.given.ticket, order.given.unowned or node.suspects.get(order.given.suspect)
    if not suspect:
        node.reply(ticket, "" if order.deadline else "it is no longer a suspect")
        return
    before, proof = suspect.holding, Proof(node.account(order, suspect.account.uid), by_root=True)

    def failed(unknown: Unknown) -> None:
        node.reply(ticket, unknown.why)

    def signalled(outcome: Outcome) -> None:
        node.retrace(suspect, before, outcome.holding)
        node.note("suspect-ended", suspect.attempt, **order.given.line)
        order.deadline = node.now + node.policy.settings.kill_grace

    def waited(outcome: Outcome) -> None:
        node.retrace(suspect, before, outcome.holding)
        order.deadline, order.checked = node.now, False

    def killed(outcome: Outcome) -> None:
        if outcome.done:
            node.suspects.pop(suspect.id, None)
        node.reply(ticket, "" if outcome.done else f"some processes cannot be killed ({outcome.states})")

    def looked(held: bool) -> None:
        order.checked = not held
        if held:
            failed(Unknown("a job or HTCondor holds some of it"))

    if node.is_out(order, FindHeld, Signal, AwaitQuiet, Kill):
        return
    if isinstance(node.policy.objection(proof), Unknown):
        if node.is_failing(order):
            failed(Unknown("its user cannot be looked up"))
    elif order.given.unowned and not order.checked:
        node.ask(order, FindHeld(before, {it.id: it.holding for it in node.holders()}), looked, failed)
    elif order.deadline is None:
        node.ask(order, Signal(before, SIGTERM, [], proof, None), signalled, failed)
    elif node.now < order.deadline:
        node.ask(order, AwaitQuiet(before, order.deadline - node.now), waited, failed)
    else:
        node.ask(order, Kill(before, True, proof, None), killed, failed)
