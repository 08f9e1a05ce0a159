"""The shipped config leaves a job's own cgroup, limits and output as they are on stock HTCondor."""

import re

import pytest

from vm.stage import SSH, Puppet, doubled, limits

DESCRIBE = f"""
cgroup=$(cut -d: -f3 /proc/self/cgroup)
echo "$cgroup" >slot
{SSH["key"]} cut -d: -f3 /proc/self/cgroup >login
# The limits are on the job's cgroup or, from HTCondor 24.8.1, on the one above it.
cd "/sys/fs/cgroup$cgroup"
grep . {{.,..}}/{{memory.{{max,high,swap.max,oom.group}},cpu.weight}} >"$OLDPWD/limits"
echo finished
"""


def run_with_file_transfer(vm):
    job = vm.submit(DESCRIBE, should_transfer_files="YES")
    ad = job.wait_done()
    assert (ad["ExitCode"], ad["NumJobStarts"], job.output()) == (0, 1, "finished\n")
    return {name: job.read(name).strip() for name in ("slot", "login", "limits")}


@pytest.mark.on_stock(scene=run_with_file_transfer)
def test_a_vanilla_job_keeps_its_cgroup_limits_and_output_and_its_login_stays_in_its_users_slice(vm, stock, bystander):
    assert f"memory.max:{128 << 20}" in stock["limits"]
    assert stock["login"].startswith("/user.slice/")

    seen = run_with_file_transfer(vm)
    assert re.sub(r"slot\d+", "slot", seen["slot"]) == re.sub(r"slot\d+", "slot", stock["slot"])
    assert seen["limits"] == stock["limits"]
    assert seen["login"].startswith(stock["login"].rpartition("/")[0] + "/condor-tether/tether_")


CUSTOM = """STARTER.BASE_CGROUP = batch
STARTER.CGROUP_MEMORY_LIMIT_POLICY = custom
SLOT_TYPE_1.CGROUP_HARD_MEMORY_LIMIT_EXPR = 200
CGROUP_LOW_MEMORY_LIMIT = 50
STARTER.DISABLE_SWAP_FOR_JOB = {}
"""


def test_an_annexs_cgroup_files_are_its_slots_under_a_custom_policy_with_prefixes(vm):
    no_swap = vm.suite == "trixie"  # the opposite of each version's default
    vm.n1.configure(CUSTOM.format(no_swap))
    try:
        puppet = Puppet(vm, machine_count=2)
        slot, annex = puppet.cgroup, puppet.leave().cgroup
        assert "/batch/" in slot and "tether_" not in slot
        of_slot = limits(vm, slot)
        assert (of_slot["memory.max"], of_slot["memory.low"]) == (str(200 << 20), str(50 << 20))
        assert of_slot["memory.swap.max"] == ("0" if no_swap else "max")
        assert limits(vm, annex) == doubled(of_slot)
        puppet.remove()
    finally:
        vm.n1.configure(None)
