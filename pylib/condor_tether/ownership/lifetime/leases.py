"""Whether an attempt lives: by its runs at its lead, and elsewhere by the word of the lead or the schedd."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ..model.actions import AskSchedd, AwaitRunsOn, KeepWatch, Reply, Save, Tell
from ..model.events import LeadSaid, Observed, Watched
from ..model.facts import AttemptState, Queue, Snapshot
from ..model.node import Node
from ..model.records import NAMELESS, Attempt, Lease, Report
from . import attempts, runs

HEARTBEAT = 15
# Between questions to the schedd: about a silent lead, and where nobody but the schedd can tell.
LONGEST_PAUSE, LONGEST_PAUSE_ALONE = 300, 30
LONGEST_QUERY = 15
SEARCH_EVERY = 5
SAVE_REPORTS_EVERY = 5
MOST_REPORTS_SAVED_AT_ONCE = 64


def advance(node: Node, attempt: Attempt) -> None:
    if attempt.ended:
        return
    if node.leads(attempt):
        lead_absent = not _go_by_runs(node, attempt)
        silent = False
    else:
        heartbeat = min(HEARTBEAT, _quarter_lease(attempt))
        node.ask(attempt, KeepWatch(attempt, heartbeat), lambda _: None)
        lead_absent = attempt.lease.unknown_to_lead
        silent = not node.before(attempt.heard + 2 * heartbeat, attempt)
    in_doubt = lead_absent or silent or attempt.lease.doubted or attempt.lease.queries
    if in_doubt and not attempt.ended and not node.before(attempt.lease.next_query, attempt):
        if attempt.job.id == NAMELESS:  # such a job was over before anything was known of it
            attempts.end(node, attempt, "not-running")
            return
        answered = partial(_schedd_said, node, attempt, attempt.lease, node.now)
        node.ask(attempt, AskSchedd(attempt.job), answered, lambda _: answered(None))


def tell(node: Node, attempt: Attempt) -> None:
    if _vouches_for(node, attempt) and (state := attempts.state_of(node, attempt)) != attempt.told:
        attempt.told = state
        node.actions.append(Tell(state))


def watched(node: Node, event: Watched) -> None:
    attempt = node.attempts.get(event.attempt)
    if not (attempt and _vouches_for(node, attempt)):
        node.actions.append(Reply(event.ticket, AttemptState(event.attempt, known=False)))
        # Its run may not have been announced. All who ask within those seconds share one search.
        runs.discover_at(node, (node.now // SEARCH_EVERY + 1) * SEARCH_EVERY)
        return
    node.actions.append(Reply(event.ticket, attempts.state_of(node, attempt)))
    if not (event.report and _can_be_a_share(event.report)):
        return
    early = event.node not in attempt.reports and len(attempt.reports) < MOST_REPORTS_SAVED_AT_ONCE
    attempt.reports[event.node] = replace(event.report, heard=node.now)
    # A node sends its whole share each time, so one that is lost is soon made good.
    if early or node.now - attempt.saved_at > SAVE_REPORTS_EVERY:
        attempt.saved_at = node.now
        node.actions.append(Save(attempt))
    if attempt.ended:
        node.touch(attempt)
        node.changed()


def lead_said(node: Node, event: LeadSaid) -> None:
    state, attempt = event.state, node.attempts.get(event.state.attempt)
    if not attempt or event.node != attempt.lead or node.leads(attempt):
        return
    if not state.known:
        if not attempt.lease.unknown_to_lead:
            # Not at once: node 0 of a parallel job is often only a little late.
            attempt.lease = Lease(unknown_to_lead=True, doubted=attempt.lease.doubted, next_query=node.now + 1)
            node.touch(attempt)
        _end_if_rebooted(node, attempt, event.incarnation)
        return
    if attempt.lease != Lease() and not attempt.lease.doubted:
        attempt.lease = Lease()
        node.alarm("lead-silent", attempt.id)
    attempt.heard, attempt.lease.unknown_to_lead = node.now, False
    enforced = attempt.job.enforced if state.enforced is None else state.enforced
    attempts.amend(node, attempt, state.verdicts, started=state.started or attempt.job.started, enforced=enforced)
    news = (state.suspended, state.stalled, event.incarnation)
    if state.ended:
        attempts.end(node, attempt, state.ended)
    elif not attempt.ended and news != (attempt.suspended, attempt.stalled, attempt.lead_incarnation):
        attempt.suspended, attempt.stalled, attempt.lead_incarnation = news
        node.save(attempt)


def observed(node: Node, event: Observed) -> None:
    if (attempt := node.attempts.get(event.attempt)) and not (attempt.ended or attempt.job.is_person):
        attempt.stopped_since = (attempt.stopped_since or node.now) if event.stopped else None
        _set_condition(node, attempt, attempt.suspended and event.stopped, event.stalled)
        node.touch(attempt)


def _can_be_a_share(report: Report) -> bool:
    """A negative figure would take away from the others'."""
    return all(figure >= 0 for figure in vars(report.usage).values() if isinstance(figure, (int, float)))


def _pause(attempt: Attempt, lead_absent: bool) -> float:
    longest = min(LONGEST_PAUSE_ALONE if lead_absent else LONGEST_PAUSE, _quarter_lease(attempt))
    return float(min(2 ** min(attempt.lease.queries, 10), longest))


def _quarter_lease(attempt: Attempt) -> float:
    return max(attempt.job.lease / 4, 1)  # the job chooses its lease, and must not set our pace by it


def _vouches_for(node: Node, attempt: Attempt) -> bool:
    """Not for one that it has only heard of from a login: that may be from before a reboot."""
    return node.leads(attempt) and (bool(attempt.ended) or any(run.leads for run in node.runs_of(attempt)))


def _go_by_runs(node: Node, attempt: Attempt) -> bool:
    """At the lead. False if the runs cannot tell."""
    job, leading = attempt.job, [run for run in node.runs_of(attempt) if run.leads]
    if not leading:
        _end_if_rebooted(node, attempt, node.incarnation)
        return False
    if not all(run.ended for run in leading):
        attempt.heard = node.now
        if not attempt.lease.doubted:
            attempt.lease = Lease()
        _confirm_suspension(node, attempt)
        return True
    # Where the job's list does not name node 0's own slot, any of the runs here may be node 0.
    node_0_over = any(run.slot_name == job.slots[0] for run in leading) or not job.parallel
    over_here = runs.all_over_here(node, attempt)
    if not job.wait_for_all:
        if node_0_over or over_here:
            attempts.end(node, attempt, max(leading, key=lambda run: run.ended_at).ended)
        return over_here is False
    others = [host for host in job.hosts if host != node.name and host not in attempt.exited_hosts]
    for host in others:
        node.ask(attempt, AwaitRunsOn(host, attempt.id), lambda _, h=host: attempt.exited_hosts.add(h), about=host)  # type: ignore[misc]
    if over_here and not others:
        attempts.end(node, attempt, "all-exited")
    return over_here is not None and not node.is_failing(attempt)


def _end_if_rebooted(node: Node, attempt: Attempt, incarnation: str) -> None:
    """A lead that has merely lost its state may still have the job running. One under WAIT_FOR_ALL outlives node 0."""
    if attempt.lead_incarnation not in ("", incarnation) and not attempt.job.wait_for_all:
        attempts.end(node, attempt, "lead-rebooted")


def _schedd_said(node: Node, attempt: Attempt, lease: Lease, asked: float, queue: Queue | None) -> None:
    """`queue` is None if it could not be asked, or gave no answer though its host did."""
    if lease is not attempt.lease or attempt.ended:
        return  # there has been news since the question
    job, now = attempt.job, node.now
    lead_absent = not _go_by_runs(node, attempt) if node.leads(attempt) else lease.unknown_to_lead
    expired = now - attempt.heard >= job.lease
    # Time in which this daemon itself stood still is no evidence.
    seen = min(now - asked, LONGEST_QUERY) + (_pause(attempt, lead_absent) if lease.cut_off_seconds else 0)
    lease.cut_off_seconds = lease.cut_off_seconds + seen if queue is Queue.UNREACHABLE else 0
    lease.doubted = lease.doubted and queue in (None, Queue.UNREACHABLE)
    lease.queries += 1
    lease.next_query = now + _pause(attempt, lead_absent)
    node.changed()
    # Within the lease, "not running" is not enough: a removed job may still be vacating.
    if queue is Queue.RESTARTED or (queue is Queue.NOT_RUNNING and (expired or lead_absent)):
        attempts.end(node, attempt, queue.value)
    elif expired and lease.cut_off_seconds >= job.lease:
        attempts.end(node, attempt, "lease-expired")
    elif expired and queue is Queue.RUNNING and not node.leads(attempt):
        attempt.heard = now
        text = f"job {job.id} runs, but its lead {attempt.lead} has not vouched for it for a whole lease"
        node.alarm("lead-silent", attempt.id, text)
        node.note("lease-renewed", attempt, lead=attempt.lead)


def _confirm_suspension(node: Node, attempt: Attempt) -> None:
    """A job can also stop or freeze itself, so the startd has the last word."""
    if attempt.stopped_since and not attempt.suspended and (told := runs.slots(node, attempt, attempt.stopped_since)):
        names = [run.slot_name for run in node.runs_of(attempt) if run.leads]
        slots = told.slots if isinstance(told, Snapshot) else []
        attempt.stopped_since = None
        suspended = any(slot.name in names and slot.activity == "Suspended" for slot in slots)
        _set_condition(node, attempt, suspended, attempt.stalled)


def _set_condition(node: Node, attempt: Attempt, suspended: bool, stalled: bool) -> None:
    if suspended != attempt.suspended:
        node.note("suspended" if suspended else "resumed", attempt)
    if (suspended, stalled and not suspended) != (attempt.suspended, attempt.stalled):
        attempt.suspended, attempt.stalled = suspended, stalled and not suspended
        node.save(attempt)
