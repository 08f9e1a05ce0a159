"""When a run begins and ends, and what holds its processes."""

from dataclasses import replace

import pytest

from condor_tether.handles import Cgroup, Holding, Pid
from condor_tether.ownership.lifetime import runs
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import SlotContents, Starter, Unknown
from condor_tether.ownership.model.records import Run
from condor_tether.ownership.model.resources import Grant
from unit.rig import ALICE, JOB, MAIN, SLOT, STARTER, Rig, busy, in_slot, with_knobs

SSHD, GRANT = Pid(12, 1), Grant(affinity=(1,))
RUNNING = Starter(STARTER, "slot1", "r", [MAIN], ALICE.uid, SLOT, GRANT)


def worker(job=JOB, **options):
    rig = Rig("a", **options)
    rig.set_slots(busy(job))
    return rig


def announce(rig, starter=RUNNING, wrapper=MAIN, hint=""):
    rig.call(lambda ticket: events.RunStarting(ticket, starter, wrapper, hint))
    return rig.node.latest[STARTER]


def find(rig, *starters):
    rig.answers[actions.FindStarters] = lambda _: [*starters]
    rig.sweep(new_starters=True)
    return rig.node.latest.get(STARTER)


@pytest.mark.parametrize(
    ("announced", "gone", "seen", "reason"),
    [
        (True, MAIN, True, "exited"),
        (True, MAIN, False, "unobserved"),
        (True, STARTER, True, "starter-died"),
        (True, STARTER, False, "unobserved"),
        (False, STARTER, True, "starter-exited"),
    ],
)
def test_an_attempt_ends_with_its_run_and_says_why(announced, gone, seen, reason):
    rig = worker()
    run = announce(rig) if announced else find(rig, RUNNING)
    rig.wait(2)
    assert [(note.fields["slot"], note.attempt.ended) for note in rig.notes("attempt-started")] == [("slot1@a", "")]
    rig.exit(gone, seen)
    assert rig.node.attempts[run.attempt].ended == reason


@pytest.mark.parametrize("announced", [True, False])
@pytest.mark.parametrize("order", [(MAIN, SSHD), (SSHD, MAIN)])
def test_a_run_lasts_until_both_its_job_and_the_sshd_of_condor_ssh_to_job_are_gone(announced, order):
    rig = worker()
    grant = (announce(rig) if announced else find(rig, RUNNING)).grant
    run = announce(rig, replace(RUNNING, children=[MAIN, SSHD], grant=Grant(affinity=(7,))), SSHD)
    assert (run.mains, run.grant.affinity) == ([MAIN, SSHD], grant.affinity)
    for pid, ended in zip(order, ("", "exited")):
        rig.exit(pid)
        assert run.ended == ended


def test_a_hook_of_a_run_that_is_announced_is_no_main_process_and_changes_nothing():
    rig, hook = worker(), Pid(13, 1)
    announce(rig)
    run = announce(rig, replace(RUNNING, children=[MAIN, hook, SSHD], cgroup=Cgroup("/jobs/other", 9)), SSHD)
    assert (run.mains, run.holding, run.contained) == ([MAIN, SSHD], Holding(SLOT), False)


def test_a_run_that_was_found_keeps_its_user_while_its_starter_has_no_child():
    rig = worker()
    find(rig, replace(RUNNING, cgroup=None))
    run = find(rig, replace(RUNNING, children=[], uid=0, cgroup=None))
    assert (run.uid, run.holding.family) == (ALICE.uid, (MAIN,))
    assert find(rig, RUNNING).holding.cgroup == SLOT


@pytest.mark.parametrize("fails", [False, True])
def test_a_job_that_htcondor_gives_no_cgroup_gets_one_of_ours_or_is_followed(fails):
    rig = worker(answers={actions.MakeCgroup: lambda _: Unknown("full")} if fails else {})
    run, ours = announce(rig, replace(RUNNING, cgroup=None)), Cgroup("/jobs/tether_run_r", 2)
    assert run.holding == (Holding().following([MAIN]) if fails else Holding(ours))
    assert [act.roots for act in rig.seen(actions.Admit)] == ([] if fails else [[MAIN]])


def test_a_container_counts_from_nothing_and_the_next_one_adds_to_it():
    rig, first, second = worker(), Cgroup("/docker/1", 3), Cgroup("/docker/2", 4)
    run = find(rig, replace(RUNNING, cgroup=None))
    for cgroup, past_cpu in ((first, 0), (second, 5)):
        rig.feed(events.Measured(run.id, {"cpu_seconds": 5}))
        assert find(rig, replace(RUNNING, cgroup=cgroup, contained=True)).holding == Holding(cgroup, past_cpu=past_cpu)
    assert find(rig, replace(RUNNING, cgroup=None)).holding.cgroup == second


@pytest.mark.parametrize(
    ("traits", "more"),
    [
        ({"mains": [MAIN]}, False),
        ({"holding": Holding(SLOT)}, False),
        ({}, True),
        ({"uid": 0, "mains": [MAIN]}, True),
        ({"holding": Holding(SLOT), "contained": True}, True),
    ],
)
def test_a_starter_is_looked_at_again_only_while_that_can_show_more(traits, more):
    assert bool(runs.may_have_more(Run(**{"id": "r", "starter": STARTER, "slot": "", "uid": 1, **traits}))) is more


@pytest.mark.parametrize(("hint", "again"), [("", True), ("parallel", False)])
def test_after_an_unnamed_run_a_starters_child_is_the_job_again_unless_it_is_parallel(hint, again):
    rig = worker()
    rig.answers[actions.ListSlots] = lambda _: Unknown("silent")
    announce(rig, hint=hint)
    rig.exit(MAIN)
    assert (find(rig, replace(RUNNING, token="next", children=[SSHD])).id == "next") is again


def test_a_search_for_starters_that_fails_is_repeated_at_the_next_sweep_and_no_other():
    rig = worker(answers={actions.FindStarters: lambda _: Unknown("no descriptors")})
    rig.sweep(new_starters=True)
    rig.answers[actions.FindStarters] = lambda _: [RUNNING]
    for _ in range(3):
        rig.sweep()
    assert (len(rig.seen(actions.FindStarters)), [*rig.node.runs]) == (2, ["r"])


def test_the_startd_is_asked_about_a_named_run_again_only_when_the_expression_changes():
    rig = worker(replace(JOB, verdicts={"new": True}), records=in_slot())
    rig.wait(60)
    assert rig.seen(actions.ListSlots) == []
    rig.feed(events.Configured(with_knobs(enforce_if="new")))
    assert (len(rig.seen(actions.ListSlots)), rig.seen(actions.Judge)) == (1, [])
    assert rig.node.policy.covers(rig.node.attempts["id"].job)


def test_an_ended_runs_cgroup_is_known_for_a_while():
    rig = worker(records=in_slot(), answers={actions.LookInSlot: lambda _: SlotContents({})})
    rig.exit(STARTER)
    rig.wait(runs.CGROUP_LINGER / 2)
    assert rig.node.runs["r"].holding == Holding(SLOT)
    rig.wait(60)
    assert rig.node.runs["r"].holding == Holding()


def test_a_run_that_waits_for_its_name_is_not_asked_about_sooner_because_the_knobs_have_changed():
    rig = worker()
    announce(rig)
    rig.feed(events.Configured(with_knobs(kill_grace=1)))
    assert rig.seen(actions.ListSlots) == []


@pytest.mark.parametrize("checkpoints", [True, False])
def test_a_starters_second_run_is_a_checkpoint_only_if_the_job_makes_them(checkpoints):
    rig = worker()
    rig.set_slots(replace(busy(replace(JOB, checkpoints=checkpoints)), earlier_usage="n1 5"))
    announce(rig, hint="restart")
    rig.exit(MAIN)
    rig.wait(2)
    run = announce(rig, replace(RUNNING, token="next", children=[SSHD]), SSHD)
    rig.wait(2)
    assert [note.fields.get("checkpoint") for note in rig.notes("attempt-started")] == [
        None,
        1 if checkpoints else None,
    ]
    assert run.earlier_usage == "n1 5"


def test_a_sweep_soon_follows_a_run_that_got_no_name():
    rig = Rig("a", records=[replace(in_slot()[1], attempt="")])
    before = len(rig.seen(actions.Sweep))
    rig.exit(STARTER)
    rig.wait(3)
    assert len(rig.seen(actions.Sweep)) == before + 1


def test_one_look_at_a_starter_makes_one_run_though_that_ends_before_the_look_is_used_again():
    rig, starter = Rig("a"), Starter(STARTER, "slot1", "token", [MAIN], ALICE.uid)
    run = runs.discover(rig.node, starter)
    rig.feed(events.Tick())
    rig.exit(STARTER)
    assert (runs.discover(rig.node, starter), rig.node.runs, rig.node.latest) == (run, {"token": run}, {})
