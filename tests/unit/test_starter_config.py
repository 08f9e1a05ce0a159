"""A login's variables, for rules that the pool tests' slots do not have."""

from pathlib import Path

import pytest

from condor_tether.condor import attributes, summary
from condor_tether.condor.starter_config import StarterConfig, variables
from condor_tether.ownership.model.records import Attempt, Usage
from condor_tether.ownership.model.resources import Gpus
from unit.rig import JOB

CUDA, NVIDIA, ASSIGNED = "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "_CONDOR_AssignedGPUs"
TWO = Gpus(("CUDA1", "CUDA3"), ("GPU-a", "GPU-b"))


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (CUDA, {CUDA: "1,3"}),
        ("MINE", {"MINE": "CUDA1,CUDA3"}),
        (f"A=/(CUDA|OCL)//, {CUDA}=///", {"A": "1,3", CUDA: "1,3"}),
        ("A=|CUDA(.)|/dev/$1| B=/OCL//", {"A": "/dev/1,/dev/3", "B": "CUDA1,CUDA3"}),
        ("A=/(//", {}),
    ],
)
def test_the_sites_rules_name_the_gpus(rules, expected):
    assert variables(StarterConfig(gpu_rules=rules), 0, TWO) == {**expected, ASSIGNED: "CUDA1,CUDA3"}


def test_slots_without_a_gpu_say_so_only_on_a_node_that_has_some():
    config = StarterConfig(thread_variables=["N"], gpu_rules=CUDA, no_gpu="10000", uuid_variables=[NVIDIA, CUDA])
    assert variables(config, 3, None) == {"N": "3"}
    assert variables(config, 3, Gpus()) == {"N": "3", CUDA: "10000", ASSIGNED: "10000", NVIDIA: "none"}
    assert variables(config, 3, TWO)[CUDA] == "GPU-a,GPU-b"


def test_b16_the_config_makes_room_for_each_of_our_job_attributes():
    ours = len(
        {*attributes.of_attempt(Attempt("id", JOB, "a"), {"a": Usage(ssh_seconds=1, ended=1)}), summary.ATTRIBUTE}
    )
    config = (Path(__file__).parents[2] / "condor_config.d/tether.conf").read_text()
    assert f"_MAX_ATTRS)) + {ours}\n" in config
    assert f"_MAX_ATTRS) + {len(attributes.stock_usage(Usage(), 0, (0, 0)))}\n" in config
