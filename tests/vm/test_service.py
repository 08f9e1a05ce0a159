"""Faults of condor.service."""

import pytest

from harness import wait_for
from vm.stage import Puppet

PROGRAMS = ("condor_master", "condor_startd", "condor_starter")


def forget_jobs(vm):
    # By force, or the shadow would look for its starter for the whole lease.
    vm.n1.run("condor_rm -all; condor_rm -all -forcex", check=False)
    # A minute after its start, 23.9's schedd tries again to reconnect a parallel job, and crashes if that is gone.
    vm.n1.run(f"kill -KILL {min(vm.n1.condor_pids('condor_schedd'))}")
    vm.n1.wait_condor()


def crash_under_a_job(vm):
    """Kill HTCondor's worker side and our daemon at once, bring the service back, and give the job's login."""
    # It must not start again, or its new run would be a second reason to end the login.
    login = Puppet(vm, machine_count=1, requirements="NumJobStarts == 0").leave()
    cgroup = login.cgroup
    daemon = [process.pid for process in vm.n1.processes() if "tether/daemon" in process.args]
    assert bool(daemon) == ("/tether_" in cgroup)
    victims = [*daemon, *(pid for program in PROGRAMS for pid in vm.n1.condor_pids(program))]
    pids = " ".join(map(str, victims))
    # Stopped first, so that none of them sees another die.
    vm.n1.run(f"kill -STOP {pids} && kill -KILL {pids}")
    # On its own, systemd would wait a minute.
    vm.n1.run("systemctl restart condor", timeout=vm.patience)
    vm.n1.wait_condor()
    return login, cgroup


def login_survives(vm):
    login, _ = crash_under_a_job(vm)
    forget_jobs(vm)
    return login.alive


# Slow, and the unit is the same in both suites. Forky's VM has case E1 instead.
@pytest.mark.suites("trixie")
@pytest.mark.on_stock(scene=login_survives)
def test_f2_all_is_cleaned_when_the_service_is_back(vm, stock, bystander):
    assert stock is True
    login, annex = crash_under_a_job(vm)
    login.wait_ended()
    wait_for(lambda: vm.n1.read_file(f"/sys/fs/cgroup{annex}/cgroup.procs") is None, "the annex to go", vm.patience)
    assert bystander.alive
    forget_jobs(vm)

    # systemd has made the service's cgroups anew, and the node works as before.
    puppet = Puppet(vm, machine_count=1)
    login = puppet.leave()
    assert vm.n1.read_file(f"/sys/fs/cgroup{login.cgroup}/memory.max") == f"{128 << 20}\n"
    puppet.job.remove()
    login.wait_ended()
    assert bystander.alive
