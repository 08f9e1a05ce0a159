"""The real enforcer over a made-up kernel: `off` stops it at the very next call that harms."""

from dataclasses import replace
from signal import SIGKILL, SIGTERM
from types import SimpleNamespace

import pytest

from condor_tether.daemon import enforcer
from condor_tether.handles import Cgroup, Holding, IpcObject, Pid
from condor_tether.knobs import Settings
from condor_tether.ownership.model import actions
from condor_tether.ownership.model.policy import Policy, Proof
from unit.rig import ALICE, JOB

POLICY = Policy(Settings(mode="enforce", remove_ipc=True, guests="deny"))
ANNEX, MEMBERS = Holding(Cgroup("/jobs/tether_id_2001", 2)), [20, 21, 22]
PROOF, LINE = Proof(ALICE, JOB, "exited", attempt="id"), actions.Note("line", None, {"evidence": "why"})
OBJECTS = [IpcObject("shm", "1"), IpcObject("sem", "2")]


@pytest.fixture
def gate(monkeypatch):
    """The switch goes off once `off_after` calls have harmed."""
    gate = SimpleNamespace(harmed=[], notes=[], off_after=99)

    def signal_each(holding, signals, allows):
        return len([gate.harmed.append((number, signals[0])) for number in MEMBERS if allows(number)])

    def policy():
        return replace(POLICY, off=len(gate.harmed) >= gate.off_after)

    modules = {
        "harm": {
            "signal_each": signal_each,
            "remove_ipc": gate.harmed.append,
        },
        "holdings": {
            "trace": lambda holding: holding,
            "users": lambda holding, most: MEMBERS[:most],
            "numbers": lambda holding: MEMBERS,
            "wait_until": lambda holding, condition, seconds: (holding, True),
        },
        "leftovers": {"held_by": lambda *_: ([], []), "still_there": lambda found, uid: dict.fromkeys(found, False)},
        "listing": {"LISTED": 200, "describe": lambda *_: []},
        "sshd": dict.fromkeys(["is_its_own_number", "is_privileged_number"], lambda number: False),
    }
    for name, members in modules.items():
        monkeypatch.setattr(enforcer, name, SimpleNamespace(**members))
    gate.carry_out = enforcer.Enforcer(
        policy, gate.notes.append, lambda ticket: True, lambda name: "/jobs", ""
    ).carry_out
    return gate


@pytest.mark.parametrize(
    ("act", "harms"),
    [
        (actions.Signal(ANNEX, SIGTERM, [], PROOF, LINE), [(number, SIGTERM) for number in MEMBERS]),
        (actions.Kill(ANNEX, True, PROOF, LINE), [(number, SIGKILL) for number in MEMBERS]),
        (actions.Refuse(Pid(20, 1), 1, PROOF, LINE, by_signal=True), [(number, SIGKILL) for number in MEMBERS]),
    ],
    ids=["signal", "kill", "refusal"],
)
def test_off_stops_an_act_before_each_signal_and_refusal(gate, act, harms):
    assert gate.carry_out(act).done
    assert gate.harmed == harms
    for off_after in range(len(harms)):
        gate.off_after = off_after
        gate.harmed.clear()
        with pytest.raises(enforcer.Declined, match="switched off"):
            gate.carry_out(act)
        assert gate.harmed == harms[:off_after]


@pytest.mark.parametrize("off_after", [0, 1, 2])
def test_off_stops_each_ipc_removal_and_the_journal_counts_only_those_done(gate, off_after):
    gate.off_after = off_after
    gate.carry_out(actions.ClearIpc(OBJECTS, PROOF, LINE))
    assert gate.harmed == OBJECTS[:off_after]
    assert [(note.fields["count"], note.fields["removed"]) for note in gate.notes] == [(2, off_after)]


@pytest.mark.parametrize("root", [None, Pid(20, 1)], ids=["job", "login"])
def test_off_stops_a_refusal_that_the_caller_applies(gate, root):
    act = actions.Refuse(root, 1, PROOF, LINE)
    assert gate.carry_out(act).done
    gate.off_after = 0
    with pytest.raises(enforcer.Declined, match="switched off"):
        gate.carry_out(act)
    assert gate.notes == [LINE]
