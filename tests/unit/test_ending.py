"""The ending sequence, step by step: at a job's end, after root's order, and in audit mode."""

from dataclasses import replace

import pytest

from condor_tether.handles import Cgroup, Holding, IpcObject, Pid
from condor_tether.ownership.ending import annexes, suspects
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import Outcome, Unknown
from condor_tether.ownership.model.records import BY_ROOT, Annex, AnnexState, Attempt, Suspect
from unit.rig import ALICE, AUDIT, BOB, ENFORCE, JOB, Rig, from_job, with_knobs

GRACE = ENFORCE.settings.kill_grace
HELD = Holding(Cgroup("/jobs/tether_id_2001", 2))


def busy_until_the_end(asked):
    return Outcome(asked.holding, done=False, count=1, states="1 in disk wait")


def with_a_rank(policy=ENFORCE, **answers):
    rig = Rig(policy=policy, answers={getattr(actions, name): answer for name, answer in answers.items()})
    return rig, rig.log_in(from_job()).annex


def alarms(rig, code):
    return [bool(alarm.text) for alarm in rig.seen(actions.Alarm) if alarm.code == code]


def test_what_cannot_be_killed_is_alarmed_after_the_grace_period_and_killed_until_it_is_gone():
    rig, annex = with_a_rank(AwaitQuiet=None, Kill=busy_until_the_end)
    rig.end_at_lead()
    rig.wait(GRACE - 0.1)
    assert (rig.seen(actions.Kill), alarms(rig, "unkillable"), rig.seen(actions.Signal)[0].warning) == ([], [], "")
    rig.wait(1)
    assert (annex.state, set(alarms(rig, "unkillable"))) == (AnnexState.UNKILLABLE, {True})
    first, *others = rig.seen(actions.Kill)
    assert (first.line.fields, {it.line for it in others}) == ({"late": False}, {None})
    assert len(alarms(rig, "unkillable")) == 1 + len(others)
    rig.answers[actions.Kill] = lambda act: Outcome(act.holding)
    rig.wait(1)
    assert (annex.state, alarms(rig, "unkillable").count(False)) == (AnnexState.CLOSED, 1)


def test_a_process_that_turns_up_beside_sshd_gets_the_rest_of_the_grace_period():
    rig, annex = with_a_rank(AwaitQuiet=None, Kill=busy_until_the_end)
    rig.end_at_lead()
    rig.answer(actions.AwaitQuiet, Outcome(annex.holding))
    assert (annex.state, [act.grace_over for act in rig.seen(actions.Kill)]) == (AnnexState.GRACE, [False])


@pytest.mark.parametrize("grace_over", [False, True])
def test_one_kill_is_out_at_a_time_and_no_login_is_let_in_meanwhile(grace_over):
    rig, annex = with_a_rank(Kill=None, **({"AwaitQuiet": None} if grace_over else {}))
    rig.end_at_lead()
    rig.wait(GRACE + 1)
    login = rig.log_in(from_job())
    assert (len(rig.seen(actions.Kill)), login.place) == (1, None)
    rig.answer(actions.Kill, Outcome(annex.holding))
    assert login.place


def test_servers_are_searched_for_before_the_signal_and_again_before_sigkill():
    rig, _ = with_a_rank(AwaitQuiet=None)
    rig.end_at_lead()
    rig.wait(GRACE + 1)
    steps = [type(it) for it in rig.seen((actions.FindJoinable, actions.Signal, actions.Kill))]
    assert steps == [actions.FindJoinable, actions.Signal, actions.FindJoinable, actions.Kill]


@pytest.mark.parametrize("after", [0, GRACE + 1])
def test_a_login_after_the_end_shares_the_one_grace_period(after):
    rig, annex = with_a_rank()
    rig.end_at_lead()
    deadline = annex.deadline
    rig.wait(after)
    rig.actions.clear()
    rig.log_in(from_job())
    rig.wait(GRACE + 1)
    assert (annex.deadline, rig.seen(actions.Signal)) == (deadline, [])
    assert {act.line.fields["late"] for act in rig.seen(actions.Kill)} == {bool(after)}


def test_a_login_that_began_before_the_end_is_signalled_though_its_annex_has_closed():
    rig, annex = with_a_rank()
    rig.end_at_lead()
    rig.wait(GRACE + 1)
    rig.actions.clear()
    rig.find_login(Pid(50, 1))
    admit, signal = rig.seen((actions.Admit, actions.Signal))
    assert (admit.roots, signal.holding, annex.overdue) == ([Pid(50, 1)], HELD, False)


def test_a_closed_login_is_forgotten_and_the_others_are_kept():
    rig, annex = with_a_rank()
    rig.log_in(from_job())
    first, second = rig.node.logins
    rig.exit(first)
    assert [login.root for login in annex.logins] == [second]


def test_only_the_ipc_objects_from_before_the_first_login_are_spared():
    def make(act):
        return Outcome(HELD, ipc=[IpcObject("shm", str(len(rig.seen(actions.MakeCgroup))))])

    for records, older in (
        ([], [IpcObject("shm", "1")]),
        ([Attempt("id", JOB, "a"), Annex("id", ALICE.uid, HELD)], []),
    ):
        rig = Rig(records=records, answers={actions.MakeCgroup: make})
        assert rig.log_in(from_job()).annex.older_ipc == older


def test_a_login_waits_for_its_limits_but_not_for_long():
    rig = Rig(answers={actions.Regulate: None})
    login = rig.log_in(from_job())
    rig.wait(annexes.PATIENCE - 1)
    assert not login.place
    rig.wait(2)
    assert login.place


def test_a_restart_in_the_grace_period_keeps_its_deadline_and_gives_an_open_annex_none():
    ending = Annex("id", ALICE.uid, HELD, state=AnnexState.GRACE, deadline=1234)
    fresh = Annex("id", BOB.uid, Holding(Cgroup("/jobs/tether_id_2002", 3)))
    Rig(records=[Attempt("id", JOB, "a"), ending, fresh])
    assert (ending.deadline, fresh.deadline) == (1234, 0)


def test_an_annex_whose_record_is_lost_is_a_suspect_until_its_attempt_shows_itself():
    rig = Rig(records=[Annex("id", ALICE.uid, HELD)], answers={actions.RemoveCgroup: busy_until_the_end})
    assert ([*rig.node.suspects], alarms(rig, "annex-unknown")) == (["id_2001"], [True])
    rig.log_in(from_job())
    assert (rig.node.suspects, alarms(rig, "annex-unknown")) == ({}, [True, False])


def test_audit_mode_names_what_is_left_once_and_each_newcomer_and_counts_what_they_burn():
    def counted(act):
        return Outcome(act.holding, done=False, cpu_seconds=used)

    used = 10
    rig, annex = with_a_rank(AUDIT, ListProcesses=counted, RemoveCgroup=counted)
    rig.end_at_lead()
    for used in (10.2, 12, 12.1):  # noqa: B007 - the answers read it
        rig.sweep()
    assert ([note.fields["cpu_seconds"] for note in rig.notes("leak")], len(rig.seen(actions.ListProcesses))) == (
        [2],
        1,
    )
    rig.log_in(from_job())
    assert (len(rig.seen(actions.ListProcesses)), annex.cpu_at_end, rig.seen(actions.Signal)) == (2, 10, [])


def end_job(rig):
    rig.feed(events.EndJob(1, ["id"]))
    rig.wait(GRACE + 1)
    return rig.replies(1)


@pytest.mark.parametrize("policy", [ENFORCE, AUDIT], ids=["enforce", "audit"])
def test_root_ends_a_live_jobs_annex_and_what_comes_later_has_a_grace_period_of_its_own(policy):
    rig, annex = with_a_rank(policy, AwaitQuiet=None)
    assert (end_job(rig), annex.state, annex.deadline) == ([""], AnnexState.CLOSED, 0)
    rig.log_in(from_job())
    rig.wait(GRACE + 1)
    assert (annex.state, len(rig.seen(actions.Signal)), len(rig.seen(actions.Kill))) == (AnnexState.OPEN, 1, 1)


def test_root_is_told_why_a_jobs_annex_was_not_ended():
    assert end_job(with_a_rank(AwaitQuiet=None, Kill=busy_until_the_end)[0]) == ["some processes cannot be killed"]
    rig, _ = with_a_rank()
    rig.feed(events.Configured(with_knobs(exempt_users=("2001",))))
    assert (end_job(rig), rig.seen(actions.Signal)) == (["uid 2001 is in TETHER_EXEMPT_USERS"], [])


def test_an_eviction_that_is_switched_off_leaves_no_deadline_behind():
    rig, annex = with_a_rank(AwaitQuiet=None)
    rig.feed(events.EndJob(1, ["id"]))
    rig.feed(events.Configured(replace(ENFORCE, off=True)))
    assert (annex.state, annex.deadline, annex.evicted) == (AnnexState.OPEN, 0, "")


SUSPECT = Suspect("s", ALICE, "", [], "why", Holding().following([Pid(20, 1)]))
STEPS = (actions.Signal, actions.AwaitQuiet, actions.Kill)


def end_suspect(answers=None, name="s", unowned=None, policy=AUDIT):
    rig = Rig(policy=policy, records=[replace(SUSPECT)], answers=answers)
    return rig, rig.call(lambda ticket: events.EndSuspect(ticket, name, {}, unowned))


def test_root_ends_a_suspect_in_any_mode_and_it_is_forgotten():
    rig, why = end_suspect({actions.Kill: lambda _: Outcome(Holding())})
    signal, wait, kill = rig.seen(STEPS)
    assert (why, signal.number, wait.seconds, kill.grace_over, kill.proof.by_root) == ("", 15, GRACE, True, True)
    assert rig.node.suspects == {}


@pytest.mark.parametrize(
    ("options", "why", "steps"),
    [
        ({"name": "other"}, "it is no longer a suspect", 0),
        ({"answers": {actions.Kill: busy_until_the_end}}, "some processes cannot be killed (1 in disk wait)", 3),
        ({"answers": {actions.Signal: lambda _: Unknown("declined")}}, "declined", 1),
        ({"unowned": SUSPECT, "answers": {actions.FindHeld: lambda _: True}}, "a job or HTCondor holds some of it", 0),
        ({"name": "", "unowned": SUSPECT, "answers": {actions.FindHeld: lambda _: False}}, "", 3),
        (
            {"policy": with_knobs(exempt_users=("bob",)), "answers": {actions.LookUpAccount: lambda _: Unknown("")}},
            "its user cannot be looked up",
            0,
        ),
    ],
)
def test_root_is_told_why_a_suspect_was_not_ended(options, why, steps):
    rig, told = end_suspect(**options)
    assert (told, len(rig.seen(STEPS)), [*rig.node.suspects]) == (why, steps, ["s"])


def test_one_users_suspects_take_no_room_from_anothers():
    rig = Rig(records=[replace(SUSPECT, id=str(number)) for number in range(suspects.MOST_OF_ONE_USER)])
    assert [suspects.has_room(rig.node, account, "new") for account in (ALICE, BOB)] == [False, True]
    assert len({suspects.id_of(Pid(1, 1), *jobs) for jobs in ((), ("a",), ("a", "b"), ("b", "a"))}) == 3


def test_a_kill_that_takes_long_is_not_sent_again_beside_itself():
    rig, _ = with_a_rank(AwaitQuiet=None, Kill=None)
    rig.end_at_lead()
    rig.wait(GRACE + 1)
    rig.feed(events.Configured(ENFORCE))
    assert (len(rig.seen(actions.Kill)), rig.seen(actions.RemoveCgroup)) == (1, [])


def test_a_login_that_comes_while_its_annex_is_being_removed_gets_a_new_one_and_is_ended():
    rig, annex = with_a_rank(RemoveCgroup=None)
    rig.end_at_lead()
    login = rig.log_in(from_job())
    assert not login.place
    rig.answer(actions.RemoveCgroup, Outcome(annex.holding))
    assert (bool(login.place), len(rig.seen(actions.MakeCgroup)), annex.state) == (True, 2, AnnexState.GRACE)
    assert len(rig.seen(actions.Signal)) == 1


def test_a_login_after_the_end_of_a_job_that_was_audited_until_now_is_signalled():
    rig, _ = with_a_rank(AUDIT)
    rig.end_at_lead()
    rig.feed(events.Configured(ENFORCE))
    rig.log_in(from_job())
    assert rig.seen(actions.Signal)


def test_roots_order_outranks_an_eviction_and_an_annex_that_has_closed_needs_none():
    rig, annex = with_a_rank(AwaitQuiet=None)
    assert [annexes.evict(rig.node, annex, why) for why in ("drained", "reused", BY_ROOT)] == [True, False, True]
    rig.wait(GRACE + 1)
    rig.feed(events.Tick())
    rig.wait(GRACE + 1)
    assert (annex.state, annexes.evict(rig.node, annex, BY_ROOT)) == (AnnexState.CLOSED, False)


@pytest.mark.parametrize("count", [1, annexes.CROWD + 1])
def test_the_search_for_strays_waits_only_for_a_crowd_to_exit(count):
    rig, _ = with_a_rank(AwaitQuiet=None, Signal=lambda act: Outcome(act.holding, count=count))
    rig.actions.clear()
    rig.end_at_lead()
    rig.wait(1)
    assert bool(rig.seen(actions.Sweep)) is (count == 1)


def test_a_lost_annex_that_is_removed_just_as_its_attempt_shows_itself_is_made_again():
    rig = Rig(records=[Annex("id", ALICE.uid, HELD)], answers={actions.RemoveCgroup: None})
    login = rig.log_in(from_job())
    rig.answer(actions.RemoveCgroup, Outcome(HELD))
    assert (bool(login.place), len(rig.seen(actions.MakeCgroup))) == (True, 1)
