"""The core's one entrance, and the tables of which rule takes which event and advances which subject."""

from __future__ import annotations

from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, Callable

from .attribution import adoption, logins, origins, sessions, strays
from .ending import annexes, confinement, evictions, fences, suspects
from .lifetime import attempts, leases, runs
from .model import events
from .model.actions import Action, Save
from .model.node import Node
from .model.policy import Policy
from .model.records import Annex, Attempt, Run, Suspect
from .upkeep import settling, sweeps


class Core:
    def __init__(self, name: str, incarnation: str, policy: Policy) -> None:
        self.node = Node(name, incarnation, policy)

    def handle(self, event: events.Event, now: float, wall_clock: float) -> list[Action]:
        node = self.node
        node.now, node.wall_clock = now, wall_clock
        if node.policy.off:
            node.note_visit()  # PAM does not call, so anybody may have been here
        _RULES[type(event)](node, event)
        return node.run(lambda record: _ADVANCES[type(record)](node, record))


def _restored(node: Node, event: events.Restored) -> None:
    node.note_visit()
    node.started_at = node.deaf_until = node.now
    node.deaf_since = node.now - event.deaf_seconds
    node.suspects = {record.id: record for record in event.records if isinstance(record, Suspect)}
    for attempt in [record for record in event.records if isinstance(record, Attempt)]:
        attempts.restore(node, attempt)
    for run in sorted((record for record in event.records if isinstance(record, Run)), key=lambda run: run.since):
        runs.restore(node, run)
    for annex in [record for record in event.records if isinstance(record, Annex)]:
        annexes.restore(node, annex)
    _configured(node, events.Configured(event.policy))


def _configured(node: Node, event: events.Configured) -> None:
    if event.policy.off or node.policy.off:
        node.deaf_since, node.deaf_until = node.deaf_since if node.policy.off else node.now, node.now
    node.policy, node.accounts = event.policy, {}
    if not node.sweeper or node.sweeper.done:
        node.sweeper = node.start(sweeps.keep_sweeping(node))
    node.sweep_within(event.policy.settings.sweep_interval)
    for run in node.runs.values():
        runs.reconsider(node, run)
    for annex in node.annexes.values():
        confinement.apply_again(annex)
    for attempt in node.attempts.values():
        node.changed(attempt)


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
    if strays.is_abandoned(node, run) and not run.emptied:
        node.keep_going(run, strays.look_in_slot)


def _advance_attempt(node: Node, attempt: Attempt) -> None:
    attempts.judge(node, attempt)
    if not attempt.job.is_person:
        leases.advance(node, attempt)
        leases.tell(node, attempt)
    elif not attempt.ended:
        node.keep_going(attempt, adoption.end_with_her_jobs)
    if evictions.vacated(node, attempt):
        node.keep_going(attempt, evictions.watch_slots)
    if attempt.ended and not attempt.settled:
        node.keep_going(attempt, settling.settle)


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
    events.StartFailed: _reply_with(fences.hold_job),
    events.WhoseConnection: _reply_with(origins.whose_connection),
    events.WhoseMarker: _reply_with(origins.whose_marker),
    events.AwaitingRuns: _reply_with(fences.await_runs),
    events.AwaitingClean: _reply_with(fences.await_clean),
    events.AwaitingNames: _reply_with(fences.await_names),
    events.EndSuspect: _reply_with(suspects.end),
    events.EndJob: _reply_with(evictions.end_job),
    events.Stopping: _reply_with(fences.finish_what_has_ended),
    events.CallerLeft: lambda node, event: node.finish(node.callers.pop(event.ticket, None)),
    events.Measured: _measured,
}
_ADVANCES: dict[type, Callable[[Node, Any], None]] = {
    Run: _advance_run,
    Attempt: _advance_attempt,
    Annex: annexes.advance,
}
