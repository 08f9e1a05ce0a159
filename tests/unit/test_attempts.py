"""Whose word ends an attempt, and whose keeps it alive."""

from dataclasses import replace

import pytest

from condor_tether.handles import Cgroup, Pid
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import AttemptState, QueueEntry, Silence, Starter
from condor_tether.ownership.model.records import Report
from condor_tether.ownership.model.resources import Grant
from unit.rig import ALICE, JOB, Rig, from_job, in_slot

RUNNING = QueueEntry(2, JOB.started)


def watch(rig):
    return rig.call(lambda ticket: events.Watched(ticket, "id", "b", Report()))


@pytest.mark.parametrize(("queue", "ended"), [(QueueEntry(2, JOB.started + 1), "restarted"), (RUNNING, "")])
def test_a_peers_later_attempt_ends_nothing_until_the_schedd_agrees(queue, ended):
    rig = Rig()
    first = rig.log_in(from_job())
    assert rig.seen(actions.AskSchedd) == []
    rig.log_in(from_job(replace(JOB, started=JOB.started + 1), attempt="later"))
    rig.wait(1)
    assert (first.attempt.ended, rig.seen(actions.Signal)) == ("", [])
    assert rig.seen(actions.AskSchedd) == [actions.AskSchedd(JOB)]
    rig.answer(actions.AskSchedd, queue)
    rig.wait(20)
    assert (first.attempt.ended, rig.node.attempts["later"].ended) == (ended, "")
    assert [act.holding.cgroup.path for act in rig.seen(actions.Signal)] == (["/jobs/tether_id_2001"] if ended else [])


def test_a_login_does_not_bring_back_an_attempt_from_before_its_leads_reboot():
    rig = Rig("a")
    login = rig.log_in(from_job(source="b", lead_incarnation="an earlier boot"))
    rig.wait(10)
    assert login.attempt.ended == "lead-rebooted"
    assert {act.proof.ended for act in rig.seen((actions.Signal, actions.Kill))} == {"lead-rebooted"}
    assert {state.ended for state in (watch(rig), *(told.state for told in rig.seen(actions.Tell)))} == {
        "lead-rebooted"
    }


@pytest.mark.parametrize(
    ("job", "incarnation"),
    [(JOB, "boot"), (JOB, ""), (replace(JOB, parallel=True, wait_for_all=True), "an earlier boot")],
    ids=["lost state", "no incarnation", "outlives node 0"],
)
def test_a_lead_does_not_vouch_for_an_attempt_that_it_only_heard_of_from_a_login(job, incarnation):
    rig = Rig("a")
    login = rig.log_in(from_job(job, source="b", lead_incarnation=incarnation))
    assert watch(rig) == AttemptState("id", known=False)
    rig.answer(actions.AskSchedd, RUNNING)
    assert (watch(rig).known, rig.seen(actions.Tell), login.attempt.ended) == (False, [], "")


def test_a_lead_vouches_for_an_attempt_that_it_runs():
    state = watch(Rig("a", records=in_slot()))
    assert (state.known, state.ended) == (True, "")


def test_a_node_that_is_cut_off_for_a_lease_ends_the_attempt():
    rig = Rig(answers={actions.AskSchedd: lambda _: Silence(True)})
    attempt = rig.log_in(from_job()).attempt
    rig.wait(JOB.lease)
    assert attempt.ended == ""
    rig.wait(JOB.lease / 4)
    assert attempt.ended == "lease-expired"


def test_silence_from_a_schedd_that_has_never_answered_ends_nothing():
    rig = Rig(answers={actions.AskSchedd: lambda _: Silence(False)})
    attempt = rig.log_in(from_job()).attempt
    rig.wait(3 * JOB.lease)
    assert (attempt.ended, bool(rig.seen(actions.AskSchedd))) == ("", True)


def test_time_in_which_the_daemon_stood_still_does_not_count_as_being_cut_off():
    rig = Rig()
    attempt = rig.log_in(from_job()).attempt
    rig.wait(60)
    rig.now += 2 * JOB.lease
    rig.answer(actions.AskSchedd, Silence(True))
    assert attempt.ended == ""


def test_a_hook_that_starts_right_after_the_wrapper_is_no_main_process():
    rig, wrapper, hook = Rig(), Pid(11, 1), Pid(12, 1)
    starter = Starter(
        Pid(10, 1), "slot1", "r", [wrapper, hook], ALICE.uid, Cgroup("/jobs/slot1", 1), Grant(affinity=(1,))
    )
    assert rig.call(lambda ticket: events.RunStarting(ticket, starter, wrapper, chirp="port")) == "r@b"
    run = rig.node.runs["r"]
    assert (run.mains, run.chirp, run.grant) == ([wrapper], "port", starter.grant)
