"""What the sessions of a shared connection start without being announced."""

from dataclasses import replace

import pytest

from condor_tether.handles import Holding, Pid
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import About, Sender
from unit.rig import ALICE, Rig, from_job
from unit.test_session_rules import CARRIER, MASTER

SESSION = replace(CARRIER, root=Pid(21, 1))
EARLY, LATE = Pid(30, 1), Pid(31, 1)


def target(loose):
    """The source names a job only when it is asked which ones it has."""
    with_job = replace(MASTER, senders=[Sender(None, from_job().origin)])
    answers = {
        actions.LookUpAccount: lambda _: ALICE,
        actions.AskSource: lambda asked: with_job if asked.question.about is About.JOBS else MASTER,
        actions.FindConnected: lambda asked: asked.sessions,
        actions.FindLoose: lambda _: loose,
    }
    return Rig(answers=answers)


def suspected(rig):
    rig.wait(30)
    return [(it.attempts, it.holding.family) for it in rig.node.suspects.values()]


@pytest.mark.parametrize(("predates_us", "expected"), [(False, (EARLY, LATE)), (True, (LATE,))])
def test_it_is_a_suspect_unless_an_earlier_daemon_has_judged_it(predates_us, expected):
    rig = target({EARLY: 900, LATE: 999})
    rig.feed(events.LoginMissed(10))
    rig.feed(events.LoginOpened(1, replace(CARRIER, predates_us=predates_us)))
    assert suspected(rig) == [(["id"], expected)]


def test_where_sessions_are_announced_only_what_began_while_we_were_deaf_is_one():
    rig = target({EARLY: 1001, LATE: 1025})
    rig.feed(events.LoginOpened(1, CARRIER))
    rig.feed(events.SessionOpened(2, SESSION, CARRIER))
    assert (suspected(rig), rig.seen(actions.FindLoose)) == ([], [])
    rig.feed(events.LoginMissed(10))
    assert suspected(rig) == [(["id"], (LATE,))]
    assert rig.seen(actions.FindLoose)[0].all_held == [Holding().following([SESSION.root])]
