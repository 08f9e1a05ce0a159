"""A node that has cgroup v1 only."""

import json

import pytest

from harness import VirtualMachine
from vm.stage import Puppet, own_process, wait_for_starters

# The systemd of forky no longer boots so.
pytestmark = pytest.mark.suites("trixie")


@pytest.fixture(scope="module")
def vm_v1(suite):
    with VirtualMachine(suite, cgroup_v1=True) as machine:
        yield machine


def test_e4_the_promise_holds_and_doctor_says_what_is_weaker(vm_v1):
    node = vm_v1.n1
    kinds = {line.split()[2] for line in node.read_file("/proc/1/mounts").splitlines()}
    assert kinds & {"cgroup", "cgroup2"} == {"cgroup"}

    puppet = Puppet(vm_v1, machine_count=1)
    leaked = puppet.leave()
    puppet.remove()
    wait_for_starters(vm_v1)
    assert leaked.alive

    vm_v1.install()
    node.run("condor-tether setup --mode enforce", timeout=vm_v1.patience)
    bystander = own_process(vm_v1)
    parallel, vanilla = Puppet(vm_v1, machine_count=1), Puppet(vm_v1)
    first, second = parallel.leave(), vanilla.leave()
    parallel.job.remove()
    first.wait_ended()
    assert second.alive
    vanilla.job.remove()
    second.wait_ended()
    assert bystander.alive

    report = json.loads(node.run("condor-tether doctor --json", timeout=vm_v1.patience).stdout)
    [finding] = [finding for finding in report["findings"] if finding["topic"] == "cgroups"]
    assert finding["level"] == "note"
    assert "no memory or CPU limit" in finding["text"]
