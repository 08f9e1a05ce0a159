"""An annex's states, its limits and its ending."""

from dataclasses import replace

import pytest

from condor_tether.handles import Holding, IpcObject, Pid
from condor_tether.ownership.attribution.logins import Place
from condor_tether.ownership.ending import annexes
from condor_tether.ownership.model import actions, events, scheduler
from condor_tether.ownership.model.facts import Outcome, Unknown
from condor_tether.ownership.model.records import AnnexState
from condor_tether.ownership.model.resources import Limits
from unit.rig import AUDIT, ENFORCE, Rig, from_job


@pytest.mark.parametrize("state", AnnexState)
def test_every_state_is_in_the_table_and_leads_to_closed(state):
    reached = set(annexes.TRANSITIONS[state].values())
    for _ in AnnexState:
        reached |= {following for each in reached for following in annexes.TRANSITIONS[each].values()}
    assert AnnexState.CLOSED in reached


@pytest.mark.parametrize("cleared_after", [0, 60], ids=["within its grace period", "long after it"])
def test_a_login_that_arrives_during_the_ipc_clean_up_is_ended(cleared_after):
    held = {actions.Signal: lambda act: Outcome(act.holding, ipc=[IpcObject("shm", "1")]), actions.ClearIpc: None}
    rig = Rig(answers=held)
    annex = rig.log_in(from_job()).annex
    rig.end_at_lead()
    assert (annex.state, len(rig.seen(actions.ClearIpc))) == (AnnexState.CLEARING, 1)
    rig.actions.clear()
    assert rig.log_in(from_job()).place is Place.ANNEX
    rig.wait(cleared_after)
    rig.answer(actions.ClearIpc, Outcome(Holding()))
    rig.answers[actions.ClearIpc] = lambda _: Outcome(Holding())
    rig.wait(10)
    admit, kill, remove = rig.seen((actions.Admit, actions.Kill, actions.RemoveCgroup))
    assert (type(admit), type(kill), kill.grace_over) == (actions.Admit, actions.Kill, True)
    assert admit.holding.cgroup is not None
    assert admit.holding.cgroup == kill.holding.cgroup == remove.holding.cgroup
    assert annex.state is AnnexState.CLOSED


def test_a_limit_that_cannot_be_written_is_not_recorded_but_tried_again_and_alarmed():
    rig, limits = Rig(answers={actions.Regulate: lambda _: Unknown("read-only")}), Limits(64, 1)
    login = rig.log_in(from_job(limits=limits))
    rig.wait(scheduler.ALARM_AFTER - 1)
    assert (login.place, login.annex.bounds.limited) == (Place.ANNEX, False)
    assert [act.wanted.controls.memory_max for act in rig.seen(actions.Regulate)][:3] == [64 << 20] * 3
    assert [alarm for alarm in rig.seen(actions.Alarm) if alarm.text] == []
    rig.wait(10)
    assert (rig.seen(actions.Alarm)[-1], login.annex.bounds.limited) == (
        actions.Alarm("act-failed", "Regulate", "read-only"),
        False,
    )
    rig.answers[actions.Regulate] = lambda act: Outcome(act.holding)
    rig.wait(10)
    assert (rig.seen(actions.Alarm)[-1], login.annex.bounds.limited) == (actions.Alarm("act-failed", "Regulate"), True)


def test_a_switch_to_enforcing_during_a_look_at_what_was_left_still_ends_it():
    stubborn = {actions.RemoveCgroup: None, actions.AwaitQuiet: None}
    rig = Rig(policy=replace(ENFORCE, off=True), answers=stubborn)
    annex = rig.log_in(from_job()).annex
    rig.end_at_lead()
    assert annex.state is AnnexState.LEFT
    rig.feed(events.Configured(ENFORCE))
    rig.answer(actions.AwaitQuiet, Outcome(annex.holding))
    rig.answer(actions.RemoveCgroup, Outcome(annex.holding, done=False))
    rig.wait(1)
    assert rig.seen(actions.Kill)


def test_sigkill_comes_after_the_grace_period_though_the_signal_keeps_failing():
    rig = Rig(answers={actions.Signal: lambda _: Unknown("no descriptors"), actions.AwaitQuiet: None})
    annex = rig.log_in(from_job()).annex
    holding = annex.holding
    rig.end_at_lead()
    rig.wait(ENFORCE.settings.kill_grace - 0.1)
    assert [act.holding for act in rig.seen(actions.Signal)][:3] == [holding] * 3
    assert not rig.seen(actions.Kill)
    rig.wait(0.2)
    assert [(act.holding, act.grace_over) for act in rig.seen(actions.Kill)] == [(holding, True)]


def test_a_failed_signal_to_latecomers_is_tried_again_until_it_is_sent():
    rig = Rig(answers={actions.AwaitQuiet: None})
    rig.log_in(from_job())
    rig.end_at_lead()
    rig.actions.clear()
    rig.answers[actions.Signal], latecomer = None, Pid(50, 1)
    rig.find_login(latecomer)
    for result in (Unknown("no descriptors"), Outcome(Holding())):
        rig.answer(actions.Signal, result)
        rig.wait(1)
    assert [act.holding.family for act in rig.seen(actions.Signal)] == [(latecomer,)] * 2


@pytest.mark.parametrize("has_ranks", [False, True])
def test_a_login_that_a_rank_opens_after_the_end_is_not_signalled_though_the_lead_is_heard_later(has_ranks):
    rig = Rig(answers={actions.AwaitQuiet: None})
    if has_ranks:
        rig.log_in(from_job())
    rig.actions.clear()
    login = rig.log_in(from_job(source="c", ended="exited"))
    rig.wait(1)
    rig.end_at_lead()
    assert [type(act) for act in rig.seen((actions.Signal, actions.Admit))] == [actions.Signal, actions.Admit]
    assert (login.place, login.annex.state) == (Place.ANNEX, AnnexState.GRACE)


@pytest.mark.parametrize(("policy", "seconds"), [(ENFORCE, annexes.PATIENCE + 0.1), (AUDIT, 0)])
def test_such_a_login_goes_on_if_the_lead_stays_silent(policy, seconds):
    rig = Rig(policy=policy)
    login = rig.log_in(from_job(source="c", ended="exited"))
    rig.wait(seconds)
    assert (login.place, rig.seen(actions.Signal)) == (Place.ANNEX, [])
