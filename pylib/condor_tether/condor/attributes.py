"""The attributes that we put into ads."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Union

from ..ownership.records import Attempt, Usage
from ..text import ad_literal

Attributes = Mapping[str, Union[str, float, bool]]


def of_attempt(attempt: Attempt, usage: Usage) -> Attributes:
    return {
        "TetherAttempt": attempt.id,
        "TetherStarted": attempt.job.started,
        "TetherNodes": 1 + len(attempt.reports),
        "TetherCpuSeconds": round(float(usage.cpu_seconds), 2),
        "TetherPeakMemoryMB": math.ceil(usage.peak_memory / 2**20),
        "TetherProcesses": usage.processes,
        "TetherPeakProcesses": usage.peak_processes,
        "TetherZombies": usage.zombies,
        "TetherOomKills": usage.oom_kills,
        "TetherStalled": attempt.stalled,
        "TetherNotice": usage.notice[:200],
    }


def for_job_ad(attributes: Attributes) -> dict[str, str]:
    """A starter takes updates only to names that start with "Chirp"."""
    return {f"Chirp{name}": ad_literal(value) for name, value in attributes.items()}


def lines(attributes: Attributes) -> str:
    return "".join(f"{name} = {ad_literal(value)}\n" for name, value in attributes.items())
