"""The real enforcer, on real processes of two users and root."""

import os
import signal
import subprocess
import threading
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from condor_tether.daemon.enforcer import Declined, Enforcer
from condor_tether.handles import Account, Holding
from condor_tether.knobs import Settings
from condor_tether.linux import cgroups, harm, leftovers, listing, processes
from condor_tether.ownership.model.actions import Admit, Kill, MakeCgroup, Note, Signal
from condor_tether.ownership.model.policy import Policy, Proof
from condor_tether.ownership.model.records import Job
from condor_tether.ownership.model.resources import Confinement
from harness import wait_for

ALICE, BOB = 2001, 2002
PROOF = Proof(Account("alice", ALICE), Job("1.0", "schedd", "alice@x", "alice", ["slot1@a"]), "exited", attempt="id")
LINE = Note("ended", None, {})


@pytest.fixture
def notes():
    return []


@pytest.fixture
def carry_out(notes):
    policy = Policy(Settings(mode="enforce"))
    return Enforcer(lambda: policy, notes.append, lambda ticket: True, lambda name: "", "").carry_out


@pytest.fixture
def sleeper(_isolated_and_tidy):
    started = []

    def start(uid):
        started.append(subprocess.Popen(["sleep", "600"], user=uid))
        return started[-1], processes.look(started[-1].pid).pid

    yield start
    for child in started:
        child.kill()
        child.wait()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_alices_proof_reaches_only_her_own_processes_and_logins(carry_out, sleeper, number):
    children, pids = zip(*map(sleeper, (ALICE, 0, BOB, 0)))
    holding, proof = Holding().following(pids), replace(PROOF, logins=(pids[1],))
    if number == signal.SIGTERM:
        assert carry_out(Signal(holding, number, [], proof, LINE)).count == 2
    else:
        outcome = carry_out(Kill(holding, True, proof, LINE))
        assert (outcome.done, outcome.holding) == (True, Holding())
    assert [child.wait() for child in children[:2]] == [-number] * 2
    for child in children[2:]:
        child.send_signal(signal.SIGUSR1)
        assert child.wait() == -signal.SIGUSR1


@pytest.mark.parametrize("name", [f"tether_id_{BOB}", f"tether_another_{ALICE}", f"slot_id_{ALICE}"])
def test_a_proof_is_good_for_no_other_cgroup(carry_out, sleeper, name):
    os.makedirs(path := f"/sys/fs/cgroup/jobs/{uuid.uuid4().hex}/{name}")
    (child, pid), holding = sleeper(ALICE), Holding(cgroups.at(path))
    assert harm.move(holding.cgroup, pid)
    for act in (Signal(holding, signal.SIGTERM, [], PROOF, LINE), Kill(holding, True, PROOF, LINE)):
        with pytest.raises(Declined, match="the proof is not for"):
            carry_out(act)
    child.send_signal(signal.SIGUSR1)
    assert child.wait() == -signal.SIGUSR1


def test_an_annex_stays_where_an_earlier_release_made_it_and_is_made_anew_only_when_it_is_gone(cgroup, sleeper):
    parent = f"/sys/fs/cgroup/jobs/{uuid.uuid4().hex}"
    carry_out = Enforcer(lambda: Policy(Settings()), print, lambda ticket: True, lambda name: parent, "").carry_out
    assert carry_out(MakeCgroup("id", ALICE, cgroup)).holding.cgroup == cgroup
    os.rmdir(cgroup.path)
    assert not carry_out(Admit(Holding(cgroup), [sleeper(ALICE)[1]], ticket=1)).done
    assert carry_out(MakeCgroup("id", ALICE, cgroup)).holding.cgroup.path == f"{parent}/tether_id"


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
def test_t3_the_signal_goes_out_whatever_becomes_of_the_description(carry_out, notes, sleeper, monkeypatch, trouble):
    over = threading.Event()

    def look(*_):
        return over.wait() if trouble == "hangs" else [][0]

    for module, name in ((listing, "describe"), (leftovers, "held_by"), (harm, "warn")):
        monkeypatch.setattr(module, name, look)
    child, pid = sleeper(ALICE)
    try:
        carry_out(Signal(Holding().following([pid]), signal.SIGTERM, [], PROOF, LINE, "a warning"))
    finally:
        over.set()
    assert (child.wait(), [note.fields for note in notes]) == (-signal.SIGTERM, [{"count": 1, "processes": []}])


def replaced_before(monkeypatch, module, name, child, sleeper):
    """At the next call of that function, the child has just exited and one of bob's has got its number."""
    real = getattr(module, name)

    def call(*arguments):
        monkeypatch.setattr(module, name, real)
        child.kill()
        child.wait()
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(child.pid - 1))
        assert sleeper(BOB)[1].number == child.pid
        return real(*arguments)

    # Start times are in clock ticks.
    born = processes.look(child.pid).pid.start
    wait_for(lambda: float(Path("/proc/uptime").read_text().split()[0]) * processes.TICKS > born + 2, "a later tick")
    monkeypatch.setattr(module, name, call)


def test_a_move_leaves_a_process_that_has_just_got_the_number_where_it_was(sleeper, cgroup, monkeypatch):
    child, pid = sleeper(ALICE)
    replaced_before(monkeypatch, harm, "_write", child, sleeper)
    harm.move(cgroup, pid)
    assert (cgroups.numbers(cgroup), cgroups.name_of(pid.number)) == ([], cgroups.name_of(os.getpid()))


def test_so_does_a_pinning(sleeper, monkeypatch):
    (child, pid), usual = sleeper(ALICE), (os.sched_getaffinity(0), processes.oom_score(os.getpid()))
    replaced_before(monkeypatch, os, "sched_setaffinity", child, sleeper)
    harm.pin(pid, (min(usual[0]),), 900, Confinement(affinity=tuple(usual[0])))
    assert processes.real_uid(pid.number) == BOB
    assert (os.sched_getaffinity(pid.number), processes.oom_score(pid.number)) == usual
