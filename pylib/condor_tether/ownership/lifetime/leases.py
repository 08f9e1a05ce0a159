"""Whether an attempt lives: by its runs at its lead, and elsewhere by the word of the lead or the schedd."""

from __future__ import annotations

from functools import partial

from ..model.actions import AskSchedd, AwaitRunsOn, KeepWatch, Reply, Tell, WatchProcess
from ..model.events import LeadSaid, Observed, Watched
from ..model.facts import AttemptState, QueueEntry, Silence, Snapshot
from ..model.node import Node
from ..model.records import NAMELESS, Attempt, Inquiry, Job
from . import attempts, runs

HEARTBEAT = 15
# Between questions to the schedd: about a silent lead, and where nobody but the schedd can tell.
LONGEST_PAUSE, LONGEST_PAUSE_ALONE = 300, 30
LONGEST_QUERY = 15
SEARCH_EVERY = 5
# JobStatus of a job that runs, transfers its output or is suspended.
RUNNING = (2, 6, 7)


def advance(node: Node, attempt: Attempt) -> None:
    if attempt.ended:
        return
    if attempt.starter:
        node.ask(attempt, WatchProcess(attempt.starter), lambda _: attempts.end(node, attempt, "starter-exited"))
        return
    if node.leads(attempt):
        lead_absent = not _go_by_runs(node, attempt)
        silent = False
    else:
        heartbeat = min(HEARTBEAT, _quarter_lease(attempt))
        node.ask(attempt, KeepWatch(attempt, heartbeat), lambda _: None)
        lead_absent = attempt.lease.inquiry.unknown_to_lead
        silent = not node.before(attempt.lease.heard + 2 * heartbeat, attempt)
    inquiry = attempt.lease.inquiry
    in_doubt = lead_absent or silent or inquiry.doubted or inquiry.queries
    if in_doubt and not attempt.ended and not node.before(inquiry.next_query, attempt):
        if attempt.job.id == NAMELESS:  # such a job was over before anything was known of it
            attempts.end(node, attempt, "not-running")
            return
        answered = partial(_schedd_said, node, attempt, inquiry, node.now)
        node.ask(attempt, AskSchedd(attempt.job), answered, lambda _: answered(None))


def tell(node: Node, attempt: Attempt) -> None:
    if _vouches_for(node, attempt) and (state := attempts.state_of(node, attempt)) != attempt.lease.told:
        attempt.lease.told = state
        node.actions.append(Tell(state))


def watched(node: Node, event: Watched) -> None:
    attempt = node.attempts.get(event.attempt)
    if not (attempt and _vouches_for(node, attempt)):
        node.actions.append(Reply(event.ticket, AttemptState(event.attempt, known=False)))
        # Its run may not have been announced. All who ask within those seconds share one search.
        runs.discover_at(node, (node.now // SEARCH_EVERY + 1) * SEARCH_EVERY)
        return
    node.actions.append(Reply(event.ticket, attempts.state_of(node, attempt)))
    if event.report:
        attempts.keep_report(node, attempt, event.node, event.report)


def lead_said(node: Node, event: LeadSaid) -> None:
    state, attempt = event.state, node.attempts.get(event.state.attempt)
    if not attempt or event.node != attempt.lead or node.leads(attempt):
        return
    lease = attempt.lease
    if not state.known:
        if not lease.inquiry.unknown_to_lead:
            # Not at once: node 0 of a parallel job is often only a little late.
            lease.inquiry = Inquiry(unknown_to_lead=True, doubted=lease.inquiry.doubted, next_query=node.now + 1)
            node.changed(attempt)
        _end_if_rebooted(node, attempt, event.incarnation)
        return
    if lease.inquiry != Inquiry() and not lease.inquiry.doubted:
        lease.inquiry = Inquiry()
        node.alarm("lead-silent", attempt.id)
    lease.heard, lease.inquiry.unknown_to_lead = node.now, False
    attempts.learn_from_lead(node, attempt, state, event.incarnation)


def observed(node: Node, event: Observed) -> None:
    if (attempt := node.attempts.get(event.attempt)) and not (attempt.ended or attempt.job.is_person):
        attempts.set_condition(node, attempt, attempt.suspended and event.stopped, event.stalled)
        if not event.stopped:
            node.cancel(attempt, _confirm_suspension)
        elif not attempt.suspended:
            node.keep_going(attempt, _confirm_suspension)


def why_not_running(job: Job, entry: QueueEntry | Silence | None) -> str:
    """By the schedd's word: "restarted" or "not-running". Empty if it runs this attempt, or has not answered."""
    if not isinstance(entry, QueueEntry):
        return ""
    return "restarted" if 0 < job.started < entry.started else "" if entry.status in RUNNING else "not-running"


def _pause(attempt: Attempt, lead_absent: bool) -> float:
    longest = min(LONGEST_PAUSE_ALONE if lead_absent else LONGEST_PAUSE, _quarter_lease(attempt))
    return float(min(2 ** min(attempt.lease.inquiry.queries, 10), longest))


def _quarter_lease(attempt: Attempt) -> float:
    return max(attempt.job.lease / 4, 1)  # the job chooses its lease, and must not set our pace by it


def _vouches_for(node: Node, attempt: Attempt) -> bool:
    """Not for one that it has only heard of from a login: that may be from before a reboot."""
    return node.leads(attempt) and bool(attempt.ended or attempt.starter or any(r.leads for r in node.runs_of(attempt)))


def _go_by_runs(node: Node, attempt: Attempt) -> bool:
    """At the lead. False if the runs cannot tell."""
    job, leading = attempt.job, [run for run in node.runs_of(attempt) if run.leads]
    if not leading:
        _end_if_rebooted(node, attempt, node.incarnation)
        return False
    if not all(run.ended for run in leading):
        attempt.lease.heard = node.now
        if not attempt.lease.inquiry.doubted:
            attempt.lease.inquiry = Inquiry()
        return True
    # Where the job's list does not name node 0's own slot, any of the runs here may be node 0.
    node_0_over = any(run.slot_name == job.slots[0] for run in leading) or not job.parallel
    over_here = runs.all_over_here(node, attempt)
    if not job.wait_for_all:
        if node_0_over or over_here:
            attempts.end(node, attempt, max(leading, key=lambda run: run.ended_at).ended)
        return over_here is False
    exited = attempt.lease.exited_hosts
    others = [host for host in job.hosts if host != node.name and host not in exited]
    for host in others:
        node.ask(attempt, AwaitRunsOn(host, attempt.id), lambda _, h=host: exited.add(h), about=host)  # type: ignore[misc]
    if over_here and not others:
        attempts.end(node, attempt, "all-exited")
    return over_here is not None and not node.is_failing(attempt)


def _end_if_rebooted(node: Node, attempt: Attempt, incarnation: str) -> None:
    """A lead that has merely lost its state may still have the job running. One under WAIT_FOR_ALL outlives node 0."""
    if attempt.lead_incarnation not in ("", incarnation) and not attempt.job.wait_for_all:
        attempts.end(node, attempt, "lead-rebooted")


def _schedd_said(
    node: Node, attempt: Attempt, inquiry: Inquiry, asked: float, entry: QueueEntry | Silence | None
) -> None:
    """`entry` is None if it could not be asked, or gave no answer though its host did."""
    if inquiry is not attempt.lease.inquiry or attempt.ended:
        return  # there has been news since the question
    job, now = attempt.job, node.now
    lead_absent = not _go_by_runs(node, attempt) if node.leads(attempt) else inquiry.unknown_to_lead
    expired, why = now - attempt.lease.heard >= job.lease, why_not_running(job, entry)
    # Silence from a host that has never answered may be a firewall's or a broker's, and means nothing.
    cut_off = isinstance(entry, Silence) and entry.has_answered_before
    # Time in which this daemon itself stood still is no evidence.
    seen = min(now - asked, LONGEST_QUERY) + (_pause(attempt, lead_absent) if inquiry.cut_off_seconds else 0)
    inquiry.cut_off_seconds = inquiry.cut_off_seconds + seen if cut_off else 0
    inquiry.doubted = inquiry.doubted and not isinstance(entry, QueueEntry)
    inquiry.queries += 1
    inquiry.next_query = now + _pause(attempt, lead_absent)
    # Within the lease, "not running" is not enough: a removed job may still be vacating.
    if why == "restarted" or (why and (expired or lead_absent)):
        attempts.end(node, attempt, why)
    elif expired and inquiry.cut_off_seconds >= job.lease:
        attempts.end(node, attempt, "lease-expired")
    elif expired and isinstance(entry, QueueEntry) and not node.leads(attempt):
        attempt.lease.heard = now
        text = f"job {job.id} runs, but its lead {attempt.lead} has not vouched for it for a whole lease"
        node.alarm("lead-silent", attempt.id, text)
        node.note("lease-renewed", attempt, lead=attempt.lead)


async def _confirm_suspension(node: Node, attempt: Attempt) -> None:
    """A job can also stop or freeze itself, so the startd has the last word."""
    told = await runs.list_slots(node, node.now)
    names = [run.slot_name for run in node.runs_of(attempt) if run.leads and not (run.ended or attempt.ended)]
    if isinstance(told, Snapshot) and any(slot.name in names and slot.activity == "Suspended" for slot in told.slots):
        attempts.set_condition(node, attempt, True, False)
