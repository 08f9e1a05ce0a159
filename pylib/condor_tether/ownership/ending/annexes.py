"""An annex's life: taking processes in, and the ending sequence. Only this module writes an annex."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Callable, Union

from ...handles import Account, Holding, Pid
from ...text import count
from ..lifetime import attempts
from ..model import actions
from ..model.actions import Kill, Note, RemoveCgroup, Signal
from ..model.facts import Joinable, Outcome, Unknown
from ..model.node import Node
from ..model.policy import Proof
from ..model.records import APART, BY_ROOT, EVICTIONS, LONG_AGO, Annex, AnnexLogin, Attempt, Bounds, Suspect
from ..model.records import AnnexState as State
from ..model.resources import Limits
from . import confinement, suspects

LOOK_SECONDS = 1
PATIENCE = 5  # of a login, with an annex that is not ready for it
MOST_MARKERS = 16
LOGINS_KEPT = 32
LAST_JOB_ENDED = "condor-tether: your last job on {} has ended. This login, and all that it started, ends within {} s."
# A sweep would slow down the exit of a crowd.
CROWD, CROWD_SECONDS = 500, 2

Move = Callable[[], Awaitable[Union[Outcome, Unknown]]]


class Step(Enum):
    END = auto()  # its attempt is over or it is evicted, and the policy has no objection
    SPARE = auto()  # its attempt is over, and the policy has one
    KEEP = auto()  # the policy has one to an eviction
    SIGNALLED = auto()
    WAITED = auto()  # the grace period is over, or only sshd is left
    RESUMED = auto()  # something of the user's has turned up within the grace period
    SURVIVED = auto()
    EMPTIED = auto()
    CLEARED = auto()
    FOUND = auto()  # processes have come in that are due a signal and a grace period
    LATE = auto()  # a login that began after the end has come in, and shares the annex's one grace period


TRANSITIONS = {
    State.OPEN: {Step.END: State.SIGNALLING, Step.SPARE: State.LEFT},
    State.LEFT: {Step.END: State.SIGNALLING, Step.EMPTIED: State.CLOSED},
    State.SIGNALLING: {Step.SIGNALLED: State.GRACE, Step.SPARE: State.LEFT, Step.KEEP: State.OPEN},
    State.GRACE: {Step.WAITED: State.KILLING, Step.SPARE: State.LEFT, Step.KEEP: State.OPEN},
    State.KILLING: {
        Step.RESUMED: State.GRACE,
        Step.SURVIVED: State.UNKILLABLE,
        Step.EMPTIED: State.CLEARING,
        Step.SPARE: State.LEFT,
        Step.KEEP: State.OPEN,
    },
    State.UNKILLABLE: {Step.EMPTIED: State.CLEARING, Step.SPARE: State.LEFT, Step.KEEP: State.OPEN},
    State.CLEARING: {Step.CLEARED: State.CLOSED, Step.FOUND: State.OPEN, Step.LATE: State.GRACE},
    State.CLOSED: {Step.FOUND: State.OPEN, Step.LATE: State.GRACE},
}


def enter(node: Node, attempt: Attempt, uid: int, route: list[str], of_source: Limits, late: bool = False) -> Annex:
    """The attempt's annex for that user. It is not closed before `take` has returned."""
    new = Annex(attempt.id, uid, route=route, bounds=Bounds(None if node.has_slots(attempt) else of_source))
    new.marked_since = node.now
    annex = node.annexes.get(new.id) or adopt(node, node.unclaimed.get(new.id, new))
    node.unvisited.update([new] if annex is new else [])
    annex.entering += 1
    annex.limited_by = annex.limited_by if annex.made else node.now + PATIENCE
    _reopen(node, annex, late)
    node.changed(annex)
    return annex


def adopt(node: Node, annex: Annex) -> Annex:
    if node.unclaimed.pop(annex.id, None):
        suspects.drop(node, annex.id)
        node.alarm("annex-unknown", annex.id)
    node.annexes[annex.id] = annex
    node.parts.setdefault(annex.attempt, []).append(annex)
    node.changed(annex)
    return annex


def restore(node: Node, annex: Annex) -> None:
    if attempt := node.attempts.get(annex.attempt):
        adopt(node, annex)
        if annex.ending and not annex.deadline:  # format 1 had none
            annex.deadline = attempt.ended_at + node.policy.grace(attempt.job)
    elif annex.attempt.startswith(APART):
        named = [annex.attempt.removeprefix(APART)]
        suspect = Suspect(annex.id, Account("", annex.uid), "", named, suspects.JOINABLE, annex.holding)
        node.suspects.setdefault(annex.id, suspect)
    else:
        node.unclaimed[annex.id] = annex


def review(node: Node, annex: Annex) -> None:
    """After a sweep. One with neither a record nor a label is left alone, until its attempt shows itself."""

    def looked(outcome: Outcome) -> None:
        if annex.id not in node.unclaimed:
            annex.made = False
        elif outcome.done:
            node.drop(node.unclaimed.pop(annex.id))
            suspects.drop(node, annex.id)
            node.alarm("annex-unknown", annex.id)
        else:
            text = f"annex {annex.id} holds processes, and the record of whose they are is lost"
            node.suspects.setdefault(annex.id, Suspect(annex.id, Account("", annex.uid), "", [], text, annex.holding))
            node.alarm("annex-unknown", annex.id, text)

    if annex.id in node.unclaimed and annex.attempt in node.attempts:
        node.save(adopt(node, annex))
    elif annex.id in node.unclaimed:
        node.ask(annex, RemoveCgroup(annex.holding), looked)
    elif annex.state is State.LEFT or annex.bounds.spent_folders:
        annex.next_look = 0
        node.changed(annex)


async def take(
    node: Node, annex: Annex, move: Move, newcomers: Holding | None, login: AnnexLogin | None = None
) -> None:
    """Until the move is done. No signal overlaps it, since it can bring a tmux that must first be set apart.

    `newcomers`, unless they began after the end, are due the signal that the others may have had.
    """
    annex.moving += 1
    outcome = None
    while not (isinstance(outcome, Outcome) and outcome.done):
        await _until_ready(node, annex, outcome)
        before, outcome = annex.holding, await move()
    annex.moving, annex.entering = annex.moving - 1, annex.entering - 1
    node.retrace(annex, before, outcome.holding)
    annex.logins = [*annex.logins, login][-LOGINS_KEPT:] if login else annex.logins
    annex.unlisted, annex.search_since = annex.state is State.LEFT, node.now
    if newcomers and annex.state is State.GRACE:
        for session in newcomers.sessions or [None]:
            annex.unsignalled = annex.unsignalled.following(newcomers.family, session)
    node.save(annex)


async def _until_ready(node: Node, annex: Annex, tried: Outcome | Unknown | None) -> None:
    """Until it can take processes: it is made, limited if that can be had soon, and not being signalled or removed."""
    # The last try has found its cgroup gone: systemd removes an empty one from the slice of a user who has logged out.
    if isinstance(tried, Outcome) and tried.holding.cgroup == annex.holding.cgroup:
        annex.made, annex.limited_by = False, node.now + PATIENCE
        node.changed(annex)

    def is_ready() -> bool:
        usable = annex.made and not node.is_out(annex, RemoveCgroup, Signal, Kill)
        return usable and (confinement.is_in_force(node, annex) or not node.before(annex.limited_by, node.task))

    await node.until(is_ready, on=annex)


async def until_signalled(node: Node, annex: Annex) -> None:
    """A login's source can hear of the end before this node does. The signal is not for what a rank starts after it."""
    await node.until(lambda: annex.state not in (State.OPEN, State.SIGNALLING), node.now + PATIENCE, on=annex)


def forget_login(node: Node, annex: Annex, root: Pid) -> None:
    annex.logins = [kept for kept in annex.logins if kept.root != root or kept.after_end]
    node.save(annex)


def evict(node: Node, annex: Annex, why: str) -> bool:
    if annex.state is State.CLOSED or (annex.evicted and why != BY_ROOT):
        return False
    annex.evicted = why
    node.save(annex)
    return True


async def spare(node: Node, annex: Annex, root: Pid) -> None:
    """Until that process has left the annex, with its descendants."""
    annex.spared = annex.spared.following([root])
    node.save(annex)
    await node.until(lambda: annex.state is State.CLOSED or not annex.spared.by_lineage, on=annex)


def advance(node: Node, annex: Annex) -> None:
    if node.annexes.get(annex.id) is not annex:
        return
    attempt = node.attempts[annex.attempt]
    confinement.remove_spent_folders(node, annex)
    if annex.state is State.CLOSED:
        return
    if annex.entering and not annex.made and not node.is_out(annex, RemoveCgroup):
        node.ask(annex, actions.MakeCgroup(annex.id, annex.uid, annex.holding.cgroup), partial(_made, node, annex))
    _set_apart(node, annex)
    confinement.find_shares(node, annex, attempt)
    proof = proof_of(node, annex, annex, annex.evicted)
    objection = node.policy.objection(proof)
    if isinstance(objection, Unknown):
        return
    frozen = _may_freeze(node, annex, attempt.suspended and not (annex.evicted or objection))
    confinement.advance(node, annex, attempt, proof, frozen)
    if annex.evicted and objection:
        annex.evicted, annex.deadline = "", annex.deadline if attempt.ended else 0
        _step(node, annex, Step.SPARE if attempt.ended else Step.KEEP)
        node.save(annex)
    elif annex.state is State.CLEARING or (
        proof.ended and not _step(node, annex, Step.SPARE if objection else Step.END)
    ):
        _STAGES[annex.state](node, annex, attempt, proof)


def proof_of(node: Node, subject: object, annex: Annex, evicted: str) -> Proof:
    attempt, logins = node.attempts[annex.attempt], tuple(login.root for login in annex.logins)
    account = node.account(subject, annex.uid)
    return Proof(account, attempt.job, attempt.ended or evicted, evicted == BY_ROOT, annex.attempt, logins)


def mark(node: Node, annex: Annex, brought: list[str], age: float) -> str:
    """Returns its own marker. MPICH copies the first node's environment over a login's, so those markers count too."""
    own = node.marker_of(annex)
    annex.markers = list(dict.fromkeys([own, *annex.markers, *filter(None, brought)]))[:MOST_MARKERS]
    annex.marked_since = min(annex.marked_since, node.now - age)
    last_visit = max(node.visits.get(uid, -LONG_AGO) for uid in (0, annex.uid))
    if last_visit >= annex.marked_since:
        node.unvisited.discard(annex)
    return own


def _step(node: Node, annex: Annex, step: Step) -> bool:
    """The one place where an annex changes its state. A step that the table lacks is outdated, and does nothing."""
    if not (state := TRANSITIONS[annex.state].get(step)):
        return False
    if annex.state is State.UNKILLABLE:
        node.alarm("unkillable", annex.id)
    if annex.evicted and not node.attempts[annex.attempt].ended and state in (State.CLOSED, State.OPEN):
        annex.deadline = 0  # what comes in later is due a grace period of its own
    annex.evicted = "" if state in (State.CLOSED, State.OPEN) else annex.evicted
    annex.state, annex.unlisted, annex.next_look = state, state is State.LEFT, 0
    annex.unsignalled = Holding() if state is State.SIGNALLING else annex.unsignalled
    if state in (State.SIGNALLING, State.KILLING):
        annex.search_since = node.now
    elif state is State.CLOSED:
        annex.closed_at = node.now
    node.save(annex)
    return True


def _reopen(node: Node, annex: Annex, late: bool) -> None:
    late = late and bool(annex.deadline and node.attempts[annex.attempt].ended)
    if _step(node, annex, Step.LATE if late else Step.FOUND):
        annex.overdue = annex.state is State.GRACE and node.now >= annex.deadline


def _made(node: Node, annex: Annex, outcome: Outcome) -> None:
    if not (annex.holding.cgroup or annex.holding.by_lineage):
        annex.older_ipc = outcome.ipc
    if annex.holding.cgroup != outcome.holding.cgroup:
        past_cpu = max(annex.holding.past_cpu, annex.usage.cpu_seconds - sum(annex.holding.family_cpu))
        annex.holding = replace(annex.holding, cgroup=outcome.holding.cgroup, past_cpu=past_cpu)
        annex.past_oom_kills = annex.usage.oom_kills
    annex.made = True
    confinement.apply_again(annex)
    node.save(annex)


def _is_the_jobs_alone(node: Node, annex: Annex) -> bool:
    """Whether all that others may have started has left it. False while that is being seen to."""

    def looked(asked: float, found: Joinable) -> None:
        annex.spared, annex.searched_at = annex.spared.following(suspects.to_spare(node, annex, found)), asked

    if annex.moving:
        return False
    # An adopted person's own tmux is just what has to end with her jobs.
    if annex.searched_at < annex.search_since and not node.attempts[annex.attempt].job.is_person:
        everything = [holder.holding for holder in node.holders()]
        node.ask(annex, actions.FindJoinable(annex.holding, annex.uid, everything), partial(looked, node.now))
        return False
    return not annex.spared.by_lineage


def _may_freeze(node: Node, annex: Annex, is_due: bool) -> bool:
    """A suspension, like an end, is not for what others have started through the job's tmux."""
    if not is_due and annex.state is State.OPEN:
        annex.search_since = node.now
    return is_due and (_is_the_jobs_alone(node, annex) or annex.bounds.frozen)


def _set_apart(node: Node, annex: Annex) -> None:
    def moved(outcome: Outcome) -> None:
        annex.spared = Holding() if annex.spared == act.spared else annex.spared
        node.save(annex)
        if outcome.apart != Holding():
            node.retrace(annex, outcome.apart, Holding())  # a sweep may have added them meanwhile
            annex.unsignalled = Holding()  # it goes by audit session, and would find them still
            suspects.add_set_apart(node, annex, act, outcome)

    bounds = annex.bounds
    if annex.spared.by_lineage:
        act = actions.SetApart(annex.holding, annex.spared, APART + annex.id, bounds.confinement, bounds.frozen)
        node.ask(annex, act, _on(node, annex, moved))


def _on(node: Node, annex: Annex, then: Callable[[Outcome], object]) -> Callable[[Outcome], None]:
    """Keep what the look or the act has found out about the annex's processes, whatever its state is by then."""
    before = annex.holding

    def answered(outcome: Outcome) -> None:
        node.retrace(annex, before, outcome.holding)
        then(outcome)

    return answered


def _signal(node: Node, annex: Annex, attempt: Attempt, proof: Proof) -> None:
    """The grace period begins even if the signal fails. Whoever has not had it is tried again until that is over."""
    due = annex.unsignalled

    def begin_grace(missed: Holding | None = None) -> None:
        if annex.state is State.SIGNALLING:
            annex.deadline = node.now + node.policy.grace(attempt.job)
            annex.unsignalled = missed or annex.unsignalled
            _step(node, annex, Step.SIGNALLED)

    def signalled(outcome: Outcome) -> None:
        annex.held_ipc = list(dict.fromkeys([*annex.held_ipc, *outcome.ipc]))
        attempts.keep_namespaces(node, attempt, outcome.namespaces)
        annex.crowd_until = node.now + CROWD_SECONDS * (outcome.count > CROWD)
        annex.unsignalled = replace(annex.unsignalled.updated(due, Holding()), cgroup=None)
        begin_grace()

    number = attempt.job.kill_signal
    why = {"evidence": EVICTIONS[annex.evicted]} if annex.evicted in EVICTIONS else {}
    line = Note("ended", attempt, {"signal": number, **why})
    if annex.state is State.SIGNALLING:
        if _is_the_jobs_alone(node, annex):
            warning = LAST_JOB_ENDED.format(node.name, node.policy.grace(attempt.job)) if attempt.job.is_person else ""
            signal = Signal(annex.holding, number, annex.older_ipc, proof, line, warning)
            node.ask(annex, signal, _on(node, annex, signalled), lambda _: begin_grace(annex.holding))
    elif (due.cgroup or due.by_lineage) and _is_the_jobs_alone(node, annex):
        node.ask(annex, Signal(due, number, annex.older_ipc, proof, line), signalled)


def _is_expecting(node: Node, annex: Annex) -> bool:
    """A login that arrives now may be a rank saving its state, so it is waited for even while it runs nothing."""
    late = (node.logins.get(login.root) for login in annex.logins if login.after_end)
    return bool(annex.entering) or any(login and not login.closed for login in late)


def _await_exits(node: Node, annex: Annex, attempt: Attempt, proof: Proof) -> None:
    _signal(node, annex, attempt, proof)
    if not node.before(annex.deadline, annex):
        _step(node, annex, Step.WAITED)
    elif not _is_expecting(node, annex):
        look = actions.AwaitQuiet(annex.holding, min(annex.deadline - node.now, LOOK_SECONDS))
        node.ask(annex, look, _on(node, annex, lambda outcome: outcome.done and _step(node, annex, Step.WAITED)))


def _kill(node: Node, annex: Annex, attempt: Attempt, proof: Proof) -> None:
    grace_over = node.now >= annex.deadline

    def killed(outcome: Outcome) -> None:
        if outcome.done:
            _remove(node, annex, lambda removed: None)
        elif not grace_over:
            _step(node, annex, Step.RESUMED)
        elif annex.state is State.UNKILLABLE or _step(node, annex, Step.SURVIVED):
            text = f"job {attempt.job.id} left {count(outcome.count, 'process')} that cannot be killed"
            node.alarm("unkillable", annex.id, f"{text} ({outcome.states})")

    if node.is_out(annex, RemoveCgroup, Kill):
        return
    if grace_over and not _is_the_jobs_alone(node, annex):  # before that, only sshd's own are killed
        return
    if not grace_over and _is_expecting(node, annex):
        _step(node, annex, Step.RESUMED)
    elif not node.before(annex.next_look, annex):
        annex.next_look = node.now + LOOK_SECONDS / 10
        line = Note("killed", attempt, {"late": annex.overdue}) if annex.state is State.KILLING else None
        kill = Kill(annex.holding, grace_over, proof, line)
        node.ask(annex, kill, _on(node, annex, killed))


def _remove(node: Node, annex: Annex, then: Callable[[Outcome], None]) -> None:
    def removed(outcome: Outcome) -> None:
        then(outcome)
        if outcome.done:
            cpu_seconds = max(annex.usage.cpu_seconds, outcome.cpu_seconds)
            annex.usage = replace(annex.usage, cpu_seconds=cpu_seconds, ssh_seconds=cpu_seconds, processes=0)
            annex.holding, annex.logins, annex.unsignalled = Holding(past_cpu=cpu_seconds), [], Holding()
            annex.made = False
            confinement.cgroup_removed(annex)
            if _step(node, annex, Step.EMPTIED) and annex.entering:
                _reopen(node, annex, late=True)

    if not annex.entering:
        node.ask(annex, RemoveCgroup(annex.holding), _on(node, annex, removed))


def _clear(node: Node, annex: Annex, attempt: Attempt, proof: Proof) -> None:
    def cleared(_: object) -> None:
        if annex.state is State.CLEARING:
            annex.held_ipc, annex.older_ipc = [], []
            _step(node, annex, Step.CLEARED)

    if annex.held_ipc:
        node.ask(annex, actions.ClearIpc(annex.held_ipc, proof, Note("ipc", attempt, {})), cleared)
    else:
        cleared(None)


def _leave(node: Node, annex: Annex, attempt: Attempt, proof: Proof) -> None:
    """Name what enforcing would have ended, and go on counting what it uses."""

    def listed(outcome: Outcome) -> None:
        annex.unlisted, annex.cpu_at_end = False, annex.cpu_at_end or outcome.cpu_seconds
        node.save(annex)

    def counted(outcome: Outcome) -> None:
        burnt = outcome.cpu_seconds - annex.cpu_at_end
        if annex.state is State.LEFT:
            annex.next_look = float("inf")  # each sweep asks for the next
        if burnt - annex.cpu_leaked > (0.5 if outcome.done else max(0.5, annex.cpu_leaked / 20)):
            annex.cpu_leaked = burnt
            node.save(annex)
            node.note("leak", attempt, cpu_seconds=round(burnt, 1))

    if annex.unlisted:
        node.ask(annex, actions.ListProcesses(annex.holding, Note("would-end", attempt, {})), _on(node, annex, listed))
    elif node.now >= annex.next_look:
        _remove(node, annex, counted)


_STAGES = {
    State.LEFT: _leave,
    State.SIGNALLING: _signal,
    State.GRACE: _await_exits,
    State.KILLING: _kill,
    State.UNKILLABLE: _kill,
    State.CLEARING: _clear,
}
