"""Callers that wait: a new run or login until what came before it is gone, and peers until this node is done."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ..handles import Holding
from . import attempts, evictions, runs
from .actions import Admit, AwaitCleanAt, LookUpAccount, MakeCgroup, Note, Refuse
from .events import AwaitingClean, AwaitingNames, AwaitingRuns, RunStarting
from .facts import Outcome, Unknown
from .node import Node
from .records import Annex, AnnexState, Attempt, Run, host_of

# From the end of the grace period until the last process is gone, or known to be unkillable.
KILL_SECONDS = 6
NAMING_SECONDS = 5


@dataclass(eq=False)
class Start:
    """The reply is the run's marker for the wrapper. For the prepare hook it is why the job must go back, or ""."""

    asked: RunStarting
    run: Run
    since: float
    placed: bool
    # Only those that are ending now, or a busy node's new runs would never stop waiting.
    ending: list[Annex] = field(default_factory=list)
    previous_lead_done: bool = False
    slots_checked: bool = False


@dataclass(eq=False)
class Wait:
    asked: AwaitingClean | AwaitingRuns | AwaitingNames
    since: float


def run_starting(node: Node, event: RunStarting) -> None:
    run = runs.announce(node, event.starter, event.wrapper) if event.wrapper else runs.discover(node, event.starter)
    if run.mains == [event.wrapper]:
        run.chirp, run.parallel = event.chirp, run.parallel or event.hint == "parallel"
    cgroup = run.holding.cgroup
    placed = not event.wrapper or (not cgroup.ours if cgroup else run.mains != [event.wrapper])
    placed = placed or (event.starter.elsewhere and not cgroup)  # a job is never moved out of a cgroup made for it
    ending = [annex for annex in node.annexes.values() if annex.ending]
    node.serve(event.ticket, Start(event, run, node.now, placed, ending))


def advance_start(node: Node, start: Start) -> None:
    run, asked = start.run, start.asked
    if not start.placed:
        _give_cgroup(node, start)
        return
    withheld = {} if asked.wrapper else node.withheld()
    if run.mains == [asked.wrapper] or not asked.wrapper:
        naming = (asked.hint or withheld) and not run.attempt and not runs.slots(node, start, start.since)
        if (naming and node.before(start.since + NAMING_SECONDS, start)) or not _is_clear(node, start):
            node.wait(start)
            return
    if (why := withheld.get(run.slot_id)) and (attempt := node.attempts.get(run.attempt)):

        def refused(outcome: Outcome | Unknown) -> None:
            done = isinstance(outcome, Outcome) and outcome.done
            node.reply(asked.ticket, f"{run.slot_name} cannot be made clean: {why}" if done else "")

        line = Note("refused", attempt, {"slot": run.slot_name, "evidence": why})
        proof = node.proof(start, asked.starter.uid or run.uid, attempt)
        if node.is_failing(start) or not node.is_out(start, LookUpAccount):
            node.ask(start, Refuse(None, asked.ticket, proof, line), refused, refused)
    else:
        node.reply(asked.ticket, node.marker_of(run) if asked.wrapper else "")


def advance_wait(node: Node, wait: Wait) -> None:
    asked = wait.asked
    answer: bool | None
    if isinstance(asked, AwaitingClean):
        answer = _earlier_attempts_clean(node, wait, asked.job_key, asked.started, wait.since, asked.seconds) or None
    elif isinstance(asked, AwaitingNames):
        answer = all(run.attempt for run in node.live_runs()) or bool(runs.slots(node, wait, wait.since)) or None
    else:
        attempt = node.attempts.get(asked.attempt)
        over = runs.all_over_here(node, attempt) if attempt else None
        answer = False if over is None else over or None
    if answer is None:
        node.wait(wait)
    else:
        node.reply(asked.ticket, answer)


def older_attempts_gone(node: Node, subject: object, attempt: Attempt, since: float) -> bool:
    """On this node. A live one counts only until the schedd has been asked about it."""
    others = [other for other in node.attempts_of(attempt.job.key) if other is not attempt]
    if not _is_enforced(node, attempt) or not any(_is_in_the_way(other) for other in others):
        return True
    node.wait(subject)
    return not node.before(since + node.policy.grace(attempt.job) + KILL_SECONDS, subject)


def is_clean_everywhere(attempt: Attempt) -> bool:
    return attempt.settled and all(report.clean for report in attempt.reports.values())


def _is_in_the_way(attempt: Attempt) -> bool:
    return not attempt.settled if attempt.ended else attempt.lease.doubted and not attempt.lease.queries


def _is_enforced(node: Node, attempt: Attempt | None) -> bool:
    return node.policy.enforcing and (not attempt or node.policy.covers(attempt.job))


def _earlier_attempts_clean(
    node: Node, subject: object, job_key: str, started: int, since: float, seconds: float | None = None
) -> bool:
    earlier = [attempt for attempt in node.attempts_of(job_key) if attempt.ended or 0 < attempt.job.started < started]
    for attempt in earlier if node.now == since else ():
        attempts.doubt(node, attempt)
    if all(is_clean_everywhere(attempt) if attempt.ended else not _is_in_the_way(attempt) for attempt in earlier):
        return True
    longest = max(node.policy.grace(attempt.job) for attempt in earlier) + KILL_SECONDS
    return not node.before(since + (seconds or longest), subject)


def _is_clear(node: Node, start: Start) -> bool:
    attempt, policy = node.attempts.get(start.run.attempt), node.policy
    if not _is_enforced(node, attempt):
        return True
    if not _has_evicted(node, start):
        return False
    clear = not (
        any(_is_leaving(a) for a in start.ending) and node.before(start.since + policy.settings.fence_timeout, start)
    )
    if not attempt:
        return clear
    job, host = attempt.job, host_of(attempt.job.previous_slot)
    if host == node.name:
        clear = _earlier_attempts_clean(node, start, job.key, job.started, start.since) and clear
    elif host and not start.previous_lead_done:
        # One that cannot be reached does not hold the job up: its nodes learn of the restart from the schedd.
        def done(_: object) -> None:
            start.previous_lead_done = True

        node.ask(start, AwaitCleanAt(host, job, policy.grace(job) + KILL_SECONDS), done, done)
        clear = False
    return older_attempts_gone(node, start, attempt, start.since) and clear


def _has_evicted(node: Node, start: Start) -> bool:
    """The new run may be in a slot that a parallel job has lost, with its ranks still here."""
    at_risk = [] if start.slots_checked else [it for it in node.attempts.values() if evictions.vacated(node, it)]
    if at_risk and not evictions.look(node, start, at_risk, start.since):
        return not node.before(start.since + NAMING_SECONDS, start)
    if not start.slots_checked:
        start.slots_checked = True
        start.ending += [annex for annex in node.annexes.values() if annex.evicted]
    return True


def _is_leaving(annex: Annex) -> bool:
    return annex.ending or bool(annex.evicted and annex.state is AnnexState.OPEN)


def _give_cgroup(node: Node, start: Start) -> None:
    """Where HTCondor makes none for a job. Without one, the run goes by lineage."""
    run, before = start.run, start.run.holding

    def made(outcome: Outcome | Unknown) -> None:
        cgroup = outcome.holding.cgroup if isinstance(outcome, Outcome) else None
        run.holding, start.placed = replace(run.holding, cgroup=cgroup), not cgroup
        node.save(run)

    def admitted(outcome: Outcome | Unknown) -> None:
        start.placed = True
        if isinstance(outcome, Outcome):
            run.holding = outcome.holding
            node.save(run)

    assert start.asked.wrapper
    if before.cgroup:
        # The first process was followed only for want of a cgroup.
        holding = Holding(before.cgroup) if run.mains == [start.asked.wrapper] else before
        admit = Admit(holding, [start.asked.wrapper], ticket=start.asked.ticket)
        node.ask(start, admit, admitted, admitted)
    else:
        node.ask(start, MakeCgroup(f"run_{run.id}", run.uid), made, made)
