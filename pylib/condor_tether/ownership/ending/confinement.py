"""What a job's logins get on this node: the union of what its slots here have. It writes `Annex.bounds`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ...handles import Holding
from ..lifetime import runs
from ..model.actions import MakeFolders, MeasureMemory, Regulate, RemoveFolders
from ..model.facts import Admission, Outcome, Snapshot, Unknown
from ..model.node import Node
from ..model.policy import Policy, Proof
from ..model.records import APART, Annex, AnnexState, Attempt, Run
from ..model.resources import Confinement, Controls, Limits, Share

ASK_AGAIN_AFTER = 5
MEASURE_EVERY, MEASURE_STILL_EVERY = 1, 8
SLOTS_OOM_SCORE = 800
HEAVIEST = 10_000


def share_of(run: Run) -> Share:
    started = bool(run.grant or run.mains or run.contained or run.ended)
    return Share(run.slot_id, run.limits, run.gpus, run.grant, started)


def advance(node: Node, annex: Annex, attempt: Attempt, proof: Proof, frozen: bool) -> None:
    """Bring what is in force in line with what the annex is due. The policy must be able to judge the proof."""
    policy, bounds = node.policy, annex.bounds
    enforced = not policy.objection(replace(proof, by_root=False))
    active = enforced and annex.state is AnnexState.OPEN and annex.made
    unseen = bounds.shares is None or any(_needs_its_run(policy, share) for share in bounds.shares)
    bounds.awaits_starter = active and unseen and node.before(annex.limited_by, annex)
    if active and bounds.shares is None and not (bounds.awaits_starter or bounds.said_unconfined):
        bounds.said_unconfined = True
        node.note("unconfined", attempt, evidence=f"the job's slots on {node.name} cannot be found")
    if active and annex.entering and wants_folders(policy) and not (bounds.folders or attempt.job.is_person):
        node.ask(annex, MakeFolders(policy.slot_rules.private_folders, proof), lambda made: _keep(node, annex, made))
    is_shared = enforced and annex.state is AnnexState.OPEN and bounds.limited and "memory" in policy.settings.confine
    if is_shared and _memory_request(node, annex) and _live_slots(node, annex):
        node.keep_going(annex, _share_memory)
    else:
        node.cancel(annex, _share_memory)
        bounds.memory_left = None
    if annex.holding != Holding() or annex.made:
        wanted = of_annex(policy, annex) if enforced else Confinement()
        _regulate(node, annex, wanted, frozen, proof)


def _needs_its_run(policy: Policy, share: Share) -> bool:
    """Only a run shows a slot's CPUs and variables. Of the assigned resources, the startd is asked only for GPUs."""
    words, rules = policy.settings.confine, policy.slot_rules
    has_variables = bool(share.gpus and share.gpus.ids) or any(it.name != "gpus" for it in rules.resources)
    return not share.started and (("cpus" in words and rules.pins_cpus) or ("environment" in words and has_variables))


def is_in_force(node: Node, annex: Annex) -> bool:
    pending = annex.bounds.awaits_starter or node.is_out(annex, Regulate, MakeFolders)
    return annex.bounds.limits is not None and not pending


def apply_again(annex: Annex) -> None:
    """Its cgroup is new, or `off` may have lifted its limits behind our back."""
    annex.bounds.applied = None


def cgroup_removed(annex: Annex) -> None:
    bounds = annex.bounds
    bounds.confinement, bounds.former, bounds.limited, bounds.frozen = Confinement(), None, False, False
    bounds.spent_folders, bounds.folders = [*bounds.spent_folders, *bounds.folders.values()], {}


def _regulate(node: Node, annex: Annex, wanted: Confinement, frozen: bool, proof: Proof) -> None:
    bounds = annex.bounds
    if ((wanted, frozen) == bounds.applied and bounds.memory_left is None) or node.is_out(annex, Regulate):
        return
    former, cgroup = bounds.confinement, annex.holding.cgroup
    bounds.former = bounds.former or former  # until an act has succeeded
    # Saved before the act, so that `off` can undo it even if the daemon dies meanwhile.
    if (frozen and not bounds.frozen) or wanted not in (former, Confinement()):
        bounds.frozen, bounds.confinement = bounds.frozen or frozen, former if wanted == Confinement() else wanted
        node.save(annex)

    def applied(outcome: Outcome) -> None:
        if cgroup == annex.holding.cgroup:
            bounds.applied, bounds.confinement, bounds.former = (wanted, frozen), wanted, None
        bounds.limited, bounds.frozen = outcome.done, frozen
        node.save(annex)

    bounds.applied, left, bounds.memory_left = None, bounds.memory_left, None
    node.ask(annex, Regulate(annex.holding, wanted, bounds.former, frozen, bounds.frozen, left, proof), applied)


def find_shares(node: Node, annex: Annex, attempt: Attempt) -> None:
    """By the runs, also those that have ended. For a slot whose starter has not come yet, by the startd's list."""
    names, seen = attempt.job.slots_on(node.name), {run.starter: run for run in node.runs_of(attempt)}.values()
    bounds = annex.bounds
    if attempt.job.is_person:
        pass  # `adoption` gives them
    elif len(seen) >= len(names):
        node.cancel(annex, _list_slots)
        bounds.shares = [share_of(run) for run in seen if not run.slot_lost]
    elif bounds.listed is None:
        node.keep_going(annex, _list_slots)
        return
    else:
        known = {**bounds.listed, **{run.slot_name: share_of(run) for run in seen}}
        bounds.shares = [known[name] for name in names] if known.keys() >= set(names) else None
    sizes = [share.limits for share in bounds.shares or []]
    limits = Limits(sum(size.memory_mb for size in sizes), sum(size.cpus for size in sizes))
    limits = bounds.limits or limits if bounds.shares == [] else limits  # a guest keeps the size that it came with
    slot_ids = sorted({share.slot_id for share in bounds.shares or []} or {run.slot_id for run in seen})
    if (limits, slot_ids) != (bounds.limits, bounds.slot_ids):
        bounds.limits, bounds.slot_ids = limits, slot_ids
        node.save(annex)


def give_shares(node: Node, annex: Annex, shares: list[Share]) -> None:
    if shares != annex.bounds.shares:
        annex.bounds.shares = shares
        node.changed(annex)


async def _list_slots(node: Node, annex: Annex) -> None:
    while not isinstance(told := await runs.list_slots(node, node.now), Snapshot):
        await node.sleep(ASK_AGAIN_AFTER)
    names = node.attempts[annex.attempt].job.slots_on(node.name)
    own = [slot for slot in told.slots if slot.name in names and not slot.partitionable]
    annex.bounds.listed = {slot.name: Share(slot.id, slot.limits, slot.gpus) for slot in own}
    node.save(annex)


def wants_folders(policy: Policy) -> bool:
    return "tmp" in policy.settings.confine and bool(policy.slot_rules.private_folders)


def _keep(node: Node, annex: Annex, made: Outcome) -> None:
    if annex.made:
        annex.bounds.folders = made.folders
    else:
        annex.bounds.spent_folders = [*annex.bounds.spent_folders, *made.folders.values()]
    node.save(annex)


def remove_spent_folders(node: Node, annex: Annex) -> None:
    def removed(_: object) -> None:
        annex.bounds.spent_folders = [path for path in annex.bounds.spent_folders if path not in spent]
        node.save(annex)

    # What has been set apart still sees them.
    if (spent := annex.bounds.spent_folders) and APART + annex.id not in node.suspects:
        node.ask(annex, RemoveFolders(spent), removed)


async def _share_memory(node: Node, annex: Annex) -> None:
    """Each time the job is seen over its request, the annex must shrink once to what its slots leave.

    No lower limit stays, since that would hit the job when its slots have given memory back.
    """
    pause, last_mb = MEASURE_EVERY, 0
    while True:
        used = await node.answer(MeasureMemory(_live_slots(node, annex), annex.holding))
        in_slots, in_annex = (0, 0) if isinstance(used, Unknown) else used
        if (request := _memory_request(node, annex)) and in_annex and in_slots + in_annex > request:
            annex.bounds.memory_left = max(request - in_slots, 0)
            node.changed(annex)
        used_mb = (in_slots + in_annex) >> 20
        pause, last_mb = min(2 * pause, MEASURE_STILL_EVERY) if used_mb == last_mb else MEASURE_EVERY, used_mb
        if await node.until(lambda: annex.entering, node.now + pause - MEASURE_EVERY, on=annex):
            last_mb = -1
        await node.sleep(MEASURE_EVERY)


def _memory_request(node: Node, annex: Annex) -> int | None:
    return _controls(node.policy, annex.bounds.shares or []).memory_max


def _live_slots(node: Node, annex: Annex) -> list[Holding]:
    return [run.holding for run in node.runs_of(node.attempts[annex.attempt]) if not run.ended]


def of_annex(policy: Policy, annex: Annex) -> Confinement:
    """For an annex that is enforced."""
    if (shares := annex.bounds.shares) is None:
        return Confinement()
    given = of_shares(policy, shares)
    return given if shares else replace(given, controls=_foreseen(policy, annex.bounds.limits or Limits()))


def of_shares(policy: Policy, shares: list[Share]) -> Confinement:
    words, grants = policy.settings.confine, [share.grant for share in shares if share.grant]
    # HTCondor sets no filter on a slot that has every GPU, and then there is none to hide from the job's logins either.
    hidden = all(grant.hides_devices for grant in grants) if grants else policy.slot_rules.hides_gpus
    uuids = tuple(dict.fromkeys(uuid for share in shares if share.gpus for uuid in share.gpus.uuids))
    gpus = uuids if "gpus" in words and hidden else None
    if "cpus" not in words or not shares:
        return Confinement(_controls(policy, shares), gpus)
    fresh = [grant for grant in grants if grant.affinity]
    affinity = sorted({cpu for grant in fresh for cpu in grant.affinity}) if len(fresh) == len(shares) else []
    oom_score = min((grant.oom_score for grant in fresh), default=SLOTS_OOM_SCORE)
    return Confinement(_controls(policy, shares), gpus, tuple(affinity), oom_score)


def admission(policy: Policy, marker: str, shares: list[Share], folders: dict[str, str]) -> Admission:
    """For a login that is enforced."""
    folders = folders if wants_folders(policy) else {}
    if "environment" not in policy.settings.confine:
        return Admission(folders=folders)
    return Admission(marker=marker, variables=_variables(shares), folders=folders)


def _variables(shares: list[Share]) -> dict[str, str]:
    """Each lists the ids of all the slots. So there is none until every slot has been seen."""
    grants = [share.grant for share in shares if share.grant]
    found = {name: value for grant in grants for name, value in grant.unassigned.items()}
    for name in {name: None for grant in grants for name in grant.assigned}:
        ids = (one for grant in grants if name in grant.assigned for one in grant.assigned[name].split(","))
        found[name] = ",".join(dict.fromkeys(ids))
    return found if len(grants) == len(shares) else {}


def _controls(policy: Policy, shares: list[Share]) -> Controls:
    each = [share.grant.controls if share.grant else _foreseen(policy, share.limits) for share in shares]
    return Controls(
        _total(one.memory_max for one in each),
        sum(one.memory_low for one in each),
        _total(one.swap_max for one in each),
        min(sum(one.cpu_weight for one in each), HEAVIEST),
    )


def _foreseen(policy: Policy, size: Limits) -> Controls:
    slot_rules = policy.slot_rules
    memory_max = size.memory_mb << 20 if slot_rules.limits_memory and size.memory_mb else None
    swap_max = 0 if memory_max and slot_rules.limits_swap else None
    return Controls(memory_max, 0, swap_max, min(100 * size.cpus, HEAVIEST) * bool(slot_rules.base_cgroup))


def _total(limits: Iterable[int | None]) -> int | None:
    each = list(limits)
    return sum(filter(None, each)) if each and None not in each else None
