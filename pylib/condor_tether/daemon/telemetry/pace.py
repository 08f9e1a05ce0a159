"""How often usage is measured: often enough for exact figures, and within a budget for the whole node."""

from __future__ import annotations

# The job ad's figure is as old as the last sample, so samples come at this share of the attempt's age.
STALENESS = 0.005
FASTEST, SLOWEST = 0.05, 2.0
REPORTS_A_SECOND = 200  # that one lead hears
# For attempts that are only in their own slots, where HTCondor counts too.
FASTEST_ALONE, SLOWEST_ALONE = 0.5, 60.0
# Beyond the first few, each such attempt lengthens the pause of all, up to that of a shadow's updates.
FEW, PAUSE_FOR_EACH, SLOWEST_IN_A_CROWD = 4, 4.0, 900.0
# Counting processes and memory may take this share of a core. Without a cgroup, CPU time depends on it too.
CENSUS_SHARE, LINEAGE_SHARE = 0.002, 0.02
FASTEST_CENSUS = 0.5
# The job ad has the CPU time of an attempt that is only in its own slots while it can be this much too low at most.
TOLERANCE = 0.02
LEAST_CPU_ALONE = FASTEST_ALONE / TOLERANCE


def after_sample(age: float, nodes: int) -> float:
    return max(min(max(STALENESS * age, FASTEST), SLOWEST), nodes / REPORTS_A_SECOND)


def after_sample_alone(age: float) -> float:
    return max(STALENESS * age, FASTEST_ALONE)


def in_a_crowd(awake: int) -> float:
    """The least pause. `awake`: how many of the node's attempts are being sampled."""
    return min(max(awake - FEW, 0) * PAUSE_FOR_EACH, SLOWEST_IN_A_CROWD)


def keeps_up(pause: float, age: float, cpu_seconds: float) -> bool:
    """Whether the figure would still be right if the job exited just before the next sample, after full work."""
    cores = max(1, cpu_seconds / max(age, 1))
    return pause * cores <= TOLERANCE * cpu_seconds


def after_census(age: float, cost: float, parts: int, by_lineage: bool) -> float:
    """Each of the node's runs and annexes gets an equal part of the share. A young one may overdraw, as it grows."""
    affordable = cost * parts / (LINEAGE_SHARE if by_lineage else CENSUS_SHARE)
    return max(FASTEST_CENSUS, min(affordable, age))
