from dataclasses import dataclass


@dataclass(frozen=True)
class Pid:
    """Names one process for good: its number can be reused, but not with the same start time."""

    number: int
    start: int  # clock ticks since boot
