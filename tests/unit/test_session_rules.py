"""The table of whose a session is, and how long it waits."""

from dataclasses import replace

import pytest

from condor_tether.handles import Cgroup, Holding, Pid
from condor_tether.knobs import Settings
from condor_tether.ownership.ending import suspects
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.arrivals import Place
from condor_tether.ownership.model.facts import About, Finding, NewLogin, Outcome, Sender, Unknown
from condor_tether.ownership.model.policy import Policy
from condor_tether.ownership.model.records import Suspect
from unit.rig import ALICE, BOB, ENFORCE, JOB, Rig, from_job, in_slot

CONNECTION = "10.0.0.1 1 10.0.0.2 22"
CARRIER = NewLogin(Pid(20, 1), ALICE.uid, CONNECTION)
ONE, TWO = from_job(attempt="one").origin, from_job(replace(JOB, id="2.0"), attempt="two").origin
MASTER = Finding("hers", source="a", doubt="a master", shared=True)
UNSEEN = Finding("not a worker")
OF_ONE, OF_TWO, HERS = Sender("one@a", ONE, True), Sender("two@a", TWO, True), Sender("", None, True)


def target(connection, senders=(), connected=True, policy=ENFORCE):
    def ask_source(asked):
        return replace(connection, senders=[*senders]) if asked.question.about is About.CLIENTS else connection

    answers = {
        actions.LookUpAccount: lambda _: ALICE,
        actions.AskSource: ask_source,
        actions.AskMarker: lambda asked: Finding("", {"one@a": ONE, "two@a": TWO}.get(asked.marker), source="a"),
        actions.FindConnected: lambda asked: asked.sessions if connected is True else connected,
        actions.Enclose: lambda act: Outcome(Holding(Cgroup(f"/user/tether_{act.name}", 3))),
    }
    rig = Rig(policy=policy, answers=answers)
    rig.feed(events.LoginOpened(1, CARRIER))
    return rig


def open_session(rig, marker="", ticket="", number=21, silent=(False, False)):
    seen = NewLogin(Pid(number, 1), ALICE.uid, CONNECTION)
    rig.feed(events.SessionOpened(number, seen, CARRIER, "", marker, ticket, *silent))
    return rig.node.logins.get(seen.root)


def replied(rig):
    return [reply.ticket for reply in rig.seen(actions.Reply)]


def outcome(rig, session):
    """The attempt that it has gone into, "stopped", or those whose suspect it is."""
    assert 21 in replied(rig)
    if session and session.place is Place.ANNEX:
        return session.attempt.id
    suspected = [name for suspect in rig.node.suspects.values() for name in suspect.attempts]
    return "stopped" if session and session.place is Place.DENIED else suspected


@pytest.mark.parametrize(
    ("senders", "marker", "ticket", "expected"),
    [
        ([OF_ONE, OF_TWO, HERS], "one@a", "", "one"),
        ([OF_ONE], "", "", "one"),
        ([OF_ONE, OF_TWO], "", "", ["one", "two"]),
        ([OF_ONE, HERS], "", "", ["one"]),
        ([HERS], "", "", []),
        ([OF_ONE, replace(HERS, marker="one@a")], "one@a", "", ["one"]),
        ([OF_ONE, replace(HERS, marker="one@a")], "one@a", "one@a", "one"),
        ([OF_TWO, replace(HERS, marker="one@a")], "one@a", "", []),
        ([replace(OF_TWO, marker="one@a")], "one@a", "", "two"),
        ([OF_ONE, Sender(None)], "one@a", "", ["one"]),
        ([replace(OF_ONE, proved=False)], "one@a", "", ["one"]),
        ([replace(OF_ONE, proved=False)], "", "", ["one"]),
        ([OF_TWO], "one@a", "", ["one"]),
        ([Sender("one@a")], "one@a", "", ["one"]),
        ([Sender("", unnamed="one@a")], "", "", "one"),
        ([Sender("one@a", unnamed="two@a"), OF_TWO], "one@a", "", "two"),
        ([Sender("", unnamed="one@a"), HERS], "", "", []),
        ([Sender("", unnamed="one@a"), Sender("", unnamed="two@a")], "", "", []),
    ],
)
def test_over_a_master(senders, marker, ticket, expected):
    rig = target(MASTER, senders)
    assert outcome(rig, open_session(rig, marker, ticket)) == expected


@pytest.mark.parametrize(
    ("connection", "marker", "ticket", "expected"),
    [
        (UNSEEN, "one@a", "one@a", "one"),
        (UNSEEN, "one@a", "", ["one"]),
        (UNSEEN, "gone@a", "gone@a", []),
        (UNSEEN, "", "", []),
        (Finding("hers", outside_jobs=True), "one@a", "one@a", []),
        (Finding("its ssh", TWO, source="a", doubt="a forward"), "", "", ["two"]),
        (Finding("its ssh", TWO, source="a", doubt="a forward"), "one@a", "one@a", "one"),
    ],
)
def test_where_no_clients_can_be_seen(connection, marker, ticket, expected):
    rig = target(connection)
    assert outcome(rig, open_session(rig, marker, ticket)) == expected


@pytest.mark.parametrize(
    ("connected", "marker", "policy", "expected"),
    [
        ([], "one@a", ENFORCE, "stopped"),
        ([], "", ENFORCE, ["one"]),
        ([], "one@a", Policy(Settings(mode="audit")), ["one"]),
        ([], "one@a", Policy(Settings(mode="enforce", enforce_if="false")), ["one"]),
        (Unknown("silence"), "one@a", ENFORCE, ["one"]),
    ],
)
def test_without_its_own_client(connected, marker, policy, expected):
    rig = target(MASTER, [OF_ONE], connected, policy)
    assert outcome(rig, open_session(rig, marker)) == expected


def test_a_client_in_a_run_without_a_name_is_no_proof_once_the_sessions_own_client_is_gone():
    rig = target(MASTER, [Sender("", unnamed="one@a")], connected=[])
    assert outcome(rig, open_session(rig)) == []


def test_her_session_is_no_suspect_of_jobs_whose_clients_have_their_sessions():
    rig = target(MASTER, [OF_ONE, OF_TWO, HERS])
    open_session(rig, "one@a", number=30)
    assert outcome(rig, open_session(rig)) == ["two"]


def test_sessions_that_come_together_share_a_look_that_begins_after_they_came():
    rig = target(MASTER, [OF_ONE])
    ask_source, rig.answers[actions.AskSource] = rig.answers[actions.AskSource], None
    sessions = [open_session(rig, "one@a", number=number) for number in range(21, 221)]
    for placed in (1, 200):
        rig.answer(actions.AskSource, ask_source(rig.seen(actions.AskSource)[-1]))
        assert sum(session.place is Place.ANNEX for session in sessions) == placed


def test_a_source_that_has_failed_lately_holds_no_command_up_and_its_job_is_named_later():
    rig = target(MASTER)
    ask_marker = rig.answers[actions.AskMarker]
    rig.answers.update({actions.AskSource: None, actions.AskMarker: None})
    session = open_session(rig, "one@a", silent=(True, True))
    rig.wait(0.05)
    assert (outcome(rig, session), len(rig.node.suspects)) == ([], 1)
    for asked in rig.seen(actions.AskMarker):
        rig.answer(actions.AskMarker, ask_marker(asked))
    assert outcome(rig, session) == ["one"]


def named_late(tickets, loose, until_named=lambda rig: None):
    """Sessions with job one's marker. Its node is silent for longer than they wait."""
    rig = target(MASTER)
    ask_marker, looked_in = rig.answers[actions.AskMarker], []
    rig.answers.update({actions.AskSource: None, actions.AskMarker: None})
    rig.answers[actions.RemoveCgroup] = lambda act: Outcome(act.holding, bool(rig.seen(actions.Admit)))
    rig.answers[actions.FindLoose] = lambda asked: looked_in.append(asked.login) or dict.fromkeys(loose, 0.0)
    for number, ticket in enumerate(tickets, 21):
        open_session(rig, "one@a", ticket, number)
    rig.wait(40)
    assert (replied(rig)[1:], rig.seen(actions.Admit)) == ([*range(21, 21 + len(tickets))], [])
    until_named(rig)
    rig.answers[actions.AskMarker] = ask_marker
    rig.wait(40)
    return rig, looked_in


def test_what_sessions_with_a_ticket_have_started_goes_into_the_job_when_that_is_named_late():
    detached = Pid(40, 1)
    rig, _ = named_late(["one@a"] * 2, [detached], lambda rig: rig.exit(Pid(21, 1)))
    [admit] = rig.seen(actions.Admit)
    assert (detached in admit.roots, admit.holding.cgroup.path, admit.ticket) == (True, "/jobs/tether_one_2001", None)
    assert (rig.node.suspects, rig.notes("suspect")) == ({}, [])


def test_a_late_ticket_proves_nothing_of_a_session_that_brought_only_the_marker():
    rig, looked_in = named_late(["one@a", ""], [Pid(40, 1)])
    with_ticket, without = (act.name for act in rig.seen(actions.Enclose))
    assert with_ticket != without
    assert [holding.cgroup.path for holding in looked_in] == [f"/user/tether_{with_ticket}"]


def test_a_silent_node_is_asked_for_as_long_as_the_suspect_is_there():
    rig = target(UNSEEN)
    rig.answers[actions.AskMarker] = lambda _: Unknown("silence")
    open_session(rig, "one@a", "one@a")
    rig.wait(10)
    assert len(rig.seen(actions.AskMarker)) > 3
    rig.answers[actions.RemoveCgroup] = lambda act: Outcome(act.holding)
    rig.wait(100)
    rig.actions.clear()
    rig.wait(100)
    assert (rig.node.suspects, rig.seen(actions.AskMarker)) == ({}, [])


def test_each_time_that_its_node_is_silent_what_was_followed_as_a_suspect_becomes_the_jobs():
    rig, lasting = target(UNSEEN), Pid(99, 1)
    ask_marker = rig.answers[actions.AskMarker]
    rig.answers[actions.Enclose] = lambda act: Outcome(Holding().following([act.root, lasting]))
    for number in (21, 22):
        rig.answers[actions.FindLoose] = lambda asked: dict.fromkeys({*asked.login.family} - {lasting}, 0.0)
        rig.answers[actions.AskMarker] = lambda _: Unknown("silence")
        session = open_session(rig, "one@a", "one@a", number)
        rig.answers[actions.AskMarker] = ask_marker
        rig.wait(1)
        [suspect] = rig.node.suspects.values()
        assert (session.place, suspect.holding.family) == (Place.ANNEX, (lasting,))


def test_a_node_that_has_disowned_a_ticket_is_not_asked_again():
    rig = target(Finding("its ssh", TWO, source="a", doubt="a forward"))
    assert outcome(rig, open_session(rig, "gone@a", "gone@a")) == ["two"]
    assert len(rig.seen(actions.AskMarker)) == 1


def test_a_silent_source_does_not_hurry_the_node_that_a_ticket_names():
    rig = target(MASTER)
    ask_marker = rig.answers[actions.AskMarker]
    rig.answers.update({actions.AskSource: None, actions.AskMarker: None})
    session = open_session(rig, "one@a", "one@a", silent=(True, False))
    rig.wait(5)
    rig.answer(actions.AskMarker, ask_marker(rig.seen(actions.AskMarker)[0]))
    assert outcome(rig, session) == "one"


@pytest.mark.parametrize(("connection", "looks"), [(Finding("hers", outside_jobs=True), 0), (UNSEEN, 0), (MASTER, 1)])
def test_a_session_with_no_marker_waits_for_a_look_only_over_a_connection_that_others_can_use(connection, looks):
    rig = target(connection, [HERS])
    assert (bool(open_session(rig)), len(rig.seen(actions.FindConnected)), replied(rig)) == (
        bool(looks),
        looks,
        [1, 21],
    )


def test_a_session_is_looked_at_while_its_connection_is_still_being_traced():
    rig = target(Finding("silence"))
    rig.node.logins.clear()
    rig.answers[actions.AskSource] = lambda asked: (
        replace(MASTER, senders=[OF_ONE]) if asked.question.about is About.CLIENTS else Unknown("silence")
    )
    assert outcome(rig, open_session(rig)) == "one"
    assert rig.notes("login")[0].fields["evidence"] == "all the ssh clients on a that can have sent it are the job's"


def test_a_session_is_judged_once():
    rig = target(MASTER, [OF_ONE])
    open_session(rig, "one@a")
    open_session(rig, "one@a")
    assert len(rig.seen(actions.Admit)) == 1


def test_a_session_of_another_user_than_its_markers_is_never_stopped():
    rig = target(MASTER, [], connected=[])
    rig.answers[actions.LookUpAccount] = lambda _: BOB
    assert (outcome(rig, open_session(rig, "one@a")), rig.seen(actions.Refuse)) == ([], [])


@pytest.mark.parametrize("full", [False, True])
def test_a_suspect_gets_a_cgroup_while_its_user_has_room_for_one(full, monkeypatch):
    monkeypatch.setattr(suspects, "MOST_OF_ONE_USER", 0 if full else 1)
    rig = target(Finding("its ssh", TWO, source="a", doubt="a forward"))
    open_session(rig)
    assert len(rig.seen(actions.Enclose)) == len(rig.node.suspects) == (not full)
    assert [note.fields["evidence"] for note in rig.notes("suspect")] == ["a forward"] * (not full)


def test_a_connection_whose_sessions_are_announced_is_not_searched_for_others():
    rig = target(MASTER, [HERS])
    open_session(rig)
    rig.wait(30)
    assert rig.seen(actions.FindLoose) == []


def test_a_session_whose_clients_cannot_be_listed_is_a_suspect_of_the_job_that_opened_its_connection():
    rig = target(replace(MASTER, origin=TWO))
    rig.answers[actions.AskSource] = lambda _: Unknown("silence")
    assert outcome(rig, open_session(rig)) == ["two"]


def test_a_client_whose_session_has_closed_can_have_sent_another():
    rig = target(MASTER, [OF_ONE, HERS])
    first = open_session(rig, "one@a", number=30)
    rig.node.logins[Pid(31, 1)] = replace(first, carrier=None)  # one of that job's over another connection
    rig.exit(first.seen.root)
    assert outcome(rig, open_session(rig)) == ["one"]


def test_a_session_that_is_in_its_job_already_has_nothing_traced():
    rig = Rig("a", records=in_slot())
    rig.feed(events.SessionOpened(1, replace(CARRIER, root=Pid(21, 1)), CARRIER, "r"))
    assert (rig.replies(1), rig.node.logins) == ([None], {})


def test_a_suspect_keeps_its_cgroup_when_it_gains_processes():
    node, cgroup = Rig().node, Cgroup("/user/tether_suspect", 3)
    for holding in (Holding(cgroup), Holding().following([Pid(30, 1)])):
        suspects.add(node, Suspect("s", ALICE, "", [], "", holding), 30)
    assert node.suspects["s"].holding.cgroup == cgroup
