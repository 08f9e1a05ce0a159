"""What the configuration has a starter do to its job."""

from __future__ import annotations

import re
from typing import Callable

from ..ownership.model.resources import Resource, SlotRules

# NAME, or NAME=/pattern/replacement/ with any character for the slash.
_RULE = re.compile(r"(\w+)(?:=\s*(\S).*?\2.*?\2|\s*$)")
_RULES_KNOB = re.compile(r"(?:\w+\.)*ENVIRONMENT_FOR_Assigned(\w+)", re.IGNORECASE)


def load(is_true: Callable[[str, bool], bool]) -> SlotRules:
    from .bindings import htcondor, param

    def knob(name: str) -> str:
        return f"STARTER.{name}" if f"STARTER.{name}" in htcondor.param else name

    # The starter sets these two for GPUs whatever the rules say.
    variables = {"gpus": ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"]}
    for rules in filter(None, map(_RULES_KNOB.fullmatch, htcondor.param)):
        variables.setdefault(rules[1].lower(), []).extend(name for name, _ in _RULE.findall(param(rules[0])))
    base, private = param(knob("BASE_CGROUP")), re.findall(r"/[\w/]+", param(knob("MOUNT_UNDER_SCRATCH")))
    private += ["/dev/shm"] * is_true(knob("MOUNT_PRIVATE_DEV_SHM"), True)
    return SlotRules(
        base_cgroup=base,
        limits_memory=bool(base) and (param(knob("CGROUP_MEMORY_LIMIT_POLICY")) or "hard") == "hard",
        limits_swap=is_true(knob("DISABLE_SWAP_FOR_JOB"), False),
        hides_gpus=bool(base) and is_true(knob("STARTER_HIDE_GPU_DEVICES"), True),
        pins_cpus=any(is_true(knob(f"{how}_CPU_AFFINITY"), False) for how in ("ASSIGN", "ENFORCE")),
        private_folders=tuple(path for path in ("/tmp", "/var/tmp", "/dev/shm") if path in private),
        resources=tuple(
            Resource(name, tuple(names), param(knob(f"ENVIRONMENT_VALUE_FOR_UnAssigned{name}")))
            for name, names in variables.items()
        ),
    )
