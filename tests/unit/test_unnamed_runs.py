"""A login's source, when its startd does not say whose the run is."""

from dataclasses import replace

import pytest

from condor_tether.handles import Cgroup, Pid
from condor_tether.ownership import actions, events
from condor_tether.ownership.facts import Client, Finding, NewLogin, Sighting, Socket, SocketOwner, Starter, Unknown
from condor_tether.ownership.records import NAMELESS, Door
from unit.rig import ALICE, Rig

STARTER, MAIN, SSH, SLOT = Pid(10, 1), Pid(11, 1), Pid(12, 1), Cgroup("/jobs/slot1", 1)
TICKET = 7
QUESTIONS = [events.WhoseMarker(TICKET, "r@a", ALICE.uid), events.WhoseConnection(TICKET, "10.0.0.1 1 10.0.0.2 22")]
either_question = pytest.mark.parametrize("question", QUESTIONS, ids=["session", "connection"])


def source(age=0):
    answers = {
        actions.ListSlots: lambda _: Unknown("the startd is stopping"),
        actions.FindClients: lambda _: [Client(SSH, "r", 0, ["b"])],
        actions.FindSocket: lambda _: Socket(ALICE.uid, 1, SLOT.inode),
        actions.FindOwner: lambda _: SocketOwner(Sighting(SSH, ALICE.uid), "r"),
    }
    rig = Rig("a", answers=answers)
    rig.call(lambda ticket: events.RunStarting(ticket, Starter(STARTER, "slot1", "r", [MAIN], ALICE.uid, SLOT), MAIN))
    rig.wait(age)
    return rig


def replies(rig):
    return [reply.value for reply in rig.seen(actions.Reply) if reply.ticket == TICKET]


@either_question
def test_a_run_that_is_evicted_before_it_has_a_name_still_claims_its_login(question):
    rig = source()
    rig.feed(question)
    rig.wait(1)
    assert replies(rig) == []
    for watch in rig.seen(actions.WatchProcess):
        rig.feed(events.Answer(watch, True))
    rig.wait(1)
    [finding] = replies(rig)
    assert finding.origin.job.id == NAMELESS
    assert rig.node.attempts[finding.origin.attempt].ended


@either_question
@pytest.mark.parametrize(("age", "seconds"), [(0, 10), (60, 0)], ids=["young", "old"])
def test_a_broken_startd_means_cannot_tell_and_holds_up_only_a_young_runs_login(question, age, seconds):
    rig = source(age)
    rig.feed(question)
    rig.wait(seconds)
    [finding] = replies(rig)
    assert (finding.origin, finding.certain, "the startd on a did not say" in finding.evidence) == (None, False, True)


def test_a_session_that_a_slow_source_confirms_late_is_still_the_jobs():
    """By then its client is too old to be matched, but its connection has been traced to that source."""
    source_rig, connection = source(), "10.0.0.1 1 10.0.0.2 22"
    source_rig.feed(QUESTIONS[0])
    for watch in source_rig.seen(actions.WatchProcess):
        source_rig.feed(events.Answer(watch, True))
    source_rig.wait(2)
    [confirmed] = replies(source_rig)
    rig = Rig("b", answers={actions.LookUpAccount: lambda _: ALICE, actions.IsConnected: lambda _: True})
    session, carrier = (NewLogin(Pid(number, 1), ALICE.uid, connection) for number in (21, 20))
    rig.feed(events.SessionOpened(TICKET, session, carrier, ALICE.uid, "r@a", rig.node.now, rig.node.now))
    for _ in range(35):
        rig.wait(1)
    [tracing], [asking] = rig.seen(actions.AskSource), rig.seen(actions.AskMarker)
    rig.feed(events.Answer(tracing, Finding("a master", door=Door("a", "", 0), shared=True)))
    rig.feed(events.Answer(asking, replace(confirmed, clients=[Client(SSH, "r", 35, ["b"])])))
    rig.wait(1)
    assert rig.node.logins[session.root].attempt.id == confirmed.origin.attempt
