"""A person's logins under TETHER_OTHER_LOGINS = adopt."""

from dataclasses import replace

import pytest

from condor_tether.handles import Holding, Pid
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.arrivals import Place
from condor_tether.ownership.model.facts import Finding, NewLogin, NoStartd, Outcome, SlotContents, Snapshot, Unknown
from condor_tether.ownership.model.resources import Limits
from unit.rig import ALICE, BOB, JOB, MAIN, STARTER, Rig, busy, from_job, in_slot, with_knobs

ADOPT, PERSONS = with_knobs(other_logins="adopt"), Finding("a person's")
IDLE, BOBS = replace(busy(), job=None), replace(JOB, id="2.0", owner="bob")


def with_her_job(policy=ADOPT, job=JOB, more=()):
    attempt, run = in_slot(job)
    run.limits = Limits(100, 1)
    return Rig("a", policy, [attempt, run, *more], answers={actions.LookInSlot: lambda _: SlotContents({})})


@pytest.mark.parametrize(
    ("policy", "job", "place"),
    [
        (ADOPT, JOB, Place.ANNEX),
        (with_knobs(other_logins="deny"), JOB, Place.UNTOUCHED),
        (with_knobs(other_logins="adopt", mode="audit"), JOB, Place.UNTOUCHED),
        (with_knobs(other_logins="adopt", enforce_if="x"), replace(JOB, verdicts={"x": False}), Place.UNTOUCHED),
        (with_knobs(other_logins="adopt", enforce_if="x"), replace(JOB, verdicts={"x": True}), Place.ANNEX),
    ],
)
def test_she_is_adopted_where_a_job_of_hers_is_enforced_and_gets_its_limits(policy, job, place):
    rig = with_her_job(policy, job)
    first, second = rig.log_in(PERSONS), rig.log_in(PERSONS)
    assert (first.place, first.annex) == (place, second.annex)
    limits = [act.wanted.controls.memory_max for act in rig.seen(actions.Regulate)]
    assert limits[-1:] == ([100 << 20] if place is Place.ANNEX else [])
    assert place is Place.UNTOUCHED or rig.node.policy.covers(rig.notes("login")[0].attempt.job)
    assert {reply.value.marker for reply in rig.seen(actions.Reply)} == {""}


@pytest.mark.parametrize("has_an_audited_job", [False, True])
def test_a_run_is_named_before_her_login_is_judged(has_an_audited_job):
    attempt, run = in_slot(replace(JOB, id="2.0", verdicts={"x": False}))
    records = [replace(run, id="new", starter=Pid(20, 1), attempt=""), *[attempt, run] * has_an_audited_job]
    policy = with_knobs(other_logins="adopt", enforce_if="x")
    rig = Rig("a", policy, records, answers={actions.ListSlots: lambda _: Unknown("not yet")})
    rig.wait(100)
    rig.set_slots(busy(replace(JOB, verdicts={"x": True})))
    login = rig.log_in(PERSONS)
    rig.wait(1)
    assert login.place is Place.ANNEX


@pytest.mark.parametrize(
    ("told", "ended"),
    [
        (Snapshot([IDLE], []), True),
        (Snapshot([busy(BOBS)], []), True),
        (NoStartd("gone"), True),
        (Snapshot([busy()], []), False),
        (Unknown("silence"), False),
    ],
)
def test_her_logins_end_once_her_last_starter_is_gone_and_the_startd_agrees(told, ended):
    attempt, run = in_slot(BOBS)
    bobs = [
        replace(attempt, id="bobs"),
        replace(run, id="b", starter=Pid(20, 1), mains=[], uid=BOB.uid, attempt="bobs"),
    ]
    rig = with_her_job(more=bobs)
    rig.answers[actions.ListSlots] = lambda _: told
    rig.log_in(PERSONS)
    rig.exit(MAIN)
    rig.wait(10)
    assert rig.seen(actions.Signal) == []
    rig.exit(STARTER)
    rig.wait(10)
    assert ["your last job on a has ended" in act.warning for act in rig.seen(actions.Signal)] == [True] * ended


@pytest.mark.parametrize("knobs", [{"other_logins": "allow"}, {"other_logins": "adopt", "enforce_if": "x"}])
def test_they_are_let_go_when_a_knob_no_longer_covers_them(knobs):
    rig = with_her_job(job=replace(JOB, verdicts={"x": False}))
    rig.log_in(PERSONS)
    rig.feed(events.Configured(with_knobs(**knobs)))
    rig.exit(STARTER)
    rig.wait(10)
    assert (rig.seen(actions.Signal), len(rig.seen(actions.ListProcesses))) == ([], 1)


def test_they_stay_adopted_under_a_new_expression_that_covers_her_job():
    rig = with_her_job(job=replace(JOB, verdicts={"x": True}))
    attempt = rig.log_in(PERSONS).attempt
    rig.feed(events.Configured(with_knobs(other_logins="adopt", enforce_if="x")))
    assert rig.node.policy.covers(attempt.job)


def test_a_connection_that_brings_a_jobs_session_leaves_her_annex_first():
    rig = with_her_job()
    carrier, origin = rig.log_in(PERSONS), from_job(replace(JOB, id="3.0"), "other").origin
    rig.answers.update({actions.AskMarker: lambda _: Finding("", origin, source="a"), actions.SetApart: None})
    seen = NewLogin(Pid(21, 1), ALICE.uid, carrier.seen.connection)
    rig.feed(events.SessionOpened(1, seen, carrier.seen, carrier.annex.id, "m@a", "m@a"))
    [act] = rig.seen(actions.SetApart)
    assert (act.spared, rig.replies(1)) == (Holding().following([carrier.seen.root]), [])
    rig.answer(actions.SetApart, Outcome(act.holding))
    assert rig.node.logins[seen.root].attempt.id == "other"
