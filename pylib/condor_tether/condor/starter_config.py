"""What the configuration has a starter do to its job, and the variables that it gives a slot."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field

from ..knobs import read_boolean
from ..ownership.model.resources import Gpus, SlotRules

# NAME, or NAME=/pattern/replacement/ with any character for the slash.
_RULE = re.compile(r"[\s,]*(\w+)(?:=\s*(\S)(.*?)\2(.*?)\2|\s*$)")
_CUDA, _NVIDIA = "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"


@dataclass
class StarterConfig:
    base_cgroup: str = ""
    slot_rules: SlotRules = field(default_factory=SlotRules)
    thread_variables: list[str] = field(default_factory=list)
    gpu_rules: str = ""
    no_gpu: str = ""  # stands for the ids in a slot that has none
    uuid_variables: list[str] = field(default_factory=list)


def load() -> StarterConfig:
    from .bindings import evaluate, htcondor, param

    def value(name: str) -> str:
        return param(f"STARTER.{name}" if f"STARTER.{name}" in htcondor.param else name)

    def is_true(name: str, default: bool = False) -> bool:
        with contextlib.suppress(ValueError):
            return read_boolean(evaluate(value(name)))
        return default

    version = tuple(map(int, re.findall(r"\d+", htcondor.version())[:3]))
    base = value("BASE_CGROUP")
    private = [
        *re.findall(r"/[\w/]+", value("MOUNT_UNDER_SCRATCH")),
        *["/dev/shm"] * is_true("MOUNT_PRIVATE_DEV_SHM", True),
    ]
    slot_rules = SlotRules(
        limits_cpu=bool(base),
        limits_memory=bool(base) and (value("CGROUP_MEMORY_LIMIT_POLICY") or "hard") == "hard",
        limits_swap=is_true("DISABLE_SWAP_FOR_JOB"),
        hides_gpus=bool(base) and is_true("STARTER_HIDE_GPU_DEVICES", True),
        pins_cpus=is_true("ASSIGN_CPU_AFFINITY") or is_true("ENFORCE_CPU_AFFINITY"),
        private_folders=tuple(path for path in ("/tmp", "/var/tmp", "/dev/shm") if path in private),
    )
    by_uuid = [_NVIDIA, _CUDA] if _sets_cuda_by_uuid(version) else [_NVIDIA]
    return StarterConfig(
        base_cgroup=base,
        slot_rules=slot_rules,
        thread_variables=re.findall(r"\w+", value("STARTER_NUM_THREADS_ENV_VARS")),
        gpu_rules=value("ENVIRONMENT_FOR_AssignedGPUs"),
        no_gpu=value("ENVIRONMENT_VALUE_FOR_UnAssignedGPUs"),
        uuid_variables=by_uuid if is_true("AUTO_SET_NVIDIA_VISIBLE_DEVICES", True) else [],
    )


def _sets_cuda_by_uuid(version: tuple[int, ...]) -> bool:
    return version >= {(24, 0): (24, 0, 14), (24, 12): (24, 12, 14), (25, 0): (25, 0, 3)}.get(version[:2], (25, 3, 1))  # type: ignore[arg-type]


def variables(config: StarterConfig, cpus: int, gpus: Gpus | None) -> dict[str, str]:
    """As a starter would set them for one slot with all these CPUs and GPUs."""
    found = dict.fromkeys(config.thread_variables if cpus else (), str(cpus))
    if gpus is None:
        return found
    if gpus.ids or config.gpu_rules:
        ids = list(gpus.ids) or re.findall(r"[^\s,]+", config.no_gpu)
        for name, separator, pattern, replacement in _RULE.findall(config.gpu_rules):
            with contextlib.suppress(re.error):
                found[name] = _by_rule(name, ids, pattern if separator else None, replacement)
        found["_CONDOR_AssignedGPUs"] = ",".join(ids)
    is_mig = _CUDA in config.uuid_variables and any(one.startswith("MIG-") for one in gpus.ids)
    uuids = ",".join(uuid.removeprefix("GPU-") if is_mig else uuid for uuid in gpus.uuids)
    found.update(dict.fromkeys(config.uuid_variables if uuids else config.uuid_variables[:1], uuids or "none"))
    return found


def _by_rule(name: str, ids: list[str], pattern: str | None, replacement: str) -> str:
    if not pattern and (name == _CUDA or (name == "GPU_DEVICE_ORDINAL" and pattern is None)):
        return re.sub(r"[^0-9,]", "", ",".join(ids))
    template = re.sub(r"\$([0-9])", r"\\g<\1>", replacement.replace("\\", "\\\\"))
    return ",".join(re.sub(pattern or "", template, one, count=1) for one in ids)
