"""A login's source, when its startd does not say whose the run is."""

import pytest

from condor_tether.handles import Cgroup, Pid
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import Party, Program, Socket, Starter, Unknown
from condor_tether.ownership.model.records import NAMELESS
from unit.rig import ALICE, Rig

STARTER, MAIN, SLOT = Pid(10, 1), Pid(11, 1), Cgroup("/jobs/slot1", 1)
TICKET = 7
QUESTIONS = [events.WhoseMarker(TICKET, "r@a"), events.WhoseConnection(TICKET, "10.0.0.1 1 10.0.0.2 22")]
either_question = pytest.mark.parametrize("question", QUESTIONS, ids=["session", "connection"])


def source(age=0):
    answers = {
        actions.ListSlots: lambda _: Unknown("the startd is stopping"),
        actions.FindSocket: lambda _: Socket(ALICE.uid, 1),
        actions.FindOpener: lambda _: Party(Program.SSH, "r"),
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
