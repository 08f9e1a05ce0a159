"""A login's source, when its startd does not say whose the run is."""

import pytest

from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import Party, Program, Snapshot, Socket, Starter, Unknown
from condor_tether.ownership.model.records import NAMELESS
from unit.rig import ALICE, ENFORCE, JOB, MAIN, SLOT, STARTER, Rig, busy, with_knobs

TICKET = 7
QUESTIONS = [events.WhoseMarker(TICKET, "r@a"), events.WhoseConnection(TICKET, "10.0.0.1 1 10.0.0.2 22")]
either_question = pytest.mark.parametrize("question", QUESTIONS, ids=["session", "connection"])


def source(age=0, hint="", policy=ENFORCE):
    answers = {
        actions.ListSlots: lambda _: Unknown("the startd is stopping"),
        actions.FindSocket: lambda _: Socket(ALICE.uid, 1),
        actions.FindOpener: lambda _: Party(Program.SSH, "r"),
    }
    rig = Rig("a", policy, answers=answers)
    rig.call(lambda it: events.RunStarting(it, Starter(STARTER, "slot1", "r", [MAIN], ALICE.uid, SLOT), MAIN, hint))
    rig.wait(age)
    return rig


@either_question
def test_a_run_that_is_evicted_before_it_has_a_name_still_claims_its_login(question):
    rig = source()
    rig.feed(question)
    rig.wait(1)
    assert rig.replies(TICKET) == []
    for watch in rig.seen(actions.WatchProcess):
        rig.feed(events.Answer(watch, True))
    rig.wait(1)
    [finding] = rig.replies(TICKET)
    assert finding.origin.job.id == NAMELESS
    assert (rig.node.attempts[finding.origin.attempt].ended, finding.origin.lead) == ("exited", "a")


@either_question
@pytest.mark.parametrize(("age", "seconds"), [(0, 10), (60, 0)], ids=["young", "old"])
def test_a_broken_startd_means_cannot_tell_and_holds_up_only_a_young_runs_login(question, age, seconds):
    rig = source(age)
    rig.feed(question)
    rig.wait(seconds)
    [finding] = rig.replies(TICKET)
    assert (finding.origin, finding.certain, "the startd on a did not say" in finding.evidence) == (None, False, True)


def test_a_node_of_a_parallel_job_that_is_gone_before_it_has_a_name_is_never_taken_for_over():
    rig = source(hint="parallel")
    rig.feed(QUESTIONS[0])
    rig.exit(STARTER)
    rig.wait(10)
    assert ([finding.certain for finding in rig.replies(TICKET)], rig.node.attempts) == ([False], {})


def test_a_startd_that_hangs_is_waited_for():
    rig = source(60)
    rig.answers[actions.ListSlots] = None
    rig.feed(QUESTIONS[0])
    rig.wait(10)
    for _ in range(2):
        rig.answer(actions.ListSlots, Unknown("no answer"))
        rig.wait(10)
    assert rig.replies(TICKET) == []
    rig.answer(actions.ListSlots, Snapshot([busy()], [STARTER]))
    assert [finding.origin.job.id for finding in rig.replies(TICKET)] == [JOB.id]


def test_a_job_with_no_name_is_audited_under_any_expression():
    rig = source(policy=with_knobs(enforce_if="true"))
    rig.feed(QUESTIONS[0])
    rig.exit(STARTER)
    rig.wait(1)
    finding = rig.call(lambda ticket: events.WhoseMarker(ticket, "r@a"))
    assert (finding.origin.job.enforced, bool(finding.origin.ended)) == (False, True)
    assert (rig.node.attempts[finding.origin.attempt].job.enforced, rig.seen(actions.Judge)) == (False, [])


def test_a_startd_that_hangs_is_not_waited_for_once_the_starter_has_gone():
    rig = source(60, hint="parallel")
    rig.answers[actions.ListSlots] = None
    rig.feed(QUESTIONS[0])
    rig.wait(10)
    rig.exit(STARTER)
    rig.answer(actions.ListSlots, Unknown("no answer"))
    assert [finding.certain for finding in rig.replies(TICKET)] == [False]
