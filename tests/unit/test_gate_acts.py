"""What each act of the enforcer does to made-up processes, and what it declines."""

from contextlib import nullcontext
from dataclasses import replace
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from types import SimpleNamespace

import pytest

from condor_tether.daemon import enforcer
from condor_tether.handles import Cgroup, Holding, Pid
from condor_tether.ownership.model import actions
from condor_tether.ownership.model.policy import Proof
from condor_tether.ownership.model.resources import Confinement, Controls
from unit.rig import ALICE, BOB, ENFORCE, JOB, with_knobs

CGROUP = Cgroup("/jobs/tether_id_2001", 2)
ANNEX, PROOF, LINE = Holding(CGROUP), Proof(ALICE, JOB, "exited", attempt="id"), actions.Note("line", None, {})
HERS, BOBS, SSHD = 20, 21, 22
UIDS = {HERS: ALICE.uid, BOBS: BOB.uid, SSHD: 0}
FAMILY = Holding().following([Pid(HERS, 1), Pid(BOBS, 1)])
STRAYS = {"proof": PROOF, "are_strays": True}


class Kernel:
    """Stands in for every module through which the enforcer calls the kernel. What it does not know does nothing."""

    LISTED = 200

    def __init__(self):
        self.inside, self.living, self.stuck = [HERS, SSHD], {*UIDS}, set()
        self.policy, self.calls, self.notes, self.waiting = ENFORCE, [], [], True

    def __getattr__(self, name):
        return lambda *arguments: self.calls.append((name, *arguments))

    def called(self, name):
        return [call[1:] for call in self.calls if call[0] == name]

    def numbers(self, holding):
        held = [*(self.inside if holding.cgroup else ()), *(pid.number for pid in holding.family)]
        return [number for number in held if number in self.living]

    def members(self, holding):
        return [SimpleNamespace(pid=Pid(number, 1)) for number in self.numbers(holding)]

    def users(self, holding, most=None):
        return [number for number in self.numbers(holding) if number != SSHD]

    def signal_each(self, holding, signals, allows):
        chosen = [number for number in self.numbers(holding) if allows(number)]
        self.calls += [("signal", number, signals[0]) for number in chosen]
        self.living -= {*chosen} - self.stuck if signals[0] == SIGKILL else set()
        return len(chosen)

    def take(self, holding, newcomers, may_move):
        self.calls += [("moved", pid.number) for pid in newcomers.family if may_move(pid.number)]
        return holding

    def move(self, cgroup, pid):
        self.calls.append(("moved", pid.number))
        return True

    def wait_until(self, holding, condition, seconds):
        return holding, condition(holding)

    def populated(self, holding):
        return bool(self.numbers(holding))

    def trace(self, holding):
        return holding

    def describe(self, processes, seconds):
        return []

    def held_by(self, *_):
        return [], []

    def exists(self, cgroup):
        return True

    def is_its_own_number(self, number):
        return number == SSHD

    is_privileged_number, real_uid = is_its_own_number, staticmethod(UIDS.get)


@pytest.fixture
def kernel(monkeypatch):
    kernel = Kernel()
    for name in ("cgroups", "harm", "holdings", "leftovers", "listing", "processes", "sshd"):
        monkeypatch.setattr(enforcer, name, kernel)
    gate = enforcer.Enforcer(
        lambda: kernel.policy, kernel.notes.append, lambda ticket: kernel.waiting, lambda name: "/jobs", ""
    )
    kernel.carry_out = gate.carry_out
    return kernel


def ending(holding=ANNEX, proof=PROOF):
    return [actions.Signal(holding, SIGTERM, [], proof, LINE), actions.Kill(holding, True, proof, LINE)]


@pytest.mark.parametrize(
    "act",
    [
        *ending(proof=replace(PROOF, ended="")),
        *ending(Holding(), replace(PROOF, ended="")),
        *ending(proof=replace(PROOF, attempt="other")),
        *ending(proof=replace(PROOF, attempt="")),
        *ending(proof=replace(PROOF, account=BOB)),
        *ending(Holding(Cgroup("/jobs/tether_id_2001/../slot_2001", 2)), replace(PROOF, attempt="", by_root=True)),
    ],
)
def test_nothing_is_ended_on_a_proof_that_is_not_for_it(kernel, act):
    with pytest.raises(enforcer.Declined):
        kernel.carry_out(act)
    assert kernel.called("signal") == kernel.called("kill_cgroup") == []


@pytest.mark.parametrize(("by_root", "reached"), [(False, [HERS]), (True, [HERS, BOBS])])
def test_outside_a_cgroup_a_signal_reaches_only_the_proofs_user_unless_root_has_named_them(kernel, by_root, reached):
    kernel.carry_out(ending(FAMILY, replace(PROOF, by_root=by_root))[0])
    assert kernel.called("signal") == [(number, SIGTERM) for number in reached]


@pytest.mark.parametrize("warning", ["", "it ends"])
@pytest.mark.parametrize("inside", [[HERS, SSHD], [SSHD]])
def test_a_signal_spares_sshd_and_is_noted_only_if_it_has_reached_somebody(kernel, inside, warning):
    kernel.inside = inside
    kernel.carry_out(replace(ending()[0], warning=warning))
    assert [note.fields["count"] for note in kernel.notes] == [1] * (HERS in inside)
    assert [call[-1] for call in kernel.called("warn")] == [warning] * bool(warning)


@pytest.mark.parametrize(
    ("inside", "grace_over", "done", "noted"),
    [([HERS, SSHD], False, False, []), ([SSHD], False, True, []), ([HERS, SSHD], True, True, [1])],
)
def test_before_the_grace_period_is_over_only_sshd_is_killed(kernel, inside, grace_over, done, noted):
    kernel.inside = inside
    assert kernel.carry_out(actions.Kill(ANNEX, grace_over, PROOF, LINE)).done is done
    assert (kernel.populated(ANNEX), [note.fields["count"] for note in kernel.notes]) == (not done, noted)


def test_a_process_that_turns_up_while_sshd_exits_has_its_grace_period(kernel):
    def wait_until(holding, condition, seconds):
        kernel.inside = [HERS, SSHD]
        return holding, False

    kernel.inside, kernel.wait_until = [SSHD], wait_until
    assert (kernel.carry_out(actions.Kill(ANNEX, False, PROOF, LINE)).done, kernel.called("signal")) == (False, [])


def test_what_cannot_be_killed_is_counted_and_named(kernel):
    kernel.stuck = {HERS}
    outcome = kernel.carry_out(ending()[1])
    assert (outcome.done, outcome.count, kernel.notes[-1].kind) == (False, 1, "unkillable")
    assert kernel.called("kill_cgroup") == [(CGROUP,)]


def test_what_was_stopped_for_its_kill_goes_on_if_the_switch_comes_between(kernel):
    def trace(holding):
        kernel.policy = replace(ENFORCE, off=(HERS, SIGSTOP) in kernel.called("signal"))
        return holding

    kernel.inside, kernel.stuck, kernel.trace = [HERS], {HERS}, trace
    with pytest.raises(enforcer.Declined):
        kernel.carry_out(ending()[1])
    assert kernel.called("signal")[-2:] == [(HERS, SIGSTOP), (HERS, SIGCONT)]


LIMITED = Confinement(Controls(memory_max=1))


@pytest.mark.parametrize(
    ("wanted", "frozen", "thaw", "signals"),
    [
        (Confinement(), True, True, [(HERS, SIGSTOP)]),
        (LIMITED, False, True, [(HERS, SIGCONT)]),
        (LIMITED, False, False, []),
        (Confinement(), False, True, [(HERS, SIGCONT), (BOBS, SIGCONT)]),
        (Confinement(), False, False, []),
    ],
)
def test_members_outside_the_cgroup_are_stopped_and_continued_with_it(kernel, wanted, frozen, thaw, signals):
    outcome = kernel.carry_out(
        actions.Regulate(replace(FAMILY, cgroup=CGROUP), wanted, Confinement(), frozen, thaw, None, PROOF)
    )
    assert (kernel.called("freeze_cgroup"), kernel.called("signal")) == ([(CGROUP, frozen)], signals)
    assert (outcome.done, kernel.called("pin")) == (False, [])


def test_processes_are_pinned_when_their_cpus_change(kernel):
    kernel.carry_out(actions.Regulate(ANNEX, Confinement(affinity=(1,)), Confinement(), False, False, None, PROOF))
    assert [(call[0].number, call[1]) for call in kernel.called("pin")] == [(HERS, (1,)), (SSHD, (1,))]


@pytest.mark.parametrize(
    ("options", "in_slots", "moved"),
    [(STRAYS, False, [HERS]), ({"proof": PROOF}, False, [HERS, BOBS]), ({}, True, []), ({"ticket": 1}, False, [HERS])],
)
def test_only_a_strays_own_user_is_moved_and_nothing_out_of_a_slot(kernel, options, in_slots, moved):
    kernel.any_in_slots = lambda *_: in_slots
    kernel.carry_out(actions.Admit(ANNEX, [*FAMILY.family], **options))
    assert kernel.called("moved") == [(number,) for number in moved]


@pytest.mark.parametrize(
    ("root", "by_signal", "denies", "refused"),
    [(None, False, False, True), (HERS, True, False, True), (HERS, False, False, False), (HERS, False, True, True)],
)
def test_a_login_is_refused_only_while_a_knob_says_so(kernel, root, by_signal, denies, refused):
    kernel.policy = with_knobs(guests="deny" if denies else "allow")
    assert kernel.carry_out(actions.Refuse(root and Pid(root, 1), 1, PROOF, LINE, by_signal)).done is refused
    assert kernel.called("signal") == [(HERS, SIGKILL)] * by_signal


def test_a_job_that_its_lead_audits_is_audited_whatever_the_expression_gives_here():
    policy, audited = with_knobs(enforce_if="x"), replace(PROOF, job=replace(JOB, enforced=False))
    assert policy.objection(audited) == "the job is audited"
    assert policy.objection(replace(PROOF, job=replace(JOB, verdicts={"x": False}))) == "the job is audited"
    assert policy.objection(PROOF).why == "TETHER_ENFORCE_IF has not been evaluated"


@pytest.mark.parametrize(
    ("waiting", "alive", "moved"), [(True, True, True), (False, True, False), (True, False, False)]
)
def test_a_login_goes_into_a_slot_only_while_it_waits_and_the_job_lives(kernel, waiting, alive, moved):
    kernel.waiting, kernel.alive = waiting, lambda pid: alive
    act = actions.MoveToSlot(Cgroup("/jobs/slot1", 1), [Pid(11, 1)], Pid(SSHD, 1), 1, PROOF)
    assert (kernel.carry_out(act).done, kernel.called("moved")) == (moved, [(SSHD,)] * moved)


@pytest.mark.parametrize(("scope", "inside", "kept"), [(True, [], True), (True, [HERS], False), (False, [], False)])
def test_only_the_first_login_of_an_annex_leaves_a_placeholder_in_its_logind_session(kernel, scope, inside, kept):
    sessions = []
    kernel.inside, kernel.session_kept = inside, lambda scope, _: nullcontext(sessions.append(scope))
    kernel.carry_out(
        actions.Admit(ANNEX, [Pid(SSHD, 1)], ticket=1, scope=Cgroup("/user.slice/s", 5) if scope else None)
    )
    assert len(sessions) == kept
