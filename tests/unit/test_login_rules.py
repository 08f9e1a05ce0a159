"""The table of whose a login is, and of where it goes."""

from dataclasses import replace

import pytest

from condor_tether.handles import Account, Cgroup, Holding, Pid
from condor_tether.knobs import Settings
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.arrivals import Place
from condor_tether.ownership.model.facts import Finding, NewLogin, NoStartd, Outcome, Slot, Snapshot, Survey, Unknown
from condor_tether.ownership.model.policy import Policy
from condor_tether.ownership.model.records import Attempt
from condor_tether.ownership.model.resources import Grant, Limits
from unit.rig import JOB, MAIN, Rig, busy, from_job, in_slot

ALICE, GIT = Account("alice", 2001, ("staff",), ("staff",)), Account("git", 3000)
PORTAL = Account("galaxy", 899)
LENIENT, STRICT = Settings(mode="enforce"), Settings(mode="enforce", guests="deny", other_logins="deny")
NO_JOBS, SILENCE = Finding("elsewhere"), Unknown("silence")
UNDECIDED = None
ACTS = {Place.DENIED: [actions.Refuse], Place.SLOT: [actions.MoveToSlot], Place.ANNEX: [actions.Admit]}


def place_of(rig, finding, account=ALICE):
    """Also checks that the acts agree with the place, and that PAM is let go."""
    place = rig.log_in(finding, account).place
    rig.wait(1)
    assert [type(act) for act in rig.seen((actions.Refuse, actions.MoveToSlot, actions.Admit))] == ACTS.get(place, [])
    assert len(rig.seen(actions.Reply)) == 1
    return place


@pytest.mark.parametrize(
    ("account", "finding", "settings", "node", "place"),
    [
        (ALICE, from_job(), LENIENT, "b", Place.ANNEX),
        (ALICE, from_job(run="r"), LENIENT, "a", Place.SLOT),
        (ALICE, from_job(replace(JOB, parallel=True), run="r"), LENIENT, "a", Place.ANNEX),
        (ALICE, from_job(uid=5000), LENIENT, "b", Place.ANNEX),
        (GIT, from_job(), STRICT, "b", Place.UNTOUCHED),
        (ALICE, replace(from_job(), doubt="a master", shared=True), LENIENT, "b", Place.UNTOUCHED),
        (ALICE, replace(from_job(), doubt="a master", shared=True), STRICT, "b", Place.DENIED),
        (ALICE, replace(from_job(), shared=True), LENIENT, "b", Place.UNTOUCHED),
        (ALICE, replace(from_job(), doubt="a forward"), replace(STRICT, other_logins="allow"), "b", Place.UNTOUCHED),
        (ALICE, replace(NO_JOBS, doubt="a forward"), replace(STRICT, guests="allow"), "b", Place.UNTOUCHED),
        (ALICE, replace(NO_JOBS, doubt="a forward"), STRICT, "b", Place.DENIED),
        (ALICE, from_job(), STRICT, "b", Place.DENIED),
        (ALICE, from_job(replace(JOB, enforced=False)), STRICT, "b", Place.ANNEX),
        (ALICE, NO_JOBS, LENIENT, "b", Place.UNTOUCHED),
        (ALICE, NO_JOBS, STRICT, "b", Place.DENIED),
        (ALICE, Finding("a PostCmd", of_starter=True), STRICT, "b", Place.UNTOUCHED),
        (ALICE, SILENCE, STRICT, "b", UNDECIDED),
        (ALICE, Finding("it closed untraced", certain=False), STRICT, "b", Place.UNTOUCHED),
        (Account("root", 0), from_job(uid=0), STRICT, "b", Place.UNTOUCHED),
        (Account("backup", 999), NO_JOBS, STRICT, "b", Place.UNTOUCHED),
        (Account("backup", 999), from_job(), STRICT, "b", Place.UNTOUCHED),
        (Account("sshd", 74), from_job(uid=74), LENIENT, "b", Place.UNTOUCHED),
        (PORTAL, from_job(uid=PORTAL.uid), LENIENT, "b", Place.ANNEX),
        (PORTAL, from_job(uid=PORTAL.uid), replace(LENIENT, exempt_users=("galaxy",)), "b", Place.UNTOUCHED),
        (PORTAL, replace(NO_JOBS, doubt="a forward"), STRICT, "b", Place.UNTOUCHED),
        (ALICE, replace(from_job(), of_starter=True), STRICT, "b", Place.ANNEX),
        (ALICE, NO_JOBS, replace(STRICT, exempt_users=("alice",)), "b", Place.UNTOUCHED),
        (ALICE, from_job(), replace(STRICT, exempt_groups=("staff",)), "b", Place.UNTOUCHED),
    ],
)
def test_place(account, finding, settings, node, place):
    rig = Rig(node, Policy(settings), in_slot(finding.origin.job) if node == "a" else [])
    assert place_of(rig, finding, account) is place


@pytest.mark.parametrize(
    "policy",
    [Policy(replace(STRICT, mode="audit")), Policy(STRICT, off=True), Policy(STRICT, broken=True)],
    ids=["audit", "off", "broken config"],
)
def test_nobody_is_denied_without_leave(policy):
    assert place_of(Rig("b", policy), NO_JOBS) is Place.UNTOUCHED
    assert place_of(Rig("b", policy), from_job()) is Place.ANNEX


def test_the_leads_address_that_a_login_brings_is_kept_for_an_attempt_that_is_known():
    rig = Rig("b", Policy(LENIENT), [Attempt("id", JOB, "a")])
    assert rig.log_in(from_job(lead_address="10.0.0.1")).attempt.lead_address == "10.0.0.1"


def test_nobody_is_denied_with_a_job_on_the_node():
    assert place_of(Rig("a", Policy(STRICT), in_slot()), NO_JOBS) is Place.UNTOUCHED


@pytest.mark.parametrize(
    "told", [Snapshot([Slot("slot1@a", 1, "Busy", False, Limits(), JOB)], []), SILENCE], ids=["has a job", "is silent"]
)
def test_nobody_is_denied_unless_the_startd_knows_of_no_job(told):
    rig = Rig("a", Policy(STRICT), answers={actions.ListSlots: lambda _: told})
    assert place_of(rig, NO_JOBS) is Place.UNTOUCHED


@pytest.mark.parametrize("min_uid", [1, 1000])
@pytest.mark.parametrize("announced", [True, False])
def test_a_login_that_was_found_before_it_had_authenticated_is_judged_anew(announced, min_uid):
    accounts = {74: Account("sshd", 74), ALICE.uid: ALICE, ALICE.name: ALICE}
    answers = {actions.AskSource: lambda _: from_job(), actions.LookUpAccount: lambda asked: accounts[asked.user]}
    rig = Rig(policy=Policy(replace(LENIENT, min_uid=min_uid)), answers=answers)
    early = NewLogin(Pid(20, 1), 74, "10.0.0.1 20 10.0.0.2 22")

    def sweep(seen):
        rig.answers[actions.Sweep] = lambda _: Survey(logins=[seen])
        rig.wait(LENIENT.sweep_interval + 1)
        return rig.node.logins[seen.root].place

    assert sweep(early) is Place.UNTOUCHED
    if announced:
        rig.feed(events.LoginOpened(1, replace(early, user=ALICE.name)))
    else:
        sweep(replace(early, user=ALICE.uid))
    assert sweep(early) is Place.ANNEX
    assert len(rig.seen(actions.Admit)) == 1


def test_a_run_of_hers_that_has_no_name_yet_lets_her_in_and_anothers_does_not():
    for uid, place in ((ALICE.uid, Place.UNTOUCHED), (GIT.uid, Place.DENIED)):
        assert place_of(Rig("a", Policy(STRICT), [replace(in_slot()[1], attempt="", uid=uid)]), NO_JOBS) is place


@pytest.mark.parametrize(("is_submit_host", "place"), [(True, Place.DENIED), (False, UNDECIDED), (SILENCE, UNDECIDED)])
def test_a_silent_source_is_no_worker_only_if_it_is_known_as_a_submit_host(is_submit_host, place):
    rig = Rig("b", Policy(STRICT), answers={actions.IsSubmitHost: lambda _: is_submit_host})
    assert place_of(rig, SILENCE) is place


@pytest.mark.parametrize(
    ("told", "place"),
    [
        (Snapshot([replace(busy(), draining=True)], []), Place.DENIED),
        (NoStartd("gone"), Place.DENIED),
        (Snapshot([busy()], []), Place.ANNEX),
        (SILENCE, Place.ANNEX),
    ],
)
def test_a_drained_node_takes_no_guest(told, place):
    rig = Rig("b", Policy(replace(LENIENT, guests="undrained")), answers={actions.ListSlots: lambda _: told})
    assert place_of(rig, from_job()) is place


@pytest.mark.parametrize(("mode", "place"), [("enforce", Place.SLOT), ("audit", Place.ANNEX)])
def test_only_an_enforced_login_goes_back_into_its_slot_and_only_while_the_job_lives(mode, place):
    rig = Rig("a", Policy(Settings(mode=mode)), in_slot())
    assert place_of(rig, from_job(run="r")) is place
    assert [act.mains for act in rig.seen(actions.MoveToSlot)] == [[MAIN]] * (place is Place.SLOT)


@pytest.mark.parametrize(("mode", "marker"), [("enforce", "id_2001@b"), ("audit", "")])
def test_only_an_enforced_login_gets_a_marker(mode, marker):
    rig = Rig("b", Policy(Settings(mode=mode)))
    rig.log_in(from_job())
    assert [reply.value.marker for reply in rig.seen(actions.Reply)] == [marker]


@pytest.mark.parametrize("predates_us", [True, False])
def test_a_login_that_pam_has_missed_is_late_and_alarmed_unless_it_is_older_than_we_are(predates_us):
    rig = Rig(answers={actions.AskSource: lambda _: from_job(), actions.LookUpAccount: lambda _: ALICE})
    rig.sweep(logins=[NewLogin(Pid(20, 1), ALICE.uid, "10.0.0.1 20 10.0.0.2 22", predates_us=predates_us)])
    assert [(note.fields["user"], note.fields["late"]) for note in rig.notes("login")] == [("alice", True)]
    assert [alarm.code for alarm in rig.seen(actions.Alarm) if alarm.text] == ["pam-missed"] * (not predates_us)


@pytest.mark.parametrize(("finding", "stays"), [(NO_JOBS, False), (from_job(), False), (None, True)])
def test_a_login_from_a_silent_host_of_her_job_is_its_suspect_until_it_is_traced(finding, stays):
    job = replace(JOB, slots=["slot1@a", "slot1@c"], parallel=True)
    rig = Rig("a", records=in_slot(job), answers={actions.WhichHost: lambda _: "c"})
    login = rig.log_in(SILENCE)
    assert [note.fields["evidence"] for note in rig.notes("login-left", "suspect")] == [
        "silence",
        "its source is a host of job 1.0, and silence",
    ]
    if finding:
        rig.answers[actions.AskSource] = lambda _: replace(finding, origin=finding.origin and from_job(job).origin)
    else:
        rig.exit(login.seen.root)
    rig.wait(1)
    assert (bool(rig.node.suspects), len(rig.seen(actions.WhichHost))) == (stays, 1)
    assert len(rig.notes("login-left")) == 1 + (finding is NO_JOBS)


def test_a_login_that_cannot_go_back_into_its_slot_goes_into_an_annex():
    rig = Rig("a", records=in_slot(), answers={actions.MoveToSlot: lambda _: Outcome(Holding(), done=False)})
    assert rig.log_in(from_job(run="r")).place is Place.ANNEX


def test_a_user_is_looked_up_again_for_as_long_as_her_login_lasts():
    rig = Rig(answers={actions.LookUpAccount: lambda _: SILENCE, actions.AskSource: lambda _: from_job()})
    for number in (20, 21):
        rig.feed(events.LoginOpened(number, NewLogin(Pid(number, 1), "alice", f"10.0.0.1 {number} 10.0.0.2 22")))
    rig.exit(Pid(21, 1))
    rig.wait(5)
    rig.answers[actions.LookUpAccount] = lambda _: ALICE
    rig.wait(10)
    assert [(root.number, login.place) for root, login in rig.node.logins.items()] == [(20, Place.ANNEX)]


def test_the_journal_says_why_a_connection_is_nobodys():
    rig = Rig()
    rig.log_in(replace(from_job(), doubt="a master", shared=True))
    assert [note.fields["evidence"] for note in rig.notes("login-left")] == ["a master"]


def test_a_login_under_logind_stays_out_of_its_slot_to_keep_its_users_limits():
    answers = {actions.AskSource: lambda _: from_job(run="r"), actions.LookUpAccount: lambda _: ALICE}
    rig = Rig("a", records=in_slot(), answers=answers)
    rig.feed(events.LoginOpened(1, NewLogin(Pid(20, 1), "alice", "10.0.0.1 1 10.0.0.1 22", scope=Cgroup("/user", 3))))
    assert rig.node.logins[Pid(20, 1)].place is Place.ANNEX


def test_a_login_in_an_annex_gets_the_variables_of_the_jobs_slot():
    attempt, run = in_slot(job := replace(JOB, parallel=True))
    rig = Rig("a", records=[attempt, replace(run, grant=Grant(assigned={"GPUS": "7"}))])
    rig.log_in(from_job(job))
    assert [reply.value.variables for reply in rig.seen(actions.Reply)] == [{"GPUS": "7"}]
