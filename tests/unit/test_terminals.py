"""When a job's tmux or screen server is spared."""

from dataclasses import replace

import pytest

from condor_tether.handles import Holding, Pid
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import AttemptState, Finding, Joinable, NewLogin, Outcome, Unknown
from condor_tether.ownership.model.records import APART, Attempt, Run, Suspect
from unit.rig import ALICE, BOB, JOB, MAIN, STARTER, Rig, from_job

SERVER, OTHER_JOB = Pid(30, 1), replace(JOB, id="2.0")


def person(account):
    def visit(rig):
        root = rig.log_in(Finding("a person's"), account).seen.root
        return lambda: rig.exit(root)

    return visit


def untraced(rig):
    rig.answers[actions.LookUpAccount] = lambda _: Unknown("silence")
    rig.feed(events.LoginOpened(1, NewLogin(Pid(40, 1), "alice", "10.0.0.9 1 10.0.0.2 22")))


def still_waiting(rig):
    """It has started nothing yet."""
    rig.answers[actions.AskSource] = None
    rig.feed(events.LoginOpened(1, NewLogin(Pid(40, 1), "alice", "10.0.0.9 1 10.0.0.2 22")))


def guest(account, attempt="other", job=OTHER_JOB):
    def log_in(rig):
        rig.log_in(from_job(job, attempt, account.uid), account)
        return lambda: rig.feed(events.LeadSaid("a", "boot", AttemptState(attempt, True, "exited")))

    return log_in


def is_spared(rig, since, elsewhere=False):
    rig.answers[actions.FindJoinable] = lambda _: Joinable({SERVER: since}, elsewhere)
    rig.actions.clear()
    rig.end_at_lead()
    assert rig.seen(actions.Signal)
    return any(SERVER in act.spared.family for act in rig.seen(actions.SetApart))


def with_a_rank(*records):
    rig = Rig(records=records)
    rig.wait(100)
    rig.log_in(from_job())
    return rig


@pytest.mark.parametrize(
    ("other", "left", "spared"),
    [
        (person(ALICE), "never", True),
        (person(ALICE), "after it began", True),
        (person(ALICE), "before it began", False),
        (person(BOB), "never", False),
        (untraced, "never", True),
        (still_waiting, "never", False),
        (guest(ALICE), "never", True),
        (guest(ALICE), "after it began", True),
        (guest(ALICE), "before it began", False),
        (guest(BOB), "never", False),
        (guest(ALICE, "id", JOB), "never", False),
    ],
)
def test_it_is_spared_if_its_user_has_had_anything_else_here_since_it_began(other, left, spared):
    rig = with_a_rank()
    leave = other(rig)
    rig.wait(1)
    if left == "before it began":
        leave()
    rig.wait(1)
    since = rig.now
    rig.wait(1)
    if left == "after it began":
        leave()
    assert is_spared(rig, since) is spared


def test_her_visit_counts_also_if_the_jobs_login_is_traced_long_after_it():
    rig = Rig()
    rig.wait(100)
    rig.log_in(Unknown("silence"))
    since = rig.now
    rig.answers[actions.AskSource] = None
    rig.wait(40)
    [asked] = [it for it in rig.out if isinstance(it, actions.AskSource)]
    rig.out.remove(asked)
    person(ALICE)(rig)()
    rig.wait(100)
    rig.feed(events.Answer(asked, from_job()))
    assert is_spared(rig, since)


@pytest.mark.parametrize(
    ("attempt", "exits", "spared"),
    [("other", False, True), ("other", True, False), ("", False, True), ("id", False, False)],
)
def test_so_it_is_while_she_has_another_job_in_a_slot(attempt, exits, spared):
    run = Run("r", STARTER, "slot1", ALICE.uid, [MAIN], attempt=attempt)
    rig = with_a_rank(Attempt("id", JOB, "a"), Attempt("other", OTHER_JOB, "a"), run)
    if exits:
        rig.exit(MAIN)
    rig.wait(1)
    assert is_spared(rig, rig.now) is spared


@pytest.mark.parametrize("elsewhere", [True, False])
def test_so_it_is_if_she_has_a_process_outside_every_job(elsewhere):
    rig = with_a_rank()
    assert is_spared(rig, rig.now, elsewhere) is elsewhere


@pytest.mark.parametrize("has_cgroup", [True, False])
def test_without_a_cgroup_what_has_left_an_annex_is_taken_out_again(has_cgroup):
    answers = {actions.Admit: lambda act: Outcome(act.holding if has_cgroup else Holding().following(act.roots))}
    rig = Rig(records=[Suspect(f"{APART}id_2001", ALICE, "", [], "", Holding().following([SERVER]))], answers=answers)
    rig.log_in(from_job())
    rig.end_at_lead()
    assert bool(rig.seen(actions.SetApart)) is not has_cgroup


def test_what_is_set_apart_gets_no_signal_though_a_sweep_has_found_it_meanwhile():
    rig, server = with_a_rank(), Holding().following([SERVER])
    [annex] = rig.node.annexes.values()
    rig.answers.update({actions.FindJoinable: lambda _: Joinable({SERVER: 1050}, True), actions.SetApart: None})
    rig.end_at_lead()
    before = annex.holding
    rig.sweep(traced={annex.id: (before, before.following([SERVER]))})
    rig.answer(actions.SetApart, Outcome(before, apart=server))
    assert [act.holding.family for act in rig.seen(actions.Signal)] == [()]


def test_each_suspension_first_lets_go_of_a_server_that_she_may_have_joined():
    def suspend(suspended):
        rig.actions.clear()
        rig.wait(1)
        rig.feed(events.LeadSaid("a", "boot", AttemptState("id", True, suspended=suspended)))
        return [getattr(act, "frozen", "set apart") for act in rig.seen((actions.SetApart, actions.Regulate))]

    rig = with_a_rank()
    rig.answers[actions.FindJoinable] = lambda _: Joinable({SERVER: 1050})
    assert (suspend(True), suspend(False)) == ([True], [False])
    person(ALICE)(rig)
    assert suspend(True) == ["set apart", True]


def test_no_signal_is_sent_while_a_login_moves_in_that_may_bring_a_server():
    rig = with_a_rank()
    [annex] = rig.node.annexes.values()
    rig.answers[actions.Admit] = None
    rig.find_login(Pid(50, 1))
    rig.end_at_lead()
    rig.answers[actions.FindJoinable] = lambda _: Joinable({SERVER: 1050}, True)
    rig.answer(actions.Admit, Outcome(annex.holding))
    assert [type(it) for it in rig.seen((actions.SetApart, actions.Signal))] == [actions.SetApart, actions.Signal]


def test_nor_does_one_move_in_while_a_signal_is_on_its_way():
    rig = with_a_rank()
    [annex] = rig.node.annexes.values()
    rig.answers.update({actions.Signal: None, actions.AwaitQuiet: None})
    rig.end_at_lead()
    rig.actions.clear()
    rig.find_login(Pid(50, 1))
    assert not rig.seen(actions.Admit)
    rig.answer(actions.Signal, Outcome(annex.holding))
    steps = [actions.Admit, actions.FindJoinable, actions.Signal]
    assert [type(it) for it in rig.seen(tuple(steps))] == steps


def test_a_server_that_comes_into_a_frozen_annex_is_let_go():
    rig = with_a_rank()
    rig.feed(events.LeadSaid("a", "boot", AttemptState("id", True, suspended=True)))
    rig.answers[actions.FindJoinable] = lambda _: Joinable({SERVER: 1050}, True)
    rig.find_login(Pid(50, 1))
    assert [(act.spared.family, act.thaw) for act in rig.seen(actions.SetApart)] == [((SERVER,), True)]
