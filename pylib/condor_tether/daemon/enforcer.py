"""The one gate. Nothing else in condor-tether signals, kills, moves, freezes, limits, removes or refuses.

Each act carries its proof. `_check` weighs that against the mode, the switch, TETHER_ENFORCE_IF and the exemptions as
they are at that moment, before every single call that harms. `_target` cuts a holding down to what the proof is for. An
act that fails or is no longer allowed raises, and goes back to the core as `Unknown`. The methods block, so the daemon
runs them in threads.
"""

from __future__ import annotations

import re
from dataclasses import replace
from signal import SIGCONT, SIGKILL, SIGSTOP
from typing import Any, Callable

from ..condor import holds
from ..errors import TetherError
from ..handles import Holding, Pid
from ..linux import cgroups, harm, holdings, leftovers, listing, processes, sshd
from ..linux.asides import Aside
from ..linux.processes import Process
from ..ownership.model import actions
from ..ownership.model.actions import Note
from ..ownership.model.facts import Outcome, Unknown
from ..ownership.model.policy import Policy, Proof
from ..ownership.model.resources import Confinement

SSHD_SECONDS = 0.5
UNKILLABLE_AFTER = 3
# Only the living can be described, so that gets a head start on the signal. It is never waited for beyond this.
HEAD_START = 0.25
# Beyond this many, one cgroup.kill matters more than sshd's orderly exit.
MOST_KILLED_SINGLY = 500


class Declined(TetherError):
    pass


class Enforcer:
    def __init__(
        self,
        policy: Callable[[], Policy],
        note: Callable[[Note], None],
        is_waiting: Callable[[int], bool],
        parent_for: Callable[[str], str],
        mount: str,
    ) -> None:
        """`is_waiting` tells whether the caller with that ticket still is. With no cgroup tree, the paths are empty."""
        self._policy, self._journal, self._is_waiting = policy, note, is_waiting
        self._parent_for, self._mount = parent_for, mount

    def carry_out(self, act: actions.Act) -> Outcome:
        """Each act has the method of its name below, such as `_move_to_slot`. Raises OSError or Declined."""
        method: Callable[[Any], Outcome] = getattr(self, re.sub("(?=[A-Z])", "_", type(act).__name__).lower())
        return method(act)

    def _check(self, proof: Proof, ending: bool = False) -> bool:
        if ending and not (proof.ended or proof.by_root):
            raise Declined("its attempt has not ended")
        if objection := self._policy().objection(proof):
            raise Declined(objection.why if isinstance(objection, Unknown) else objection)
        return True

    def _note(self, line: Note | None, **fields: object) -> None:
        if line:
            self._journal(replace(line, fields={**line.fields, **fields}))

    def _make_cgroup(self, act: actions.MakeCgroup) -> Outcome:
        older_ipc, parent = leftovers.ipc_of(act.uid), self._parent_for(act.name)
        if act.former and cgroups.exists(act.former):
            return Outcome(Holding(act.former), ipc=older_ipc)
        try:
            return Outcome(Holding(harm.make_cgroup(parent, act.name) if parent else None), ipc=older_ipc)
        except OSError:
            return Outcome(Holding(), done=False, ipc=older_ipc)  # its processes are followed by lineage instead

    def _remove_cgroup(self, act: actions.RemoveCgroup) -> Outcome:
        cpu_seconds, holding = holdings.cpu_seconds(act.holding), holdings.trace(act.holding)
        gone = not holdings.populated(holding) and (not holding.cgroup or harm.remove_cgroup(holding.cgroup))
        return Outcome(holding, gone, cpu_seconds=cpu_seconds)

    def _make_folders(self, act: actions.MakeFolders) -> Outcome:
        self._check(act.proof)
        made: dict[str, str] = {}
        try:
            made.update((parent, harm.make_folder(parent)) for parent in act.parents)
        except OSError:
            self._remove_folders(actions.RemoveFolders([*made.values()]))
            raise
        return Outcome(Holding(), folders=made)

    def _remove_folders(self, act: actions.RemoveFolders) -> Outcome:
        for path in act.paths:
            harm.remove_folder(path)
        return Outcome(Holding())

    def _admit(self, act: actions.Admit) -> Outcome:
        if (cgroup := act.holding.cgroup) and not cgroups.exists(cgroup):
            return Outcome(act.holding, False)
        # One placeholder in a logind session is enough for as long as the annex holds anything.
        if cgroup and act.scope and not holdings.populated(act.holding):
            with harm.session_kept(act.scope, cgroup):
                return Outcome(self._move_in(act))
        return Outcome(self._move_in(act))

    def _move_in(self, act: actions.Admit) -> Holding:
        """An audited job's logins are moved too: that only counts them."""
        holding, proof, ticket = act.holding, act.proof if act.are_strays else None, act.ticket
        if holding.cgroup and ticket is not None and harm.move(holding.cgroup, act.roots[0]):
            self._pin(act.roots, act)
            # Asked after the move, because the caller may be let go during it and then start something outside.
            if self._is_waiting(ticket):
                return holding

        def may_move(number: int) -> bool:
            """A stray's descendant with another uid is judged by itself, at the next sweep."""
            return not proof or (self._check(proof) and processes.real_uid(number) == proof.account.uid)

        newcomers = holdings.trace(Holding().following(act.roots, act.session))
        if holdings.any_in_slots(newcomers, self._mount):  # nothing is ever moved out of HTCondor's cgroups
            return holding.following(newcomers.family, act.session)
        holding = harm.take(holding, newcomers, may_move)
        self._pin([pid for pid in holdings.trace(newcomers).family if may_move(pid.number)], act)
        return holding

    def _pin(self, pids: list[Pid], act: actions.Admit | actions.MoveToSlot) -> None:
        for pid in pids:
            if act.proof and not self._policy().objection(act.proof):
                harm.pin(pid, act.pin_to.affinity, act.pin_to.oom_score, Confinement())

    def _move_to_slot(self, act: actions.MoveToSlot) -> Outcome:
        due = self._check(act.proof) and self._is_waiting(act.ticket) and any(map(processes.alive, act.mains))
        if moved := due and harm.move(act.cgroup, act.root):
            self._pin([act.root], act)
        return Outcome(Holding(), moved)

    def _set_apart(self, act: actions.SetApart) -> Outcome:
        """Like lifting a limit, it is always allowed."""
        holding, spared, apart = holdings.trace(act.holding), holdings.trace(act.spared), Holding()
        moved: set[Pid] = set()
        sessions = {processes.audit_session(pid.number) for pid in spared.family}
        # Each round can miss what was forked during it.
        while found := [it.pid for it in holdings.members(holding) if it.pid in {*spared.family} - moved]:
            inside = set(holdings.numbers(Holding(holding.cgroup)))
            if movable := [pid for pid in found if pid.number in inside]:
                apart = replace(apart, cgroup=(place := harm.make_cgroup(self._parent_for(act.name), act.name)))
                if not all([harm.move(place, pid) for pid in movable]):
                    raise OSError(f"cannot move a process to {place.path}")
            apart = apart.following(pid for pid in found if pid.number not in inside)
            moved.update(found)
            release(Holding(family=tuple(found)), act.former, act.thaw)
            holding, spared = holdings.trace(holding), holdings.trace(spared)
        followed = holding.cpu_by_member
        holding = holding.with_family({pid: cpu for pid, cpu in followed.items() if pid not in moved})
        holding = replace(holding, sessions=tuple(set(holding.sessions) - sessions))
        return Outcome(holding, count=len(holdings.users(Holding(family=tuple(moved)))), apart=apart)

    def _enclose(self, act: actions.Enclose) -> Outcome:
        cgroup = harm.enclose(act.root, self._mount, act.name)
        return Outcome(Holding(cgroup) if cgroup else Holding().following([act.root]))

    def _regulate(self, act: actions.Regulate) -> Outcome:
        """Done if a limit is set. To lift and to thaw is always allowed."""
        holding, wanted = holdings.trace(act.holding), act.wanted
        if wanted == Confinement() and not act.frozen:
            release(holding, act.former, act.thaw)
            return Outcome(holding, False)
        try:
            self._check(act.proof)
            target = _target(holding, act.proof)
            if holding.cgroup:
                harm.freeze_cgroup(holding.cgroup, act.frozen)
            if act.thaw:
                number = SIGSTOP if act.frozen else SIGCONT
                harm.signal_each(replace(target, cgroup=None), [number], lambda _: self._check(act.proof))
            if holding.cgroup and act.shrink_to is not None:
                harm.shrink(holding.cgroup, act.shrink_to)
            limited = _confine(target, wanted, act.former)
            self._check(act.proof)  # `off` may have released the annex just before these were written
        except Declined:
            for either in (act.former, wanted):
                release(holding, either, act.thaw)
            raise
        return Outcome(holding, limited)

    def _signal(self, act: actions.Signal) -> Outcome:
        self._check(act.proof, ending=True)
        holding, uid = holdings.trace(act.holding), act.proof.account.uid
        target = _target(holding, act.proof)
        described = _describe(lambda: holdings.users(target, listing.LISTED), 0.1)
        held: Aside[leftovers.Held] = Aside(lambda: leftovers.held_by(target, uid, act.older_ipc), ([], []))
        if act.warning:
            Aside(lambda: harm.warn(holdings.numbers(target), uid, act.warning), None).wait(HEAD_START)
        described.wait(HEAD_START)
        held.wait(HEAD_START)
        sent = self._send(holding, (act.number, SIGCONT), act.proof, sshd.is_its_own_number)
        named, (ipc, namespaces) = described.wait(4 * HEAD_START), held.result
        self._note(act.line if sent or named else None, count=max(sent, len(named)), processes=named)
        return Outcome(holding, count=sent, ipc=ipc, namespaces=namespaces)

    def _kill(self, act: actions.Kill) -> Outcome:
        """The user's processes first, and then sshd's unprivileged half, so that sshd can close its PAM session."""
        self._check(act.proof, ending=True)
        holding, proof = holdings.trace(act.holding), act.proof

        def is_empty(holding: Holding) -> bool:
            return not holdings.populated(_target(holding, proof))

        def emptied() -> Outcome:
            """What the proof is not for is let go."""
            return Outcome(replace(holding.with_family({}), sessions=()))

        if survivors := len(holdings.users(_target(holding, proof), 1)):
            if not act.grace_over:
                return Outcome(holding, False)
            # To look at each of a crowd would take as long as the kernel needs to end them all.
            survivors = len(holdings.numbers(holding))
            if survivors <= MOST_KILLED_SINGLY:
                survivors = self._send(holding, [SIGKILL], proof, sshd.is_its_own_number)
            self._note(act.line if survivors else None, count=survivors)
        if survivors <= MOST_KILLED_SINGLY:
            for spare in (sshd.is_privileged_number, None):
                holding, empty = holdings.wait_until(holding, is_empty, SSHD_SECONDS)
                if empty:
                    return emptied()
                if not act.grace_over and holdings.users(_target(holding, proof), 1):
                    return Outcome(holding, False)
                if spare:
                    self._send(holding, [SIGKILL], proof, spare)
        if holding.cgroup and self._check(proof, ending=True):
            harm.kill_cgroup(holding.cgroup)
            holding = holdings.wait_until(holding, is_empty, SSHD_SECONDS)[0]
        # One by one as well: for the family, and for kernels before 5.14. Stopped first, so that none forks away.
        self._send_or_continue(holding, proof)
        holding, empty = holdings.wait_until(holding, is_empty, UNKILLABLE_AFTER)
        if empty or not (stuck := holdings.members(_target(holding, proof))):
            return emptied()
        if act.line and act.grace_over:
            named = _describe(lambda: stuck[: listing.LISTED], 2).wait(UNKILLABLE_AFTER)
            self._note(replace(act.line, kind="unkillable", fields={}), count=len(stuck), processes=named)
        return Outcome(holding, False, len(stuck), listing.states(stuck))

    def _send_or_continue(self, holding: Holding, proof: Proof) -> None:
        try:
            self._send(holding, [SIGSTOP], proof)
            self._send(holdings.trace(holding), [SIGKILL], proof)
        except Declined:
            harm.signal_each(holding, [SIGCONT], lambda _: True)
            raise

    def _send(self, holding: Holding, signals: Any, proof: Proof, spare: Callable[[int], bool] | None = None) -> int:
        return harm.signal_each(
            _target(holding, proof), signals, lambda n: not (spare and spare(n)) and self._check(proof, ending=True)
        )

    def _clear_ipc(self, act: actions.ClearIpc) -> Outcome:
        objects = []
        for found, in_use in leftovers.still_there(act.objects, act.proof.account.uid).items():
            policy = self._policy()
            is_due = policy.settings.remove_ipc and bool(act.proof.ended)
            if remove := is_due and not (in_use or policy.objection(act.proof)):
                harm.remove_ipc(found)
            objects.append({"kind": found.kind, "name": found.name, "in_use": in_use, "removed": remove})
        removed = sum(entry["removed"] is True for entry in objects)
        if objects:
            self._note(act.line, count=len(objects), removed=removed, objects=objects[: listing.LISTED])
        return Outcome(Holding())

    def _refuse(self, act: actions.Refuse) -> Outcome:
        may_deny = self._check(act.proof) and (not act.root or act.by_signal or self._policy().may_deny)
        refused = may_deny and self._is_waiting(act.ticket)
        if refused and act.root and act.by_signal:
            harm.signal_each(Holding(family=(act.root,)), [SIGKILL], lambda _: self._check(act.proof))
        self._note(act.line if refused else None)
        return Outcome(Holding(), refused)

    def _hold_job(self, act: actions.HoldJob) -> Outcome:
        if waiting := self._is_waiting(act.ticket):
            holds.hold(act.starter, act.reason, act.errno)
        return Outcome(Holding(), waiting)


def _target(holding: Holding, proof: Proof) -> Holding:
    """All that is in the proof's own cgroup. Outside it, only its user's processes and the sshd of its logins."""
    if holding.cgroup and not proof.is_for(holding.cgroup):
        raise Declined(f"the proof is not for {holding.cgroup.path}")
    if proof.by_root:  # root has been shown each of them
        return holding
    uid = proof.account.uid
    own = (pid for pid in holding.family if pid in proof.logins or processes.real_uid(pid.number) == uid)
    return holding.with_family(dict.fromkeys(own, 0.0))


def _describe(find: Callable[[], list[Process]], seconds: float) -> Aside[list[dict[str, Any]]]:
    return Aside(lambda: listing.describe(find(), seconds), [])


def _confine(holding: Holding, wanted: Confinement, former: Confinement) -> bool:
    limited = bool(holding.cgroup and harm.limit(holding.cgroup, wanted.controls))
    if (wanted.affinity, wanted.oom_score) != (former.affinity, former.oom_score):
        for process in holdings.members(holding):
            harm.pin(process.pid, wanted.affinity, wanted.oom_score, former)
    if holding.cgroup:
        harm.hide_gpus(holding.cgroup, wanted.gpus)
    return limited


def release(holding: Holding, former: Confinement, thaw: bool) -> None:
    """Thaw an annex and lift its confinement. `off` calls this too, without the daemon."""
    if holding.cgroup:
        harm.freeze_cgroup(holding.cgroup, False)
    if thaw:
        harm.signal_each(replace(holdings.trace(holding), cgroup=None), [SIGCONT], lambda _: True)
    _confine(holding, Confinement(), former)
