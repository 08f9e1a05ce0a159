"""A job's processes outside its slot and its annex: what counts as proof, and how they are claimed."""

from __future__ import annotations

from dataclasses import replace

from ...handles import Holding
from ..ending import annexes, suspects
from ..lifetime import runs
from ..model.actions import Admit, ListProcesses, LookInSlot, Note, RemoveCgroup
from ..model.arrivals import Claim
from ..model.facts import Outcome, Sighting, SlotContents, Unknown
from ..model.node import Node
from ..model.policy import Proof
from ..model.records import APART, Attempt, Run
from ..model.resources import Limits

# When a starter dies, the startd ends its family. What outlasts that is ours to end.
STARTDS_TURN = 1.0
LONGEST_PAUSE = 30


def evidence_for(node: Node, seen: Sighting) -> Claim | None:
    """A uid, a working directory or a command name is never evidence."""
    claim = _by_descent(node, seen) or _by_signs(node, seen)
    if not claim:
        return None
    # Whatever the evidence, never from another job or a container.
    own_starter = claim.holder.starter if isinstance(claim.holder, Run) and not claim.holder.ended else None
    return None if seen.condor_above not in (None, own_starter) or seen.in_jobs_cgroup or seen.in_container else claim


def _by_descent(node: Node, seen: Sighting) -> Claim | None:
    if holder := node.holder(seen.formerly_in):
        return Claim(holder, seen.uid, "it was one of the job's processes at the last sweep")
    holder = node.holder(seen.parent_in)
    return Claim(holder, seen.uid, "its parent is the job's") if holder else None


def _by_signs(node: Node, seen: Sighting) -> Claim | None:
    """People enter namespaces and copy environments, so neither sign outranks a login or a terminal."""
    if seen.login or seen.terminal:
        return None
    in_some_login = seen.session is not None
    if (holder := node.holder(seen.namespace_of)) and holder.uid == seen.uid:
        return Claim(holder, seen.uid, "it is in a network namespace that only the job has used", not in_some_login)
    if not (holder := node.marked(seen.marker, seen.uid)) or holder.uid != seen.uid:
        return None
    # A marker is proof only on one of the ways by which a job can leave its slot, and only if no person took it too.
    people = [login for login in node.logins.values() if login.is_loose]
    visited = holder not in node.unvisited or any(not it.account or it.account.uid == holder.uid for it in people)
    if "atd" in seen.others_above:
        proof = not visited
    else:
        loose = isinstance(holder, Run) and not holder.holding.cgroup
        # `systemd-run --user --scope` makes such a cgroup.
        in_user_scope = f"/user@{seen.uid}.service/" in seen.cgroup and seen.cgroup.endswith(".scope")
        proof = not in_some_login and (in_user_scope or (seen.parent == 1 and loose and not visited))
    doubt = "" if proof else ", which a person may have copied"
    return Claim(holder, seen.uid, f"it carries the run's marker{doubt}", proof)


def claim_all(node: Node, outsiders: list[Sighting]) -> None:
    groups: dict[tuple[str, int, str, bool], Claim] = {}
    for seen in outsiders:
        if claim := evidence_for(node, seen):
            groups.setdefault((claim.holder.id, claim.uid, claim.evidence, claim.proof), claim).pids.append(seen.pid)
    for claim in groups.values():
        _add(node, claim)


def is_abandoned(node: Node, run: Run) -> bool:
    attempt = node.attempts.get(run.attempt)
    return run.starter_gone or bool(attempt and attempt.ended == "restarted" and not run.ended)


async def look_in_slot(node: Node, run: Run) -> None:
    """What stays in a slot after its starter, or after the job has been started again elsewhere."""
    while is_abandoned(node, run):
        contents = SlotContents({})
        if run.holding.cgroup or run.holding.by_lineage:
            contents = await node.insist(lambda: LookInSlot(run.holding, run.slot, run.starter))
        cgroup, waited = run.holding.cgroup, node.now - run.ended_at
        htcondors = bool(cgroup and not cgroup.ours)
        # The slot's next job may have been given this very cgroup.
        reused = htcondors and any(it.holding.cgroup == cgroup and it.since > run.since for it in node.runs.values())
        is_empty = reused or not contents.members
        if not is_empty and run.starter_gone and waited < STARTDS_TURN:
            await node.sleep(STARTDS_TURN / 10)
            continue
        if not is_empty and not (htcondors and contents.other_starter):
            why = "it stayed in the slot after its starter" if run.starter_gone else "the job has been started again"
            pids = [pid for pid, uid in contents.members.items() if uid == run.uid]
            _add(node, Claim(run, run.uid, why, movable=not htcondors, pids=pids))
        emptied = is_empty and run.starter_gone
        if emptied and cgroup and cgroup.ours:
            emptied = await node.is_done(RemoveCgroup(run.holding))
        runs.note_look(node, run, emptied)
        if emptied:
            return
        await node.sleep(min(max(waited, STARTDS_TURN), LONGEST_PAUSE))


def _add(node: Node, claim: Claim) -> None:
    taken = {pid for other in node.claims for pid in other.pids}
    taken.update(pid for annex in node.annexes.values() for pid in annex.holding.family)
    suspected = [it for it in node.suspects.values() if it.id.startswith(APART) or not claim.proof]
    taken.update(pid for it in suspected for pid in it.holding.family)
    claim.pids = [pid for pid in claim.pids if pid not in taken]
    if claim.pids:
        node.claims[claim] = node.start(_settle(node, claim))


async def _settle(node: Node, claim: Claim) -> None:
    try:
        # By the process's own user, who need not be the job's.
        since, as_job = node.now, claim.uid == claim.holder.uid
        while isinstance(exemption := node.policy.exemption(account := await node.look_up(claim.uid), as_job), Unknown):
            pass
        if exemption:
            return
        while isinstance(attempt := await runs.attempt_of(node, claim.holder, since), Unknown):
            if claim.holder not in node.latest.values():
                return
            since = node.now + STARTDS_TURN  # the startd may yet name the run
        if claim.proof:
            await _take_in(node, claim, attempt)
        else:
            named = replace(account, name=account.name or attempt.job.owner)
            suspects.add_family(node, named, [attempt], claim.evidence, Holding().following(claim.pids), "")
    finally:
        del node.claims[claim]


async def _take_in(node: Node, claim: Claim, attempt: Attempt) -> None:
    annex, strays = annexes.enter(node, attempt, claim.uid, [node.name], Limits()), Holding().following(claim.pids)
    await node.insist(lambda: ListProcesses(strays, Note("stray", attempt, {"evidence": claim.evidence})))

    async def move() -> Outcome | Unknown:
        proof = Proof(node.account(node.task, claim.uid), attempt.job, attempt.ended)
        # To take a process out of the cgroup that it chose would change its limits.
        if not claim.movable or node.policy.objection(proof):
            return Outcome(annex.holding.following(claim.pids))
        pin_to = annex.bounds.confinement
        return await node.answer(Admit(annex.holding, claim.pids, proof=proof, pin_to=pin_to, are_strays=True))

    await annexes.take(node, annex, move, strays)
