"""Living with logind and the user's own systemd."""

import time
from shlex import quote

import pytest

from harness import USERS, wait_for
from scenes import journal
from vm.stage import KILLED, SSH, Puppet, fill, own_process, set_knobs, setting, wait_for_starters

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


def test_a_jobs_login_keeps_its_users_limits_in_each_mode_and_after_logind_has_cleared_up(vm, bystander):
    """As bob, whose slice systemd removes after each logout, with an annex that is empty."""
    users, ssh = f"user-{USERS['bob']}.slice", SSH["key"]
    # It prints how many processes it could start.
    fork = "perl -e '$n++, $p || sleep(2) && exit while $n < 60 and defined($p = fork); print $n; 1 while wait > 0'"

    def limited(run):
        return run(f"{ssh} '{fill(100)}'; echo $?").split()[-1], int(run(f"{ssh} {quote(fork)}").split()[-1]) < 40

    def wait_for_logind():
        wait_for(lambda: setting(vm, f"/user.slice/{users}", "pids.max") is None, "bob's slice to go", vm.patience)

    vm.n1.run(f"systemctl set-property --runtime {users} MemoryMax=80M TasksMax=40")
    puppet = Puppet(vm, user="bob")
    try:
        on_stock = limited(lambda line: vm.n1.run(line, user="bob", timeout=vm.patience).stdout)
        assert on_stock == (str(KILLED), True)
        assert limited(puppet.run) == on_stock
        puppet.attempt(f"{ssh} 'ulimit -t 3; while :; do :; done'")
        wait_for_logind()

        # The shell's word of the kill could arrive after the rank's pid.
        rank = puppet.leave(first="{ (ulimit -t 2; while :; do :; done); } 2>/dev/null; true")
        assert rank.cgroup.startswith(f"/user.slice/{users}/condor-tether/tether_")
        assert setting(vm, rank.cgroup, "memory.max") == str(128 << 20)
        set_knobs(vm, "TETHER_MODE = audit")
        assert limited(puppet.run) == on_stock
    finally:
        set_knobs(vm, None)
        vm.n1.run(f"systemctl set-property --runtime {users} MemoryMax=infinity TasksMax=33%")

    # As under KillUserProcesses=yes, which stops the session, its placeholder and then the slice.
    vm.n1.run("loginctl terminate-user bob")
    if vm.old:  # systemd 252 leaves alone a session that has logged out
        vm.n1.run(f"cd /sys/fs/cgroup/user.slice/{users} && systemctl stop $(ls -d session-*.scope)")
    wait_for(lambda: vm.n1.run(f"systemctl is-active {users}", check=False).returncode, "bob's logout", vm.patience)
    vm.n1.run("systemctl daemon-reload", timeout=vm.patience)
    assert (rank.alive, setting(vm, rank.cgroup, "memory.max")) == (True, str(128 << 20))
    puppet.remove()
    rank.wait_ended()
    [usage] = wait_for(lambda: journal(vm.n1, puppet.job, "usage"), "the job's usage", vm.patience)
    assert (usage["cpu_seconds"] > 3 + 2, usage["oom_kills"]) == (True, 0)
    assert bystander.alive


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
    wait_for(lambda: "/tether_" in stray.cgroup, "the sweep to claim the stray", vm.patience / 2)
    puppet.job.remove()
    stray.wait_ended()
    assert own_scope.cgroup.startswith("/user.slice/")
    assert bystander.alive
