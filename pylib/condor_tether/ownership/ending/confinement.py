"""What a job's logins get on this node: the union of what its slots here have."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..lifetime import runs
from ..model.actions import MakeFolders, MeasureMemory, Pinning, RemoveFolders
from ..model.facts import Admission, Outcome, Snapshot
from ..model.node import Node
from ..model.policy import Policy, Proof
from ..model.records import APART, Annex, AnnexState, Attempt, Run
from ..model.resources import Confinement, Controls, Gpus, Limits, Share

ASK_AGAIN_AFTER = 5
MEASURE_EVERY = 1
SLOTS_OOM_SCORE = 800
HEAVIEST = 10_000


def share_of(run: Run) -> Share:
    return Share(run.slot_id, run.limits, run.gpus, run.grant)


def find_shares(node: Node, annex: Annex, attempt: Attempt) -> None:
    """By the runs, also those that have ended. For a slot whose starter has not come yet, by the startd's list."""
    names, seen = attempt.job.slots_on(node.name), {run.starter: run for run in node.runs_of(attempt)}.values()
    if attempt.job.is_person:
        pass  # `adoption` keeps them
    elif len(seen) >= len(names):
        annex.shares = [share_of(run) for run in seen if not run.slot_lost]
    elif annex.listed is None and not _list_slots(node, annex, names):
        return
    else:
        known = {**(annex.listed or {}), **{run.slot_name: share_of(run) for run in seen}}
        annex.shares = [known[name] for name in names] if known.keys() >= set(names) else None
    # A guest keeps the size that it came with.
    limits = annex.limits or Limits() if annex.shares == [] else _size(annex.shares or [])
    slot_ids = sorted({share.slot_id for share in annex.shares or []} or {run.slot_id for run in seen})
    if (limits, slot_ids) != (annex.limits, annex.slot_ids):
        annex.limits, annex.slot_ids = limits, slot_ids
        node.save(annex)


def _list_slots(node: Node, annex: Annex, names: list[str]) -> bool:
    annex.list_since = annex.list_since or node.now
    if isinstance(told := runs.slots(node, annex, annex.list_since), Snapshot):
        own = [slot for slot in told.slots if slot.name in names and not slot.partitionable]
        annex.listed = {slot.name: Share(slot.id, slot.limits, slot.gpus) for slot in own}
        node.save(annex)
    elif told:
        annex.list_since = node.now + ASK_AGAIN_AFTER
        node.before(annex.list_since, annex)
    return annex.listed is not None


def advance(node: Node, annex: Annex, attempt: Attempt, proof: Proof, enforced: bool) -> None:
    """What takes a question or an act before it can be part of the confinement."""
    policy, active = node.policy, enforced and annex.state is AnnexState.OPEN and annex.made
    # Only a run shows which CPUs are its slot's, and on a partitionable slot which slot is the job's at all.
    needs_runs = policy.slot_rules.pins_cpus and "cpus" in policy.settings.confine
    unseen = annex.shares is None or (needs_runs and not all(share.grant for share in annex.shares))
    annex.awaits_starter = active and unseen and node.before(annex.limited_by, annex)
    if active and annex.shares is None and not (annex.awaits_starter or annex.said_unconfined):
        annex.said_unconfined = True
        node.note("unconfined", attempt, evidence=f"the job's slots on {node.name} cannot be found")
    if active and annex.entering and wants_folders(policy) and not (annex.folders or attempt.job.is_person):
        node.ask(annex, MakeFolders(policy.slot_rules.private_folders, proof), lambda made: _keep(node, annex, made))
    _share_memory(node, annex, attempt, active and "memory" in policy.settings.confine)


def wants_folders(policy: Policy) -> bool:
    return "tmp" in policy.settings.confine and bool(policy.slot_rules.private_folders)


def _keep(node: Node, annex: Annex, made: Outcome) -> None:
    if annex.made:
        annex.folders = made.folders
    else:
        annex.spent_folders = [*annex.spent_folders, *made.folders.values()]
    node.save(annex)


def remove_spent_folders(node: Node, annex: Annex) -> None:
    def removed(_: object) -> None:
        annex.spent_folders = [path for path in annex.spent_folders if path not in spent]
        node.save(annex)

    # What has been set apart still sees them.
    if (spent := annex.spent_folders) and APART + annex.id not in node.suspects:
        node.ask(annex, RemoveFolders(spent), removed)


def _share_memory(node: Node, annex: Annex, attempt: Attempt, wanted: bool) -> None:
    """The limit is lowered only once the job has been seen over its request, so it never kills a job that is within."""
    request = _controls(node.policy, annex.shares or []).memory_max if wanted and annex.shares else None
    slots = [run.holding for run in node.runs_of(attempt) if not run.ended] if request else []

    def measured(used: tuple[int, int]) -> None:
        annex.memory_left = max(request - used[0], 0) if request and sum(used) > request else None
        annex.next_measure = node.now + MEASURE_EVERY

    if not slots:
        annex.memory_left = None
    elif not node.before(annex.next_measure, annex):
        node.ask(annex, MeasureMemory(slots, annex.holding), measured, lambda _: setattr(annex, "memory_left", None))


def of_annex(policy: Policy, annex: Annex) -> Confinement:
    """For an annex that is enforced."""
    full = whole(policy, annex)
    return (
        full
        if annex.memory_left is None
        else replace(full, controls=replace(full.controls, memory_max=annex.memory_left))
    )


def whole(policy: Policy, annex: Annex) -> Confinement:
    if annex.shares is None:
        return Confinement()
    given = of_shares(policy, annex.shares)
    return given if annex.shares else replace(given, controls=_foreseen(policy, annex.limits or Limits()))


def of_shares(policy: Policy, shares: list[Share]) -> Confinement:
    words, grants = policy.settings.confine, [share.grant for share in shares if share.grant]
    # HTCondor sets no filter on a slot that has every GPU, and then there is none to hide from the job's logins either.
    hidden = all(grant.hides_devices for grant in grants) if grants else policy.slot_rules.hides_gpus
    gpus = (_gpus(shares) or Gpus()).uuids if "gpus" in words and hidden else None
    if "cpus" not in words or not shares:
        return Confinement(_controls(policy, shares), gpus)
    fresh = [grant for grant in grants if grant.affinity]
    affinity = sorted({cpu for grant in fresh for cpu in grant.affinity}) if len(fresh) == len(shares) else []
    oom_score = min((grant.oom_score for grant in fresh), default=SLOTS_OOM_SCORE)
    return Confinement(_controls(policy, shares), gpus, tuple(affinity), oom_score)


def pinning(wanted: Confinement, proof: Proof) -> Pinning | None:
    return Pinning(wanted.affinity, wanted.oom_score, proof) if wanted.affinity or wanted.oom_score else None


def admission(policy: Policy, marker: str, shares: list[Share], folders: dict[str, str]) -> Admission:
    """For a login that is enforced."""
    folders = folders if wants_folders(policy) else {}
    if "environment" not in policy.settings.confine:
        return Admission(folders=folders)
    return Admission(marker=marker, cpus=_size(shares).cpus, gpus=_gpus(shares), folders=folders)


def _size(shares: list[Share]) -> Limits:
    return Limits(sum(share.limits.memory_mb for share in shares), sum(share.limits.cpus for share in shares))


def _gpus(shares: list[Share]) -> Gpus | None:
    each = [share.gpus for share in shares if share.gpus]
    ids, uuids = (one for gpus in each for one in gpus.ids), (one for gpus in each for one in gpus.uuids)
    return Gpus(tuple(dict.fromkeys(ids)), tuple(dict.fromkeys(uuids))) if each else None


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
    return Controls(memory_max, 0, swap_max, min(100 * size.cpus, HEAVIEST) * slot_rules.limits_cpu)


def _total(limits: Iterable[int | None]) -> int | None:
    each = list(limits)
    return sum(filter(None, each)) if each and None not in each else None
