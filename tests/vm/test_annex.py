"""Where logins go under systemd, and the limits that hold there."""

import json
import re
from pathlib import PurePosixPath

import pytest

from harness import USERS, wait_for
from vm.stage import KILLED, SSH, Puppet, doubled, fill, is_alive, limits, setting

JOURNAL = "/var/log/condor-tether/journal.jsonl"
SLOT_MB = 128
# Usage: hold MEGABYTES HOW. It keeps that much memory, after its caller has gone on, and prints its pid.
HOLD = """#!/usr/bin/python3 -IS
import mmap, os, sys, time
size, how = int(sys.argv[1]) << 20, sys.argv[2]
memory = mmap.mmap(-1, size, mmap.MAP_SHARED if how == "shared" else mmap.MAP_PRIVATE)
reader, writer = os.pipe()
if holder := os.fork():
    os.close(writer)
    os.read(reader, 1)
    sys.exit(print(holder))
os.setsid()
os.closerange(0, 3)
memory[:: mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)
if how == "freed":
    memory.madvise(mmap.MADV_FREE)
os.close(writer)
time.sleep(3600)
"""


def use_memory(puppet, megabytes):
    """The exit status of a remote process that fills a buffer of that size."""
    return puppet.attempt(f"{SSH['key']} '{fill(megabytes)}'")[0]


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
    assert annex.parent == PurePosixPath(bystander.cgroup).with_name("condor-tether")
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


def test_slots_and_annex_together_stay_within_the_request_and_only_what_is_over_it_is_killed(
    vm, two_slots, annex, bystander
):
    def hold(megabytes, how, through=""):
        return int(two_slots.run(f"{through} /usr/local/bin/hold {megabytes} {how}").split()[-1])

    def outlast_a_measurement(*pids):
        """Also of a job whose memory stands still. The VM's own clock counts."""
        two_slots.run("sleep 10")
        assert all(is_alive(vm, pid) for pid in pids)

    vm.n1.write("/usr/local/bin/hold", HOLD, 0o755)
    # Of the request's 256 MB, the slot seems to use 100 MB twice. But the kernel can take both back.
    two_slots.run("head -c 100M /dev/zero >cached && sync cached")
    freed, first = hold(100, "freed"), hold(170, "shared", SSH["key"])
    outlast_a_measurement(freed, first)

    in_slot = hold(100, "private")
    wait_for(lambda: not is_alive(vm, first), "the rank to be killed", vm.patience / 2)
    # The limit is back before the slot's memory is, so nothing that starts now can be killed for what is past.
    wait_for(lambda: setting(vm, annex, "memory.max") == str(2 * SLOT_MB << 20), "the whole limit", vm.patience / 2)
    assert is_alive(vm, in_slot)
    vm.n1.run(f"kill {in_slot}")
    second = hold(170, "private", SSH["key"])
    outlast_a_measurement(freed, second, two_slots.pid, bystander.pid)
