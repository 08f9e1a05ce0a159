"""What HTCondor gives a slot, and what we give an annex in its likeness."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional


@dataclass(frozen=True)
class Limits:
    """A slot's size. Zero is no limit."""

    memory_mb: int = 0
    cpus: int = 0


@dataclass(frozen=True)
class Gpus:
    ids: tuple[str, ...] = ()  # as in AssignedGPUs
    uuids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Controls:
    """A cgroup's files. The defaults limit nothing."""

    memory_max: Optional[int] = None
    memory_low: int = 0
    swap_max: Optional[int] = None
    cpu_weight: int = 0


@dataclass(frozen=True)
class Grant:
    """What the kernel shows of a slot's first process."""

    controls: Controls = Controls()
    hides_devices: bool = False
    affinity: tuple[int, ...] = ()  # empty unless it was seen before the job's own code ran, which may narrow it
    oom_score: int = 0
    assigned: dict[str, str] = field(default_factory=dict)  # the variables of the resources that the slot has
    unassigned: dict[str, str] = field(default_factory=dict)  # those that say that it has none of a resource


@dataclass(frozen=True)
class Share:
    """One of a job's slots."""

    slot_id: int
    limits: Limits
    gpus: Optional[Gpus] = None  # None where HTCondor hands out no GPUs
    grant: Optional[Grant] = None  # None until its run has been seen
    started: bool = False  # if there is no grant by then, none will come


@dataclass(frozen=True)
class Confinement:
    """The defaults confine nothing."""

    controls: Controls = Controls()
    gpus: Optional[tuple[str, ...]] = None  # the UUIDs of those that are not hidden
    affinity: tuple[int, ...] = ()
    oom_score: int = 0


@dataclass(frozen=True)
class Resource:
    """A kind of which a starter tells its job, in these variables, which ones its slot has."""

    name: str  # in lower case
    variables: tuple[str, ...]
    unassigned: str = ""  # stands for the ids in a slot that has none


@dataclass(frozen=True)
class SlotRules:
    """What HTCondor's config says that it does to slots. It counts until a slot's run shows what was done."""

    base_cgroup: str = ""  # without one, it limits nothing
    limits_memory: bool = False
    limits_swap: bool = False
    hides_gpus: bool = False
    pins_cpus: bool = False
    private_folders: tuple[str, ...] = ()
    resources: tuple[Resource, ...] = ()
