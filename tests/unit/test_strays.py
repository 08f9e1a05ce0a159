"""Which of a job's processes outside its slot are claimed."""

from dataclasses import replace

import pytest

from condor_tether.handles import Account, Cgroup, Holding, Pid
from condor_tether.knobs import Settings
from condor_tether.ownership.attribution import strays
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import Finding, Outcome, Sighting, SlotContents, Starter, Unknown
from condor_tether.ownership.model.policy import Policy
from condor_tether.ownership.model.records import APART, Run, Suspect
from unit.rig import ALICE, AUDIT, BOB, ENFORCE, JOB, MAIN, SLOT, STARTER, Rig, busy, from_job, in_slot

SETTINGS = Settings(mode="enforce", exempt_users=("backup",), exempt_groups=("staff",))


@pytest.mark.parametrize(
    "exempt",
    [Account("root", 0), Account("mail", 8), Account("backup", 3000), Account("carol", 3001, ("staff",))],
    ids=lambda account: account.name,
)
def test_a_stray_is_exempt_by_its_own_uid_and_not_the_jobs(exempt):
    def look_up(asked):
        account = exempt if asked.user == exempt.uid else ALICE
        return Account(account.name, account.uid, account.groups, asked.groups)

    rig = Rig("a", Policy(SETTINGS), in_slot(), answers={actions.LookUpAccount: look_up})
    found = [Sighting(Pid(20, 1), exempt.uid, parent_in="r"), Sighting(Pid(21, 1), ALICE.uid, parent_in="r")]
    rig.sweep(outsiders=found)
    assert [(act.roots, act.are_strays) for act in rig.seen(actions.Admit)] == [([Pid(21, 1)], True)]
    assert (list(rig.node.annexes), rig.node.claims, rig.node.suspects) == (["id_2001"], {}, {})


STRAY, SCOPE = Sighting(Pid(20, 1), ALICE.uid, parent=5), "/user.slice/user@2001.service/run-1.scope"
MARKED = replace(STRAY, marker="r@a")
ORPHAN, OF_ATD = replace(MARKED, parent=1), replace(MARKED, others_above=("atd",))


def with_a_run(cgroup=SLOT, policy=ENFORCE, hint="restart"):
    """It is announced, so it is known that no person has been here since it began."""
    rig = Rig("a", policy, answers={actions.MakeCgroup: lambda act: Outcome(Holding())} if not cgroup else {})
    rig.set_slots(busy())
    rig.call(lambda it: events.RunStarting(it, Starter(STARTER, "slot1", "r", [MAIN], ALICE.uid, cgroup), MAIN, hint))
    rig.actions.clear()
    return rig


def fate(rig, seen):
    rig.sweep(outsiders=[seen])
    return "claimed" if rig.seen(actions.ListProcesses) else "suspect" if rig.notes("suspect") else "left"


@pytest.mark.parametrize(
    ("seen", "cgroup", "expected"),
    [
        (replace(STRAY, formerly_in="r"), SLOT, "claimed"),
        (replace(STRAY, parent_in="r", condor_above=STARTER), SLOT, "claimed"),
        (replace(STRAY, parent_in="r", condor_above=Pid(9, 1)), SLOT, "left"),
        (replace(STRAY, parent_in="r", in_jobs_cgroup=True), SLOT, "left"),
        (replace(STRAY, parent_in="r", in_container=True), SLOT, "left"),
        (replace(STRAY, namespace_of="r"), SLOT, "claimed"),
        (replace(STRAY, namespace_of="r", session=3), SLOT, "suspect"),
        (replace(STRAY, namespace_of="r", uid=BOB.uid), SLOT, "left"),
        (replace(STRAY, namespace_of="r", terminal=True), SLOT, "left"),
        (replace(STRAY, namespace_of="r", login=Pid(9, 1)), SLOT, "left"),
        (MARKED, SLOT, "suspect"),
        (replace(MARKED, uid=BOB.uid), SLOT, "left"),
        (replace(MARKED, cgroup=SCOPE), SLOT, "claimed"),
        (replace(MARKED, cgroup=SCOPE, session=3), SLOT, "suspect"),
        (replace(MARKED, cgroup="/user.slice/session-1.scope"), SLOT, "suspect"),
        (replace(MARKED, cgroup="/user.slice/user@2001.service/her.service"), SLOT, "suspect"),
        (OF_ATD, SLOT, "claimed"),
        (ORPHAN, SLOT, "suspect"),
        (ORPHAN, None, "claimed"),
        (MARKED, None, "suspect"),
    ],
)
def test_what_is_proof(seen, cgroup, expected):
    assert fate(with_a_run(cgroup), seen) == expected


@pytest.mark.parametrize("seen", [OF_ATD, ORPHAN], ids=["at", "orphan"])
@pytest.mark.parametrize(("account", "stays"), [(ALICE, True), (ALICE, False), (BOB, True), (BOB, False)])
def test_a_marker_is_no_proof_once_its_user_has_been_here_as_a_person(seen, account, stays):
    rig = with_a_run(None)
    login = rig.log_in(Finding("a person's"), account)
    if not stays:
        rig.exit(login.seen.root)
    assert fate(rig, seen) == ("suspect" if account is ALICE else "claimed")
    assert [(note.fields["user"], "copied" in note.fields["evidence"]) for note in rig.notes("suspect")] == [
        ("alice", True)
    ] * (account is ALICE)


def test_nor_is_it_for_a_run_that_began_while_we_were_off():
    rig = with_a_run(policy=replace(ENFORCE, off=True))
    assert fate(rig, OF_ATD) == "suspect"


@pytest.mark.parametrize(("visit", "expected"), [("none", "claimed"), ("before", "claimed"), ("after", "suspect")])
def test_an_annexs_marker_goes_by_when_it_was_made_on_the_first_node(visit, expected):
    rig = Rig()
    for _ in range(visit != "none"):
        rig.wait(100)
        rig.exit(rig.log_in(Finding("a person's")).seen.root)
    rig.wait(50)
    root = rig.log_in(from_job(markers=["r@a"], marker_age=60 if visit == "after" else 10)).seen.root
    rig.exit(root)
    assert fate(rig, OF_ATD) == expected


def test_a_suspect_is_claimed_once_there_is_proof_unless_it_was_set_apart():
    rig, proved = with_a_run(), replace(MARKED, parent_in="r")
    assert [fate(rig, seen) for seen in (MARKED, MARKED, proved)] == ["suspect", "suspect", "claimed"]
    assert [note.fields["user"] for note in rig.notes("suspect")] == ["alice"]
    apart = Suspect(f"{APART}id_2001", ALICE, "", [], "", Holding().following([MARKED.pid]))
    assert fate(Rig("a", records=[*in_slot(), apart]), proved) == "left"


def test_in_audit_mode_a_stray_is_followed_and_not_moved():
    rig = with_a_run(policy=AUDIT)
    assert (fate(rig, replace(STRAY, parent_in="r")), rig.seen(actions.Admit)) == ("claimed", [])


OURS = Cgroup("/jobs/tether_run_r", 1)
LEFT_BEHIND = SlotContents({Pid(20, 1): ALICE.uid, Pid(21, 1): 0})


def abandoned(cgroup=SLOT, contents=LEFT_BEHIND, more=(), **answers):
    attempt, run = in_slot()
    run.holding = Holding(cgroup)
    answers = {getattr(actions, name): answer for name, answer in answers.items()}
    rig = Rig("a", records=[attempt, run, *more], answers={actions.LookInSlot: lambda _: contents, **answers})
    rig.exit(STARTER)
    return rig, run


@pytest.mark.parametrize("cgroup", [SLOT, OURS], ids=["HTCondor's", "ours"])
def test_what_outlasts_the_startds_turn_in_a_slot_is_claimed_and_never_moved_out_of_htcondors(cgroup):
    rig, run = abandoned(cgroup)
    rig.wait(strays.STARTDS_TURN - 0.2)
    assert (rig.seen(actions.ListProcesses), rig.node.attempts["id"].settled) == ([], False)
    rig.wait(0.5)
    [named] = rig.seen(actions.ListProcesses)
    assert (named.holding.family, named.line.fields["evidence"]) == (
        (Pid(20, 1),),
        "it stayed in the slot after its starter",
    )
    assert (bool(rig.seen(actions.Admit)), run.emptied) == (cgroup.ours, False)


@pytest.mark.parametrize("cgroup", [SLOT, OURS], ids=["HTCondor's", "ours"])
@pytest.mark.parametrize("sign", ["run", "starter"])
def test_what_may_be_the_slots_next_job_is_left_alone(cgroup, sign):
    following = Run("next", Pid(30, 1), "slot1", ALICE.uid, holding=Holding(cgroup), since=5)
    rig, _ = abandoned(cgroup, replace(LEFT_BEHIND, other_starter=sign == "starter"), [following] * (sign == "run"))
    rig.wait(1.5)
    assert bool(rig.seen(actions.ListProcesses)) is cgroup.ours


@pytest.mark.parametrize(("cgroup", "removed"), [(SLOT, True), (OURS, True), (OURS, False)])
def test_an_empty_slot_is_looked_at_once_and_only_a_cgroup_of_ours_is_removed(cgroup, removed):
    rig, run = abandoned(cgroup, SlotContents({}), RemoveCgroup=lambda act: Outcome(act.holding, removed))
    assert (run.looked, run.emptied, len(rig.seen(actions.RemoveCgroup))) == (True, removed, cgroup.ours)
    rig.wait(5)
    assert (len(rig.seen(actions.LookInSlot)) == 1) is removed


@pytest.mark.parametrize(
    ("reason", "run_ended", "claimed"), [("restarted", "", True), ("restarted", "exited", False), ("", "", False)]
)
def test_a_slot_that_still_runs_a_job_which_has_been_started_again_is_claimed(reason, run_ended, claimed):
    attempt, run = in_slot(replace(JOB, parallel=True, slots=["slot1@c", "slot1@a"]))
    records = [replace(attempt, lead="c", ended=reason), replace(run, ended=run_ended, leads=False)]
    rig = Rig("a", records=records, answers={actions.LookInSlot: lambda _: LEFT_BEHIND})
    evidence = [asked.line.fields["evidence"] for asked in rig.seen(actions.ListProcesses)]
    assert evidence == ["the job has been started again"] * claimed


def test_a_stray_of_a_run_that_has_no_name_yet_is_claimed_once_it_has():
    rig = with_a_run(hint="")
    rig.answers[actions.ListSlots] = lambda _: Unknown("not yet")
    assert fate(rig, replace(STRAY, parent_in="r")) == "left"
    rig.set_slots(busy())
    rig.wait(3)
    assert rig.seen(actions.Admit)
