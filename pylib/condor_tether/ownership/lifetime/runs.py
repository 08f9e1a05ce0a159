"""The runs in this node's slots: how each begins, whose it is, and when it ends. Only this module writes one."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Callable

from ...handles import Holding, Pid
from ..model.actions import Admit, FindStarters, ListSlots, MakeCgroup, WatchProcess
from ..model.events import RunStarting
from ..model.facts import Outcome, Slot, Snapshot, Starter, Unknown
from ..model.node import Node
from ..model.records import NAMELESS, Attempt, Holder, Job, Run, host_of
from . import attempts

# Most short jobs are gone by then, and have cost the startd no query.
NAME_AFTER = 1.0
# A query costs the startd in proportion to its slots. So on a large node one waits longer, and names many runs.
NAME_AFTER_FOR_EACH_RUN = 0.1
LONGEST_PAUSE = 30
# Each costs a descriptor, and a job can give its starter any number of children.
MOST_MAINS = 16
SWEEP_AFTER_SHORT_RUNS = 2
# For this long a connection can still be traced to the cgroup of a run that has ended.
CGROUP_LINGER = 10
# A startd that evicts or stops may not name a run, which needs no name once its starter has gone too.
ASK_AGAIN_FOR, ASK_AGAIN_AFTER = 4, 0.25
# A login goes on meanwhile, and once it has closed nobody asks again. So a startd that hangs is worth waiting for.
HANGS_AFTER, PAUSE_IF_HUNG, PATIENCE_IF_HUNG = 5, 1, 300


def advance(node: Node, run: Run) -> None:
    for pid in () if run.ended else run.mains:
        if pid not in run.exited:
            node.ask(run, WatchProcess(pid), partial(_main_exited, node, run, pid), about=pid)
    attempt = node.attempts.get(run.attempt)
    unjudged = attempt and not run.ended and node.policy.verdict(attempt.job) is None
    if node.latest.get(run.starter) is run and (unjudged or not attempt) and slots(node, run, run.name_since):
        run.name_since = node.now + min(max(node.wall_clock - run.since, NAME_AFTER), LONGEST_PAUSE)
        node.before(run.name_since, run)


def restore(node: Node, run: Run) -> None:
    node.runs[run.id], run.name_since = run, node.now
    run.attempt = run.attempt if run.attempt in node.attempts else ""  # the startd is asked again
    if run.attempt:
        node.parts.setdefault(run.attempt, []).append(run)
    if not run.starter_gone:
        if run.starter not in node.latest:
            node.start(_watch_starter(node, run.starter))
        node.latest[run.starter] = run


def reconsider(node: Node, run: Run) -> None:
    """The knobs have changed, so what the startd has said of TETHER_ENFORCE_IF may be outdated."""
    run.name_since = node.now if run.attempt else run.name_since
    node.changed(run)


def lose_slot(node: Node, run: Run) -> None:
    run.slot_lost = True
    node.save(run)


def note_look(node: Node, run: Run, emptied: bool) -> None:
    run.looked, run.emptied = True, emptied
    node.changed(run)


def forget_cgroup(node: Node, run: Run) -> None:
    if run.emptied and node.now - run.ended_at > CGROUP_LINGER and run.holding.cgroup:
        run.holding = Holding()


async def _watch_starter(node: Node, starter: Pid) -> None:
    seen = await node.insist(lambda: WatchProcess(starter))
    latest = node.latest.pop(starter)
    _end(node, latest, "unobserved" if not seen else "starter-died" if latest.mains else "starter-exited")
    for run in [run for run in node.runs.values() if run.starter == starter]:
        run.starter_gone = True
        node.save(run)
    if not latest.attempt:  # no attempt's end will ask for a sweep
        node.sweep_within(SWEEP_AFTER_SHORT_RUNS)


def announce(node: Node, asked: RunStarting, wrapper: Pid) -> Run:
    """The wrapper is also put in front of the sshd of condor_ssh_to_job, which joins the run that is there."""
    starter = asked.starter
    run = node.latest.get(starter.pid)
    if run and has_left(run, starter):
        _end(node, run, "exited")  # a checkpointing job is back before we have heard that it left
    run = discover(node, starter)
    # If the job started without us, the wrapper is not its main process, and must not end the run by exiting.
    # A child that is listed after the wrapper is a hook, and no part of the run.
    joining = [wrapper] if run.mains else [*takewhile(lambda child: child != wrapper, starter.children), wrapper]
    if not run.mains and joining == [wrapper]:
        run.grant = starter.grant
    mains = [pid for pid in dict.fromkeys([*run.mains, *joining]) if pid not in run.exited]
    run.mains, run.exited = mains[:MOST_MAINS], set()
    if run.mains == [wrapper]:
        run.chirp, run.parallel = asked.chirp, run.parallel or asked.hint == "parallel"
    node.save(run)
    return run


async def give_cgroup(node: Node, run: Run, wrapper: Pid, ticket: int) -> None:
    """Where HTCondor makes none for a job. Without one, the run goes by lineage."""
    if not run.holding.cgroup and isinstance(made := await node.answer(MakeCgroup(f"run_{run.id}", run.uid)), Outcome):
        run.holding = replace(run.holding, cgroup=made.holding.cgroup)
        node.save(run)
    if run.holding.cgroup:
        # The first process was followed only for want of a cgroup.
        holding = Holding(run.holding.cgroup) if run.mains == [wrapper] else run.holding
        if isinstance(admitted := await node.answer(Admit(holding, [wrapper], ticket=ticket)), Outcome):
            run.holding = admitted.holding
            node.save(run)


def discover(node: Node, starter: Starter) -> Run:
    """The run that this look at the starter has met, which is made if none is live."""
    if (run := node.runs.get(starter.token)) and run.ended:  # it has ended since this very look at its starter
        return run
    run = former = node.latest.get(starter.pid)
    if not run or run.ended:
        run = node.runs[starter.token] = Run(starter.token, starter.pid, starter.slot, 0, since=node.wall_clock)
        run.name_since = node.now + min(max(NAME_AFTER_FOR_EACH_RUN * len(node.latest), NAME_AFTER), LONGEST_PAUSE)
        if former:
            run.earlier_runs, run.before_checkpoints = former.earlier_runs + 1, node.usage_under_starter(former)
            run.earlier_usage = former.earlier_usage
            run.name_since = max(former.name_since, node.now)  # or a job that checkpoints often would get no name
        node.unvisited.add(run)
        node.latest[starter.pid] = run
        node.changed(run)
    if not former:
        node.start(_watch_starter(node, starter.pid))
    if starter.contained:
        _follow_container(node, run, starter)
    elif starter.children and not run.mains and not (run.contained and run.uid):
        cgroup = starter.cgroup or run.holding.cgroup
        holding = replace(run.holding, cgroup=cgroup) if cgroup else run.holding.following(starter.children)
        if (run.uid, run.holding) != (starter.uid, holding):
            run.uid, run.holding, run.contained = starter.uid, holding, False
            # A child with no cgroup may be a hook or a PreCmd, which does not show what the job will get.
            run.grant = replace(starter.grant, affinity=()) if starter.grant and starter.cgroup else run.grant
            node.save(run)
    return run


def _follow_container(node: Node, run: Run, starter: Starter) -> None:
    """What was followed before was HTCondor's own, or the container that a checkpointing job had before this one."""
    if not run.contained or starter.cgroup not in (None, run.holding.cgroup):
        past_cpu = run.usage.cpu_seconds if run.contained and run.uid else 0
        run.contained, run.uid, run.holding = True, starter.uid, Holding(starter.cgroup, past_cpu=past_cpu)
        run.grant = None
        node.save(run)


def may_have_more(run: Run) -> bool:
    """Whether another look at its starter can show where the job is. No wrapper announces a container."""
    return not run.uid or run.contained or not (run.mains or run.holding.cgroup)


def has_left(run: Run, starter: Starter) -> bool:
    return bool(run.mains) and not any(pid in starter.children for pid in run.mains)


def may_be_running(node: Node, starter: Starter) -> bool:
    """After a run, a starter's children are HTCondor's own, unless it can have run the job again unannounced."""
    if not (run := node.latest.get(starter.pid)) or not run.ended:
        return True
    attempt = node.attempts.get(run.attempt)
    return bool(starter.children) and (attempt.job.checkpoints if attempt else not run.parallel)


async def discover_all(node: Node, since: float) -> list[Starter] | Unknown:
    """Search for starters that the wrapper has not announced."""

    def found(starters: list[Starter]) -> None:
        for starter in starters:
            if may_be_running(node, starter):
                discover(node, starter)

    return await node.shared_answer(since, FindStarters, lambda _: (FindStarters(), found))


def discover_at(node: Node, time: float) -> None:
    async def search() -> None:
        try:
            if isinstance(await discover_all(node, time), Unknown):
                node.new_starters = True  # the next sweep tries again
        finally:
            node.searches.remove(time)

    if time not in node.searches:
        node.searches.add(time)
        node.start(search())


def slots(node: Node, subject: object, since: float) -> Snapshot | Unknown | None:
    return node.shared(subject, since, ListSlots, _question_to_startd)


async def attempt_of(node: Node, holder: Holder, since: float) -> Attempt | Unknown:
    def is_live(run: Run) -> bool:
        return node.latest.get(run.starter) is run

    if isinstance(holder, Run):
        await node.until(lambda: holder.attempt or not is_live(holder) or slots(node, node.task, since))
        is_over = holder.id in node.runs and not is_live(holder)
        # Only the wrapper can tell that it was no node of a parallel job, which may well be running still.
        if is_over and not holder.attempt and holder.mains and not holder.parallel:
            job = Job(NAMELESS, holder.id, "", "", [f"{holder.slot}@{node.name}"])
            _name(node, holder, Slot(job.slots[0], 0, "", False, holder.limits, job, leads=True), job)
    return node.attempts.get(holder.attempt) or Unknown(f"the startd on {node.name} did not say whose slot it is")


async def list_slots(node: Node, since: float) -> Snapshot | Unknown:
    return await node.shared_answer(since, ListSlots, _question_to_startd)


async def name(node: Node, holder: Holder) -> Attempt | Unknown:
    """For a login. A startd that fails is asked again only about a young run, or it would hold up every login."""
    began = since = node.now
    while isinstance(told := await attempt_of(node, holder, since), Unknown) and holder in node.latest.values():
        young = isinstance(holder, Run) and node.wall_clock - holder.since < LONGEST_PAUSE + ASK_AGAIN_FOR
        if HANGS_AFTER <= node.now - began < PATIENCE_IF_HUNG:
            since = node.now + PAUSE_IF_HUNG
        elif young and node.now - began < ASK_AGAIN_FOR:
            since = node.now + ASK_AGAIN_AFTER
        else:
            break
    return told


def attempt_id(job: Job, shadow: str, run: Run) -> str:
    """The nodes of a parallel job share one shadow, so each derives the same id without asking the others."""
    return hashlib.sha256(f"{job.key} {shadow if job.parallel else run.id}".encode()).hexdigest()[:16]


def all_over_here(node: Node, attempt: Attempt) -> bool | None:
    """None if some slot's run has not been seen: the nodes of a parallel job start with no barrier."""
    runs = node.runs_of(attempt)
    if not all(run.ended for run in runs):
        return False
    return len({run.starter for run in runs}) >= len(attempt.job.slots_on(node.name)) or None


def _question_to_startd(node: Node) -> tuple[ListSlots, Callable[[Snapshot], None]]:
    """Each of its answers also names the runs that wait for it."""
    expression = node.policy.settings.enforce_if
    in_doubt = [run for run in node.latest.values() if not run.attempt or expression]
    return ListSlots(expression, [run.starter for run in in_doubt]), partial(_name_all, node, in_doubt)


def _name_all(node: Node, asked: list[Run], snapshot: Snapshot) -> None:
    # A starter that has lived from before the question until after the answer is the one that was described.
    described = set(snapshot.starters)
    by_name = {slot.name.partition("@")[0]: slot for slot in snapshot.slots}
    for run in asked:
        slot = snapshot.slots[0] if len(snapshot.slots) == 1 else by_name.get(run.slot)
        slot = snapshot.local.get(run.starter, slot)
        if not (slot and slot.job and run.starter in described and run.id in node.runs):
            continue
        if not run.attempt:
            _name(node, run, slot, slot.job)
        elif node.attempts[run.attempt].job.key == slot.job.key:
            attempts.amend(node, node.attempts[run.attempt], slot.job.verdicts)


def _name(node: Node, run: Run, slot: Slot, job: Job) -> None:
    lead = node.name if slot.leads else host_of(job.slots[0])
    attempt = attempts.learn(node, Attempt(attempt_id(job, slot.shadow, run), job, lead, since=run.since))
    if not attempt:
        return
    run.attempt, run.slot_name, run.slot_id = attempt.id, slot.name, slot.id
    run.limits, run.gpus, run.leads, run.earlier_cpu = slot.limits, slot.gpus, slot.leads, slot.earlier_cpu
    run.earlier_usage = run.earlier_usage or slot.earlier_usage
    run.usage = replace(run.usage, slots=1, requested_cores=slot.requested.cpus, requested_mb=slot.requested.memory_mb)
    node.parts.setdefault(attempt.id, []).append(run)
    attempts.learn_from_run(node, attempt, run, job)
    node.save(run)
    if run.leads:
        facts = {"slot": job.slots[0], "slots": len(job.slots), "restart": bool(job.previous_slot)}
        facts.update({"checkpoint": run.earlier_runs} if job.checkpoints and run.earlier_runs else {})
        node.note("attempt-started", attempt, time=round(run.since, 3), **facts)


def _main_exited(node: Node, run: Run, pid: Pid, seen: bool) -> None:
    run.exited.add(pid)
    if run.exited.issuperset(run.mains):
        _end(node, run, "exited" if seen else "unobserved")


def _end(node: Node, run: Run, reason: str) -> None:
    if not run.ended:
        run.ended, run.ended_at, run.usage = reason, node.now, replace(run.usage, processes=0)
        node.save(run)
