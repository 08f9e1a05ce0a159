"""When a parallel job has lost its slots here, and what a stop waits for."""

from dataclasses import replace

import pytest

from condor_tether.handles import Holding, Pid
from condor_tether.ownership.ending import evictions
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import NoStartd, Outcome, Slot, Snapshot, Unknown
from condor_tether.ownership.model.records import AnnexState, Attempt, Run
from condor_tether.ownership.model.resources import Gpus, Limits
from unit.rig import ALICE, ENFORCE, JOB, Rig, from_job

PARALLEL = replace(JOB, slots=["slot1@a", "slot1_1@b"], parallel=True)
GPU = Gpus(("GPU-a",), ("GPU-a",))
PARENT = Slot("slot1@b", 1, "Idle", True, Limits(100, 2), gpus=GPU)
OWN = Slot("slot1_1@b", 1, "Idle", False, Limits(100, 2), claimed=True)
OTHERS = replace(OWN, job=replace(JOB, id="2.0"))


def after_the_scripts_exit(slots, policy=ENFORCE):
    """A rank is on node b, whose script has exited. `slots` is what the startd says from then on."""
    run = Run("r", Pid(10, 1), "slot1_1", ALICE.uid, [Pid(11, 1)], attempt="id", slot_name=OWN.name, slot_id=1)
    run.limits, run.gpus = OWN.limits, GPU
    rig = Rig(policy=policy, records=[Attempt("id", PARALLEL, "a"), run])
    annex = rig.log_in(from_job(PARALLEL)).annex
    rig.answers[actions.ListSlots] = lambda _: slots if isinstance(slots, Unknown) else Snapshot(slots, [])
    rig.feed(events.Answer(next(it for it in rig.out if getattr(it, "pid", None) == run.starter), True))
    rig.wait(20)
    return rig, annex


@pytest.mark.parametrize(
    ("slots", "lost"),
    [
        ([replace(PARENT, limits=Limits(), gpus=Gpus()), OWN], False),
        ([replace(PARENT, limits=Limits(), draining=True), OWN], False),
        ([replace(PARENT, limits=Limits()), replace(OWN, claimed=False)], False),
        ([PARENT], False),
        ([PARENT, OTHERS], False),
        (Unknown("timeout"), False),
        (NoStartd("gone"), False),
        ([replace(PARENT, draining=True)], True),
        ([replace(PARENT, limits=Limits(100, 1)), OTHERS], True),
        ([replace(PARENT, limits=Limits(99, 2)), OTHERS], True),
        ([replace(PARENT, gpus=Gpus()), OTHERS], True),
    ],
    ids=["claimed", "retiring", "going", "unused", "room", "silent", "no startd", "drained", "cpu", "mb", "gpu"],
)
def test_ranks_end_only_when_what_their_slot_had_is_drained_or_given_away(slots, lost):
    rig, annex = after_the_scripts_exit(slots)
    assert (bool(rig.seen(actions.Signal)), annex.state) == (lost, AnnexState.CLOSED if lost else AnnexState.OPEN)
    assert not rig.node.attempts["id"].ended


def test_a_job_that_has_lost_its_slots_comes_back_as_a_guest():
    rig, annex = after_the_scripts_exit([replace(PARENT, draining=True)])
    assert rig.log_in(from_job(PARALLEL)).annex is annex
    rig.wait(20)
    assert (annex.state, annex.bounds.shares, len(rig.seen(actions.Signal))) == (AnnexState.OPEN, [], 1)


def test_audit_mode_notes_the_loss_and_ends_nothing():
    audit = replace(ENFORCE, settings=replace(ENFORCE.settings, mode="audit"))
    rig, annex = after_the_scripts_exit([replace(PARENT, draining=True)], audit)
    assert "slot-lost" in [note.kind for note in rig.seen(actions.Note)]
    assert (rig.seen(actions.Signal), annex.state) == ([], AnnexState.OPEN)


@pytest.mark.parametrize(("fast", "startd_gone"), [(True, True), (True, False), (False, True)])
def test_only_a_fast_stop_of_the_startd_takes_the_slots(fast, startd_gone):
    rig, _ = after_the_scripts_exit([OWN])
    rig.call(lambda ticket: events.Stopping(ticket, fast, startd_gone))
    assert bool(rig.seen(actions.Signal)) == (fast and startd_gone)


def test_a_stop_waits_for_the_grace_period_of_an_ended_job():
    rig = Rig(answers={actions.AwaitQuiet: None})
    rig.log_in(from_job())
    rig.end_at_lead()
    rig.feed(events.Stopping(1, False, True))
    rig.wait(ENFORCE.settings.kill_grace - 1)
    assert actions.Reply(1) not in rig.actions
    rig.answer(actions.AwaitQuiet, Outcome(Holding()))
    assert actions.Reply(1) in rig.actions


def test_another_partitionable_slots_drain_is_no_loss():
    rig, _ = after_the_scripts_exit([replace(PARENT, name="slot2@b", id=2, draining=True), PARENT])
    assert rig.seen(actions.Signal) == []


def test_the_startd_is_asked_often_at_first_and_seldom_later():
    rig, _ = after_the_scripts_exit([OWN])
    at_first = len(rig.seen(actions.ListSlots))
    rig.wait(20)
    assert (at_first > 5, len(rig.seen(actions.ListSlots)) - at_first) == (True, 2)


def test_only_what_was_given_back_to_the_same_partitionable_slot_must_fit_into_it():
    elsewhere = Run("s", Pid(20, 1), "slot2_1", ALICE.uid, slot_name="slot2_1@b", slot_id=2, limits=OWN.limits)
    run = replace(elsewhere, slot_name=OWN.name, slot_id=1)
    assert evictions._why_lost(run, Attempt("id", PARALLEL, "a"), [run, elsewhere], [PARENT]) == ""
