"""The core's one entrance, and the tables of which rule takes which event and advances which subject."""

from __future__ import annotations

from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, Callable

from ..handles import Account
from . import sweeps
from .attribution import adoption, logins, origins, sessions, strays
from .ending import annexes, evictions, fences, stops, suspects, terminals
from .lifetime import attempts, failed_starts, leases, runs
from .model import events
from .model.actions import Action, Save
from .model.node import Node
from .model.policy import Policy
from .model.records import APART, Annex, Attempt, Run, Suspect
from .model.tasks import Task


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
    node.started_at = node.deaf_until = node.now
    node.deaf_since = node.now - event.deaf_seconds
    node.suspects = {record.id: record for record in event.records if isinstance(record, Suspect)}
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
    for starter in node.latest:
        node.start(runs.watch_starter(node, starter))
    for annex in event.records:
        if isinstance(annex, Annex) and annex.attempt in node.attempts:
            annexes.adopt(node, annex)
            if annex.ending and not annex.deadline:  # format 1 had none
                attempt = node.attempts[annex.attempt]
                annex.deadline = attempt.ended_at + node.policy.grace(attempt.job)
        elif isinstance(annex, Annex) and annex.attempt.startswith(APART):
            named = [annex.attempt.removeprefix(APART)]
            suspect = Suspect(annex.id, Account("", annex.uid), "", named, terminals.EVIDENCE, annex.holding)
            node.suspects.setdefault(annex.id, suspect)
        elif isinstance(annex, Annex):
            node.unclaimed[annex.id] = annex
    _configured(node, events.Configured(event.policy))


def _configured(node: Node, event: events.Configured) -> None:
    """Annexes may also have been released behind our back, by `off`."""
    if event.policy.off or node.policy.off:
        node.note_visit()  # PAM does not call while we are off
        node.deaf_since, node.deaf_until = node.deaf_since if node.policy.off else node.now, node.now
    for run in node.runs.values():
        run.name_since = node.now if run.attempt else run.name_since
    for annex in node.annexes.values():
        annex.applied = None
    node.policy, node.accounts = event.policy, {}
    if not node.sweeper or node.sweeper.done:
        node.sweeper = node.start(sweeps.keep_sweeping(node))
    node.sweep_within(event.policy.settings.sweep_interval)
    for record in (*node.runs.values(), *node.attempts.values(), *node.annexes.values()):
        node.touch(record)
    node.changed()


def _login_missed(node: Node, event: events.LoginMissed) -> None:
    node.note_visit()
    if event.seconds:
        node.deaf_since, node.deaf_until = node.now - event.seconds, node.now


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


def _reply_with(work: Callable[[Node, Any], Coroutine[None, None, object]]) -> Callable[[Node, Any], None]:
    return lambda node, event: node.reply_with(event.ticket, work(node, event))


_RULES: dict[type, Callable[[Node, Any], object]] = {
    events.Tick: lambda node, event: None,
    events.Restored: _restored,
    events.Configured: _configured,
    events.Answer: lambda node, event: node.answered(event.request, event.result),
    events.LoginOpened: logins.opened,
    events.LoginMissed: _login_missed,
    events.SessionOpened: sessions.opened,
    events.Watched: leases.watched,
    events.LeadSaid: leases.lead_said,
    events.Observed: leases.observed,
    events.RunStarting: _reply_with(fences.let_start),
    events.StartFailed: _reply_with(failed_starts.hold_job),
    events.WhoseConnection: _reply_with(origins.whose_connection),
    events.WhoseMarker: _reply_with(origins.whose_marker),
    events.AwaitingRuns: _reply_with(fences.await_runs),
    events.AwaitingClean: _reply_with(fences.await_clean),
    events.AwaitingNames: _reply_with(fences.await_names),
    events.EndSuspect: _reply_with(suspects.end),
    events.EndJob: _reply_with(evictions.end_job),
    events.Stopping: _reply_with(stops.finish_what_has_ended),
    events.CallerLeft: lambda node, event: node.finish(node.callers.pop(event.ticket, None)),
    events.Measured: _measured,
}
_ADVANCES: dict[type, Callable[[Node, Any], object]] = {
    Run: _advance_run,
    Attempt: _advance_attempt,
    Annex: _advance_annex,
    Suspect: lambda node, suspect: None,  # each sweep reviews it
    Task: Node.resume,
    type: Node.wake_sharers,  # a kind of request that several subjects share
}
