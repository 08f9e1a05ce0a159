"""The shipped config leaves a job's own cgroup, limits and output as they are on stock HTCondor."""

import re

import pytest

from vm.stage import SSH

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
def test_a_vanilla_job_keeps_its_cgroup_limits_and_output_and_gets_its_login_back(vm, stock, bystander):
    assert f"memory.max:{128 << 20}" in stock["limits"]
    assert stock["login"].startswith("/user.slice/")

    seen = run_with_file_transfer(vm)
    assert re.sub(r"slot\d+", "slot", seen["slot"]) == re.sub(r"slot\d+", "slot", stock["slot"])
    assert seen["limits"] == stock["limits"]
    assert seen["login"] == seen["slot"]
