"""The core's one entrance, and the tables of which rule takes which event and advances which subject."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable

from ..handles import Pid
from . import (
    adoption,
    annexes,
    attempts,
    company,
    events,
    evictions,
    failed_starts,
    fences,
    leases,
    logins,
    markers,
    matching,
    origins,
    runs,
    sessions,
    stops,
    strays,
    suspects,
    sweeps,
)
from .actions import Action, Save
from .node import Node
from .policy import Policy
from .records import Annex, Attempt, Run


class Core:
    def __init__(self, name: str, incarnation: str, policy: Policy) -> None:
        self.node = Node(name, incarnation, policy)

    def handle(self, event: events.Event, now: float, wall_clock: float) -> list[Action]:
        node = self.node
        node.now, node.wall_clock = now, wall_clock
        _RULES[type(event)](node, event)
        for subject in node.due():
            _ADVANCES[type(subject)](node, subject)
        return node.take_actions()


def _restored(node: Node, event: events.Restored) -> None:
    node.note_visit()
    node.blind_at = node.started_at = node.missed_at[0] = node.now
    for attempt in event.records:
        if isinstance(attempt, Attempt):
            attempt.heard = node.now  # the lead has had no chance to be heard while we were down
            node.attempts[attempt.id] = attempt
    for run in sorted((record for record in event.records if isinstance(record, Run)), key=lambda run: run.since):
        node.runs[run.id], run.name_since = run, node.now
        run.attempt = run.attempt if run.attempt in node.attempts else ""  # the startd is asked again
        if run.attempt:
            node.parts.setdefault(run.attempt, []).append(run)
        if not run.starter_gone:
            node.latest[run.starter] = run
    for annex in event.records:
        if isinstance(annex, Annex) and annex.attempt in node.attempts:
            annexes.adopt(node, annex).vet_since = node.now
            if annex.ending and not annex.deadline:  # format 1 had none
                attempt = node.attempts[annex.attempt]
                annex.deadline = attempt.ended_at + node.policy.grace(attempt.job)
        elif isinstance(annex, Annex):
            node.unclaimed[annex.id] = annex
    _configured(node, events.Configured(event.policy))


def _configured(node: Node, event: events.Configured) -> None:
    """Annexes may also have been released behind our back, by `off`."""
    if event.policy.off or node.policy.off:
        node.note_visit()  # PAM does not call while we are off
        node.blind_at = node.missed_at[0] = node.now
    for run in node.runs.values():
        run.name_since = node.now if run.attempt else run.name_since
    for annex in node.annexes.values():
        annex.applied = None
    node.policy, node.accounts = event.policy, {}
    node.sweep_at = min(node.sweep_at, node.swept_at + event.policy.settings.sweep_interval)
    subjects = (node.runs, node.attempts, node.annexes, node.logins, node.callers)
    for subject in (*(each for kind in subjects for each in kind.values()), *node.latest, *node.claims, node):
        node.touch(subject)


def _measured(node: Node, event: events.Measured) -> None:
    if holder := node.holder(event.holder):
        holder.usage = replace(holder.usage, **event.figures)
        if event.traced:
            node.retrace(holder, *event.traced)
        if event.save:
            node.actions.append(Save(holder))


def _advance_run(node: Node, run: Run) -> None:
    runs.advance(node, run)
    strays.look_in_slot(node, run)


def _advance_attempt(node: Node, attempt: Attempt) -> None:
    attempts.judge(node, attempt)
    if attempt.job.is_person:
        adoption.advance(node, attempt)
    else:
        leases.advance(node, attempt)
        leases.tell(node, attempt)
        evictions.watch_slots(node, attempt)
    if attempt.ended:
        sweeps.settle(node, attempt)


def _advance_annex(node: Node, annex: Annex) -> None:
    if node.annexes.get(annex.id) is annex:
        annexes.advance(node, annex)


def _serve(subject: Callable[[Any, float], object]) -> Callable[[Node, Any], None]:
    return lambda node, event: node.serve(event.ticket, subject(event, node.now))


_RULES: dict[type, Callable[[Node, Any], object]] = {
    events.Tick: lambda node, event: None,
    events.Restored: _restored,
    events.Configured: _configured,
    events.Answer: lambda node, event: node.answered(event.request, event.result),
    events.RunStarting: fences.run_starting,
    events.StartFailed: _serve(lambda event, now: failed_starts.Failure(event)),
    events.LoginOpened: logins.opened,
    events.WhoseConnection: _serve(origins.Inquiry),
    events.SessionOpened: sessions.opened,
    events.SessionCutOff: _serve(lambda event, now: sessions.CutOff(event)),
    events.SessionMissed: matching.missed,
    events.WhoseMarker: _serve(lambda event, now: markers.Inquiry(event, now, now)),
    events.AwaitingCompany: _serve(company.Vigil),
    events.ClientStarted: company.client_started,
    events.Watched: leases.watched,
    events.LeadSaid: leases.lead_said,
    events.Observed: leases.observed,
    events.AwaitingRuns: _serve(fences.Wait),
    events.AwaitingClean: _serve(fences.Wait),
    events.AwaitingNames: _serve(fences.Wait),
    events.EndSuspect: _serve(lambda event, now: suspects.Order(event)),
    events.EndJob: _serve(lambda event, now: evictions.Order(event)),
    events.Stopping: _serve(stops.Stop),
    events.CallerLeft: lambda node, event: node.finish(node.callers.pop(event.ticket, None)),
    events.Measured: _measured,
}
_ADVANCES: dict[type, Callable[[Node, Any], object]] = {
    Node: sweeps.advance,
    runs.Discovery: runs.advance_discovery,
    Run: _advance_run,
    Pid: runs.watch_starter,
    Attempt: _advance_attempt,
    Annex: _advance_annex,
    logins.Login: logins.advance,
    origins.Inquiry: origins.advance,
    sessions.Session: sessions.advance,
    sessions.CutOff: sessions.advance_cut_off,
    markers.Inquiry: markers.advance,
    company.Vigil: company.advance,
    strays.Claim: strays.advance,
    suspects.Order: suspects.advance,
    evictions.Order: evictions.advance,
    stops.Stop: stops.advance,
    failed_starts.Failure: failed_starts.advance,
    fences.Start: fences.advance_start,
    fences.Wait: fences.advance_wait,
    type: Node.wake_sharers,  # a kind of request that several subjects share
}
