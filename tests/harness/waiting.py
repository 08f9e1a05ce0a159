"""Polling, and doing one thing to several hosts at once."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class SceneNotReached(TimeoutError):
    """A job did not get to where a test needs it. The dedicated scheduler now and then loses or holds on to one."""


def wait_for(condition: Callable[[], T], what: str, timeout: float = 30) -> T:
    """Poll until the condition gives a true value, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        if asked > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        # Where asking is costly, as under emulation, leave most of the CPU to what we wait for.
        time.sleep(max(pause, min(2 * (time.monotonic() - asked), timeout / 15)))
        pause = min(pause * 1.5, max(0.1, timeout / 1000))


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor() as executor:
        return list(executor.map(action, items))
