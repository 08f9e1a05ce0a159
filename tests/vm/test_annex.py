"""Where logins go under systemd, and the limits that hold there."""

import json
import re
from pathlib import PurePosixPath

import pytest

from harness import USERS, wait_for
from vm.stage import SSH, Puppet, doubled, is_alive, limits, setting

JOURNAL = "/var/log/condor-tether/journal.jsonl"
SLOT_MB = 128
KILLED = 128 + 9


def use_memory(puppet, megabytes):
    """The exit status of a remote process that fills a buffer of that size."""
    line = f"dd if=/dev/zero of=/dev/null bs={megabytes}M count=1 iflag=fullblock; exit $?"
    return puppet.attempt(f"{SSH['key']} '{line}'")[0]


def log_in_from_two_slots(vm):
    puppet = Puppet(vm, machine_count=2)
    seen = {"cgroup": puppet.leave().cgroup, "three slots' memory": use_memory(puppet, 3 * SLOT_MB)}
    puppet.job.remove()
    return seen


@pytest.fixture(scope="module")
def annex(two_slots):
    return two_slots.leave().cgroup


@pytest.mark.on_stock(scene=log_in_from_two_slots)
def test_a_login_stays_in_its_annex_however_it_authenticates_and_across_a_reload(vm, stock, two_slots, bystander):
    session = rf"/user\.slice/user-{USERS['alice']}\.slice/session-\d+\.scope"
    assert re.fullmatch(session, stock["cgroup"])

    logins = [two_slots.leave(through=ssh) for ssh in SSH.values()]
    annex = PurePosixPath(logins[0].cgroup)
    assert re.fullmatch(rf"tether_\w+_{USERS['alice']}", annex.name)
    assert PurePosixPath(two_slots.cgroup).relative_to(annex.parent).parts[0] != annex.name
    assert annex.parent.name == "htcondor"
    limit = setting(vm, annex, "memory.max")

    vm.n1.run("systemctl daemon-reload")
    assert [login.cgroup for login in logins] == [str(annex)] * len(SSH)
    assert setting(vm, annex, "memory.max") == limit != "max"
    assert re.fullmatch(session, bystander.cgroup)


def test_an_annex_has_the_limits_of_the_jobs_slots_together(vm, two_slots, annex):
    assert setting(vm, annex, "memory.max") == str(2 * SLOT_MB << 20)
    assert limits(vm, annex) == doubled(limits(vm, two_slots.cgroup))
    assert use_memory(two_slots, SLOT_MB * 3 // 2) == 0


@pytest.mark.on_stock(scene=log_in_from_two_slots)
def test_f10_a_rank_over_the_limit_is_killed_and_the_owner_learns_why(vm, stock, two_slots, annex, bystander):
    assert stock["three slots' memory"] == 0
    assert use_memory(two_slots, 3 * SLOT_MB) == KILLED

    def events():
        return [json.loads(line)["event"] for line in vm.n1.read_file(JOURNAL).split("\n")[:-1]]

    wait_for(lambda: "oom" in events(), "the journal to have the kill", vm.patience / 2)
    story = vm.n1.run(f"condor-tether explain {two_slots.job.id}", user="alice", check=False).stdout
    assert any("n1" in line and f"{2 * SLOT_MB} M" in line and "memory" in line for line in story.splitlines()), story
    wait_for(lambda: two_slots.job.ad().get("ChirpTetherOomKills"), "the job ad to count the kill", vm.patience / 2)
    assert is_alive(vm, two_slots.pid)
    assert bystander.alive


def test_the_emergency_switch_lifts_the_limits_until_it_is_reset(vm, two_slots, annex):
    def current():
        return setting(vm, annex, "memory.max"), setting(vm, annex, "cpu.weight")

    before = current()
    assert before[0] != "max"
    vm.n1.run("condor-tether off")
    try:
        assert current() == ("max", "100")
    finally:
        vm.n1.run("condor-tether on")
    wait_for(lambda: current() == before, "the limits to return", vm.patience / 2)


def test_with_memory_confined_slots_and_annex_together_stay_within_the_request(vm, two_slots, annex, bystander):
    hold = "dd if=/dev/zero bs={}M count=1 iflag=fullblock | sleep {}; exit ${{PIPESTATUS[0]}}"
    two_slots.run(f"({hold.format(SLOT_MB * 3 // 4, 600)}) >/dev/null 2>&1 &")
    over, within, broken_pipe = SLOT_MB * 3 // 2, SLOT_MB // 2, 128 + 13

    def hold_in_annex(megabytes):
        return two_slots.attempt(f"{SSH['key']} '{hold.format(megabytes, 8)}'")[0]

    assert hold_in_annex(over) == broken_pipe
    vm.n1.configure("TETHER_CONFINE = memory")
    try:
        assert hold_in_annex(within) == broken_pipe
        assert hold_in_annex(over) == KILLED
        wait_for(lambda: setting(vm, annex, "memory.max") == str(2 * SLOT_MB << 20), "the whole limit", vm.patience / 2)
    finally:
        vm.n1.configure(None)
    assert is_alive(vm, two_slots.pid)
    assert bystander.alive
