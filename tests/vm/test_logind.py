"""Living with logind and the user's own systemd."""

import time

import pytest

from harness import USERS, wait_for
from vm.stage import Puppet, own_process, wait_for_starters

SCOPE = f"XDG_RUNTIME_DIR=/run/user/{USERS['alice']} systemd-run --quiet --user --scope sh -c"
# Several times what logind takes to clear up after a user's last session.
LOGIND_DELAY = 6
EVERYTHING = {"semaphore", "shm", "runtime"}


def bobs_objects(vm):
    semaphores = [line.split() for line in vm.n1.read_file("/proc/sysvipc/sem").splitlines()[1:]]
    found = {
        "semaphore": any(int(fields[4]) == USERS["bob"] for fields in semaphores),
        "shm": vm.n1.read_file("/dev/shm/rank") is not None,
        "runtime": vm.n1.read_file(f"/run/user/{USERS['bob']}/rank") is not None,
    }
    return {name for name, there in found.items() if there}


def detach_a_rank_with_ipc(vm):
    """As bob, who has no other session to keep them."""
    puppet = Puppet(vm, user="bob", machine_count=1)
    rank = puppet.leave(first="ipcmk -S 1 && touch /dev/shm/rank $XDG_RUNTIME_DIR/rank")
    time.sleep(LOGIND_DELAY)
    seen = {"cgroup": rank.cgroup, "kept": bobs_objects(vm)}
    vm.n1.run(f"kill {rank.pid}")
    puppet.job.remove()
    # So RemoveIPC is at work, and nothing holds the session for longer than the rank needs it.
    wait_for(lambda: not bobs_objects(vm), "logind to remove bob's objects", vm.patience / 2)
    return seen


@pytest.mark.on_stock(scene=detach_a_rank_with_ipc)
def test_b10_a_detached_rank_keeps_its_ipc_objects(vm, stock):
    assert stock["kept"] == EVERYTHING
    seen = detach_a_rank_with_ipc(vm)
    assert "/tether_" in seen["cgroup"]
    assert seen["kept"] == EVERYTHING


def escape_into_a_user_scope(puppet):
    # Stock HTCondor lets any scope out of the slot's limits, but does end it if it has kept these variables.
    without_ancestry = "unset ${!_CONDOR_ANCESTOR_*}"
    # The scope is named from inside it, because the sweep may claim the process before we look.
    stray = puppet.leave(through=f"{without_ancestry}; {SCOPE}", first="cat /proc/self/cgroup >scope")
    assert f"/user@{USERS['alice']}.service/" in puppet.job.read("scope")
    return stray


def stray_survives(vm):
    puppet = Puppet(vm)
    stray = escape_into_a_user_scope(puppet)
    puppet.remove()
    wait_for_starters(vm)
    return stray.alive


@pytest.fixture
def _quick_sweeps(vm):
    vm.n1.configure("TETHER_SWEEP_INTERVAL = 1")
    yield
    vm.n1.configure(None)


# Slow, so it is played once. Trixie's VM has case F2 instead.
@pytest.mark.suites("forky")
@pytest.mark.usefixtures("_quick_sweeps")
@pytest.mark.on_stock(scene=stray_survives)
def test_e1_a_scope_started_from_a_slot_is_claimed_and_ends_with_the_job(vm, stock, bystander):
    assert stock is True
    own_scope = own_process(vm, through=SCOPE)
    puppet = Puppet(vm)
    stray = escape_into_a_user_scope(puppet)
    wait_for(lambda: "/htcondor/" in stray.cgroup, "the sweep to claim the stray", vm.patience / 2)
    puppet.job.remove()
    stray.wait_ended()
    assert own_scope.cgroup.startswith("/user.slice/")
    assert bystander.alive
