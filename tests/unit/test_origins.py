"""What a connection's source says of it, by the processes that stand behind it."""

from dataclasses import replace

import pytest

from condor_tether.handles import Pid
from condor_tether.ownership.attribution import origins
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import (
    About,
    Finding,
    NewLogin,
    Party,
    Program,
    Question,
    Sender,
    Sighting,
    Socket,
    Starter,
    Unknown,
)
from condor_tether.ownership.model.resources import Limits
from unit.rig import ALICE, BOB, ENFORCE, JOB, MAIN, SLOT, STARTER, Rig, from_job, in_slot

CONNECTION, INBOUND = "10.0.0.1 1 10.0.0.2 22", "10.0.0.3 1 10.0.0.1 22"
SEEN, SOCKET = Sighting(Pid(20, 1), ALICE.uid), Socket(ALICE.uid, 1)
JOBS, HERS = Party(Program.SSH, "r", marker="r@a"), Party(Program.SSH, seen=SEEN, marker="")
MASTER = replace(HERS, is_master=True, is_reachable=True, has_command=False)
CLIENTS = Question(About.CLIENTS)
UPSTREAM = from_job(replace(JOB, id="2.0"), "other", source="c")


def source(**answers):
    rig = Rig("a", records=in_slot(), answers={actions.FindStarters: lambda _: [], actions.FindConnected: lambda _: []})
    rig.answers.update({getattr(actions, name): answer for name, answer in answers.items()})
    rig.wait(100)
    return rig


def whose(rig, opener, question=None, socket=SOCKET, uid=None):
    rig.answers.update({actions.FindSocket: lambda _: socket, actions.FindOpener: lambda _: opener})
    return rig.call(lambda ticket: events.WhoseConnection(ticket, CONNECTION, question or Question(), uid))


def gist(finding):
    if not finding.certain:
        return "cannot tell"
    whose = finding.origin.attempt if finding.origin else "outside" if finding.outside_jobs else "nobody"
    return whose + ", shared" * finding.shared + ", in doubt" * bool(finding.doubt and not finding.shared)


@pytest.mark.parametrize(
    ("opener", "expected"),
    [
        (JOBS, "id"),
        (HERS, "outside"),
        (MASTER, "nobody, shared"),
        (replace(JOBS, is_master=True), "id"),
        (replace(JOBS, is_master=True, is_reachable=True), "id, shared"),
        (replace(JOBS, has_other_connections=True), "id, in doubt"),
        (replace(HERS, seen=replace(SEEN, parent_in="r")), "id"),
        (replace(HERS, seen=replace(SEEN, marker="r@a")), "outside"),
        (replace(HERS, seen=replace(SEEN, in_jobs_cgroup=True)), "cannot tell"),
        (replace(HERS, seen=replace(SEEN, in_container=True)), "outside"),
        (replace(HERS, seen=replace(SEEN, login=Pid(19, 1))), "cannot tell"),
        (replace(JOBS, server_since=1050), "id"),
        (replace(JOBS, server_since=900), "id, in doubt"),
        (replace(JOBS, server_since=1050, user_is_elsewhere=True), "id, in doubt"),
        (Party(), "cannot tell"),
    ],
)
def test_whose_it_is(opener, expected):
    rig = source()
    assert gist(whose(rig, opener)) == expected


@pytest.mark.parametrize("is_back_on", [False, True])
def test_anybody_may_have_joined_a_tmux_while_the_node_was_off(is_back_on):
    rig = source()
    rig.feed(events.Configured(replace(ENFORCE, off=True)))
    rig.wait(100)
    if is_back_on:
        rig.feed(events.Configured(ENFORCE))
    assert gist(whose(rig, replace(JOBS, server_since=1150))) == "id, in doubt"


@pytest.mark.parametrize(("client", "expected"), [(STARTER, "id"), (Pid(30, 1), "id, shared"), (None, "id, shared")])
def test_a_private_master_is_its_jobs_own_also_before_the_run_is_known(client, expected):
    def under(pid):
        return replace(HERS, starter=pid and Starter(pid, "slot1", "r", [MAIN], ALICE.uid, SLOT))

    assert gist(whose(source(), replace(under(STARTER), is_master=True, clients=[under(client)]))) == expected


@pytest.mark.parametrize(
    ("starters", "expected"),
    [
        ([Starter(Pid(30, 1), "slot2", "c", [Pid(31, 1)], contained=True)], "cannot tell"),
        ([Starter(Pid(30, 1), "slot2", "c", [Pid(31, 1)], ALICE.uid, SLOT, contained=True)], "outside"),
        ([Starter(Pid(30, 1), "slot2", "c", [Pid(31, 1)], ALICE.uid)], "outside"),
        (Unknown("no descriptors"), "cannot tell"),
    ],
)
def test_a_container_is_no_jobs_only_once_every_jobs_container_has_been_found(starters, expected):
    rig = source(FindStarters=lambda _: starters)
    assert gist(whose(rig, replace(HERS, seen=replace(SEEN, in_container=True)))) == expected


@pytest.mark.parametrize(
    ("socket", "expected"),
    [(Socket(BOB.uid, 1, foreign=True), "outside"), (Socket(ALICE.uid, 1, foreign=True), "id"), (Socket(0, 1), "id")],
)
def test_a_socket_in_another_namespace_counts_only_if_it_is_the_jobs_users(socket, expected):
    assert gist(whose(source(), JOBS, socket=socket)) == expected


@pytest.mark.parametrize(("uid", "count"), [(None, None), (ALICE.uid, 1), (BOB.uid, 0)])
def test_only_the_namespaces_of_that_users_jobs_are_searched(uid, count):
    whose(rig := source(), JOBS, uid=uid)
    [asked] = rig.seen(actions.FindSocket)
    assert (asked.within if uid is None else len(asked.within)) == count


@pytest.mark.parametrize("how", ["runs", "has ended", "cannot be watched"])
def test_a_slots_processes_are_taken_for_its_runs_only_while_that_is_known_to_last(how):
    rig = source()
    if how != "runs":
        rig.exit(MAIN, True if how == "has ended" else Unknown("no descriptors"))
    whose(rig, JOBS)
    assert rig.seen(actions.FindOpener)[0].current == ({"r"} if how == "runs" else set())


@pytest.mark.parametrize(
    ("finding", "by", "expected"),
    [
        (Finding("a person's"), "login", "outside"),
        (Unknown("silence"), "login", "cannot tell"),
        (Unknown("silence"), "session", "cannot tell"),
        (Unknown("silence"), "", "outside"),
        (UPSTREAM, "login", "cannot tell"),
    ],
)
def test_a_process_of_a_login_is_no_jobs_only_once_that_login_is_known_to_be_none(finding, by, expected):
    rig, login = (
        source(AskSource=lambda _: finding, LookUpAccount=lambda _: ALICE),
        NewLogin(Pid(19, 1), 2001, INBOUND, 7),
    )
    rig.feed(events.LoginOpened(1, login))
    seen = replace(SEEN, login=login.root if by == "login" else None, session=7 if by == "session" else None)
    assert gist(whose(rig, replace(HERS, seen=seen))) == expected


def test_an_origin_has_the_run_that_it_comes_straight_from_or_the_size_that_a_guest_came_with():
    rig = source()
    annex = rig.log_in(from_job(replace(JOB, id="2.0", slots=["slot1@c"]), "other", limits=Limits(64, 2))).annex
    of_slot, of_annex = (whose(rig, Party(Program.SSH, holder)) for holder in ("r", annex.id))
    assert (of_slot.origin.run, of_slot.evidence) == ("r", "its client on a is a process of slot1")
    assert (of_annex.origin.run, of_annex.origin.limits) == ("", Limits(64, 2))


@pytest.mark.parametrize(
    ("client", "relayed", "proved"),
    [
        (JOBS, False, True),
        (JOBS, True, True),
        (HERS, False, True),
        (Party(), False, False),
        (replace(JOBS, server_since=900), False, False),
        (replace(JOBS, inbound=INBOUND), False, True),
        (replace(JOBS, inbound=INBOUND), True, False),
    ],
)
def test_a_masters_client_is_proved_unless_it_may_work_for_others(client, relayed, proved):
    finding = whose(
        source(), replace(MASTER, clients=[client, client][: 2 - relayed]), replace(CLIENTS, relayed=relayed)
    )
    assert [(sender.proved, sender.count) for sender in finding.senders] == [(proved, 2 - relayed)]


@pytest.mark.parametrize(("question", "expected"), [(Question(), "cannot tell"), (CLIENTS, "nobody, shared")])
def test_a_masters_clients_are_told_even_if_its_opener_is_a_suspect(question, expected):
    opener = replace(MASTER, holder="a suspect", seen=None, clients=[JOBS])
    assert gist(whose(source(), opener, question)) == expected


@pytest.mark.parametrize(("server_since", "unnamed"), [(None, "new@a"), (900, "")])
def test_a_startd_that_hangs_holds_up_a_masters_sessions_only_briefly(server_since, unnamed):
    rig = source(ListSlots=None, FindSocket=lambda _: SOCKET)
    starter = Starter(Pid(50, 1), "slot2", "new", [Pid(51, 1)], ALICE.uid, replace(SLOT, inode=2))
    young = Party(Program.SSH, starter=starter, seen=SEEN, server_since=server_since)
    rig.answers[actions.FindOpener] = lambda _: replace(MASTER, clients=[young, JOBS])
    rig.feed(events.WhoseConnection(1, CONNECTION, replace(CLIENTS, is_transport=True)))
    rig.feed(events.WhoseConnection(2, CONNECTION, CLIENTS))  # it may be that job's alone, and its login must be traced
    rig.wait(6)
    assert rig.replies(2) == []
    [finding] = rig.replies(1)
    assert [(it.proved, it.unnamed) for it in finding.senders] == [(False, unnamed), (True, "")]


def test_a_plain_connection_of_a_suspect_has_no_client_to_tell():
    assert gist(whose(source(), Party(Program.SSH, "a suspect"), CLIENTS)) == "cannot tell"


def test_a_master_with_too_many_kinds_of_client_proves_nothing():
    clients = [replace(HERS, marker=str(number)) for number in range(origins.MOST_SENDERS + 1)]
    assert gist(whose(source(), replace(MASTER, clients=clients), CLIENTS)) == "cannot tell"


@pytest.mark.parametrize(("relayed", "doubt"), [(True, "on a, it has several ways in"), (False, "")])
def test_behind_a_jump_host_a_master_with_a_client_in_a_login_is_a_relay(relayed, doubt):
    opener = replace(JOBS, is_master=True, clients=[replace(JOBS, inbound=INBOUND)])
    assert whose(source(), opener, Question(relayed=relayed)).doubt == doubt


@pytest.mark.parametrize(
    ("program", "relayed", "expected"),
    [(Program.SSHD, False, "other"), (Program.SSH, True, "other"), (Program.SSH, False, "outside")],
)
def test_what_may_only_pass_a_connection_on_asks_where_its_own_login_came_from(program, relayed, expected):
    rig = source(AskSource=lambda _: UPSTREAM)
    finding = whose(rig, replace(HERS, program=program, inbound=INBOUND), Question(relayed=relayed, is_transport=True))
    assert gist(finding) == expected
    assert all(asked.question == Question(relayed=True) for asked in rig.seen(actions.AskSource))


@pytest.mark.parametrize(
    ("relay", "doubt", "connected", "proved"),
    [
        (Party(Program.OTHER, seen=SEEN), "a master", False, [False, False]),
        (Party(Program.OTHER, seen=SEEN), "a master", True, [True, True]),
        (Party(Program.OTHER, seen=SEEN), "", False, [True, True]),
        (Party(Program.SSHD, seen=SEEN), "a master", False, [True, True]),
        (Party(Program.OTHER, "r"), "a master", True, [False, True]),
    ],
)
def test_a_command_that_has_outlived_its_client_does_not_work_for_a_masters_other_clients(
    relay, doubt, connected, proved
):
    senders = [Sender("", origin, True) for origin in (UPSTREAM.origin, from_job().origin)]
    rig = source(
        AskSource=lambda _: replace(UPSTREAM, doubt=doubt, senders=senders),
        FindConnected=lambda asked: asked.sessions * connected,
    )
    assert [it.proved for it in whose(rig, replace(relay, inbound=INBOUND), CLIENTS).senders] == proved


def test_a_jump_host_cannot_tell_until_all_that_the_source_has_sent_has_passed():
    rig = source(AskSource=lambda _: replace(UPSTREAM, senders=[Sender("")]), FindConnected=lambda _: Unknown("late"))
    assert gist(whose(rig, Party(Program.SSHD, seen=SEEN, inbound=INBOUND), CLIENTS)) == "cannot tell"


@pytest.mark.parametrize(
    ("about", "uid", "ended_for", "listed"),
    [
        (About.JOBS, ALICE.uid, None, True),
        (About.JOBS, ALICE.uid, 5, True),
        (About.JOBS, ALICE.uid, 15, False),
        (About.JOBS, BOB.uid, None, False),
        (About.CLIENTS, ALICE.uid, None, False),
    ],
)
def test_for_sessions_that_were_not_announced_it_names_her_recent_jobs(about, uid, ended_for, listed):
    rig = source()
    if ended_for:
        rig.exit(MAIN)
        rig.wait(ended_for)
    finding = whose(rig, MASTER, Question(about, seconds=10), Socket(uid, 1))
    assert [(sender.origin.attempt, sender.proved) for sender in finding.senders] == [("id", False)] * listed


def test_a_failed_look_or_a_silent_source_behind_a_jump_host_means_cannot_tell():
    forwarder = Party(Program.SSHD, seen=SEEN, inbound=INBOUND)
    assert gist(whose(source(AskSource=lambda _: Unknown("silence")), forwarder)) == "cannot tell"
    for failure in (None, Unknown("no descriptors")):
        assert gist(whose(source(), failure)) == gist(whose(source(), JOBS, socket=failure)) == "cannot tell"


@pytest.mark.parametrize(("program", "expected"), [(Program.SSH, "id, shared"), (Program.OTHER, "id")])
def test_only_an_ssh_can_become_a_master_after_it_has_logged_in(program, expected):
    assert gist(whose(source(), replace(JOBS, program=program), Question(past_login=False))) == expected


@pytest.mark.parametrize(("children", "expected"), [([MAIN], "id"), ([Pid(12, 1)], "cannot tell")])
def test_a_starters_process_is_its_runs_only_while_that_runs_main_process_lives(children, expected):
    starter = Starter(STARTER, "slot1", "next", children, ALICE.uid, SLOT)
    assert gist(whose(source(), replace(HERS, starter=starter))) == expected


@pytest.mark.parametrize("may_be_a_container", [True, False])
def test_a_container_that_logs_in_to_its_own_node_is_found_before_any_sweep(may_be_a_container):
    container = Starter(Pid(30, 1), "slot2", "c", [Pid(31, 1)], BOB.uid, SLOT, contained=True)
    rig = source(FindStarters=lambda _: [container], FindSocket=lambda _: None)
    rig.call(lambda ticket: events.WhoseConnection(ticket, CONNECTION, Question(), BOB.uid, may_be_a_container))
    assert len(rig.seen(actions.FindSocket)[0].within) == may_be_a_container
