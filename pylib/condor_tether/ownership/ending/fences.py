"""Callers that wait: a new run until what came before it is gone, and peers or a stop until this node is done."""

from __future__ import annotations

from ..lifetime import attempts, runs
from ..lifetime.attempts import KILL_SECONDS
from ..model.actions import AwaitCleanAt, HoldJob, Note, Refuse
from ..model.events import AwaitingClean, AwaitingNames, AwaitingRuns, RunStarting, StartFailed, Stopping
from ..model.facts import Unknown
from ..model.node import Node
from ..model.policy import Proof
from ..model.records import Annex, AnnexState, Attempt, Run, host_of
from . import evictions

NAMING_SECONDS = 5
# At a stop: for the news of the last starters' exits, which the startd's has overtaken.
NEWS_SECONDS = 2
# At a stop: for a node that has been told of an end, and does not say that it is done. It needs nothing more from us.
WATCHERS_SECONDS = 8


async def let_start(node: Node, asked: RunStarting) -> str:
    """Returns the run's marker to the wrapper. To the prepare hook it returns why the job must go back, or ""."""
    since, wrapper = node.now, asked.wrapper
    # Only those that are ending now, or a busy node's new runs would never stop waiting.
    ending = [annex for annex in node.annexes.values() if annex.ending]
    run = runs.announce(node, asked, wrapper) if wrapper else runs.discover(node, asked.starter)
    is_main, cgroup = run.mains == [wrapper], run.holding.cgroup
    # A job is never moved out of a cgroup that was made for it.
    if wrapper and (cgroup.ours if cgroup else is_main and not asked.starter.elsewhere):
        await runs.give_cgroup(node, run, wrapper, asked.ticket)
    if is_main or not wrapper:
        if asked.hint or (not wrapper and node.withheld()):
            await node.until(lambda: run.attempt or runs.slots(node, node.task, since), since + NAMING_SECONDS)
        await _until_clear(node, run, ending, since)
    return node.marker_of(run) if wrapper else await _why_refused(node, run, asked)


async def hold_job(node: Node, asked: StartFailed) -> bool:
    """The wrapper could not execute the job. The starter takes that for a run, so it is told to hold the job after all.

    In every mode, since it only restores what HTCondor does without a wrapper. Returns whether it has been told.
    """
    # The wrapper is also put in front of the sshd of condor_ssh_to_job, whose failure is not the job's.
    if asked.starter.children[:1] != [asked.wrapper]:
        return False
    outcome = await node.answer(HoldJob(asked.starter.pid, asked.reason, asked.errno, asked.ticket))
    if isinstance(outcome, Unknown):
        node.note("not-held", None, slot=asked.starter.slot, evidence=outcome.why)
        return False
    return outcome.done


async def await_clean(node: Node, asked: AwaitingClean) -> bool:
    await _until_earlier_attempts_are_clean(node, asked.job_key, asked.started, node.now, asked.seconds)
    return True


async def await_names(node: Node, _: AwaitingNames) -> bool:
    since = node.now
    await node.until(lambda: all(run.attempt for run in node.live_runs()) or runs.slots(node, node.task, since))
    return True


async def await_runs(node: Node, asked: AwaitingRuns) -> bool:
    """False if this node cannot tell whether all of the attempt's runs here are over."""

    def are_over() -> bool | None:
        return runs.all_over_here(node, attempt) if (attempt := node.attempts.get(asked.attempt)) else None

    await node.until(lambda: are_over() is not False)
    return bool(are_over())


async def _until_clear(node: Node, run: Run, ending: list[Annex], since: float) -> None:
    def is_audited() -> bool:
        return not attempts.is_enforced(node, node.attempts.get(run.attempt))

    # The new run may be in a slot that a parallel job has lost, with its ranks still here.
    if (at_risk := [it for it in node.attempts.values() if evictions.vacated(node, it)]) and not is_audited():
        await node.join(node.start(evictions.look(node, at_risk, since)), since + NAMING_SECONDS)
    ending += [annex for annex in node.annexes.values() if annex.evicted]
    if (attempt := node.attempts.get(run.attempt)) and not is_audited():
        job, previous_lead = attempt.job, host_of(attempt.job.previous_slot)
        if previous_lead == node.name:
            await _until_earlier_attempts_are_clean(node, job.key, job.started, since)
        elif previous_lead:
            # One that cannot be reached does not hold the job up: its nodes learn of the restart from the schedd.
            await node.answer(AwaitCleanAt(previous_lead, job, node.policy.grace(job) + KILL_SECONDS))
    latest = since + node.policy.settings.fence_timeout
    await node.until(lambda: is_audited() or not any(map(_is_leaving, ending)), latest)
    if attempt := node.attempts.get(run.attempt):
        await attempts.until_older_are_gone(node, attempt, since)


async def _until_earlier_attempts_are_clean(
    node: Node, job_key: str, started: int, since: float, seconds: float | None = None
) -> None:
    """On every node that they have reached."""

    def earlier() -> list[Attempt]:
        return [it for it in node.attempts_of(job_key) if it.ended or 0 < it.job.started < started]

    def are_clean() -> bool:
        return all(it.is_clean_everywhere if it.ended else not attempts.is_in_the_way(it) for it in earlier())

    for attempt in earlier():
        attempts.doubt(node, attempt)
    longest = max((node.policy.grace(attempt.job) for attempt in earlier()), default=0) + KILL_SECONDS
    await node.until(are_clean, since + (seconds or longest))


def _is_leaving(annex: Annex) -> bool:
    return annex.ending or bool(annex.evicted and annex.state is AnnexState.OPEN)


async def _why_refused(node: Node, run: Run, asked: RunStarting) -> str:
    if not ((why := node.withheld().get(run.slot_id)) and (attempt := node.attempts.get(run.attempt))):
        return ""
    proof = Proof(await node.look_up(asked.starter.uid or run.uid), attempt.job, attempt.ended)
    line = Note("refused", attempt, {"slot": run.slot_name, "evidence": why})
    refused = await node.is_done(Refuse(None, asked.ticket, proof, line))
    return f"{run.slot_name} cannot be made clean: {why}" if refused else ""


async def finish_what_has_ended(node: Node, asked: Stopping) -> None:
    """HTCondor is stopping on this node. The daemon stays until what has ended is finished, here and on other nodes."""
    since = node.now

    def is_done() -> bool:
        # Not on a graceful stop, which we cannot tell from a peaceful one. That must harm no job.
        if asked.fast and asked.startd_gone:
            evictions.lose_all(node, "stopped")
        return not any(node.before(_stays_until(node, attempt, since), node.task) for attempt in node.attempts.values())

    if asked.startd_gone:
        await node.until(lambda: not node.latest, since + NEWS_SECONDS)
    await node.until(is_done)


def _stays_until(node: Node, attempt: Attempt, since: float) -> float:
    evicting = any(annex.evicted and annex.state is not AnnexState.UNKILLABLE for annex in node.annexes_of(attempt))
    if evicting or (attempt.ended and not attempt.settled):
        return since + node.policy.grace(attempt.job) + 2 * KILL_SECONDS
    untold = attempt.ended and node.leads(attempt) and not attempt.is_clean_everywhere
    return attempt.ended_at + WATCHERS_SECONDS if untold else since
