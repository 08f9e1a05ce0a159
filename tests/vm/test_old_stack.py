"""One suite's main VM is as old as EL9, so that suite's other tests run on it. Here is the proof, and what it lacks."""

import pytest

from harness import wait_for
from harness.image import OLD_SUITE
from vm.stage import OVER_A_MASTER, Puppet, own_process, setting

pytestmark = pytest.mark.suites(OLD_SUITE)

# Each process ignores SIGTERM, and lives only until it has started the next.
HOPPER = "{ setsid perl -e '$SIG{TERM} = IGNORE; sleep 1 until fork' </dev/null >/dev/null 2>&1 & }"


def test_the_kernel_and_systemd_are_as_old_as_el9s(vm):
    assert vm.n1.read_file("/proc/sys/kernel/osrelease").startswith("5.10.")
    assert vm.n1.run("systemctl show --value --property Version").stdout.startswith("252.")


def test_with_no_cgroup_kill_a_jobs_logins_and_sessions_end_and_hers_on_the_same_master_stays(vm, bystander):
    hers, puppet = own_process(vm, through=OVER_A_MASTER), Puppet(vm)
    login, session = puppet.leave(first=f"{HOPPER} && trap '' TERM"), puppet.leave(through=OVER_A_MASTER)
    annex = login.cgroup
    assert (session.cgroup, session.connection) == (annex, hers.connection)
    assert "populated 1" in setting(vm, annex, "cgroup.events")
    assert setting(vm, annex, "cgroup.freeze") == "0"
    assert vm.n1.run(f"test -e /sys/fs/cgroup{annex}/cgroup.kill", check=False).returncode == 1

    puppet.job.remove()
    wait_for(lambda: setting(vm, annex, "cgroup.procs") is None, "the annex to go", vm.patience)
    assert [process.alive for process in (login, session, hers, bystander)] == [False, False, True, True]
    vm.n1.run("ssh -S control -O exit n1", user="alice")
