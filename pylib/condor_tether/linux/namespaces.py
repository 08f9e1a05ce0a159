"""Network namespaces."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, TypeVar

from . import libc, processes

T = TypeVar("T")
NAMES = "/run/netns"


def of(number: int) -> str:
    return processes.link(number, "ns/net")


def foreign(numbers: Iterable[int]) -> dict[str, list[int]]:
    """Those of the processes that are not in our namespace, by theirs."""
    ours = of(os.getpid())
    found: dict[str, list[int]] = {}
    for number in numbers:
        if (namespace := of(number)) not in ("", ours):
            found.setdefault(namespace, []).append(number)
    return found


def inside(number: int, action: Callable[[], T]) -> T | None:
    """Call in that process's namespace, on a thread that ends there. None if the process is gone."""

    def enter() -> T | None:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/{number}/ns/net") as namespace:
            # pyroute2 makes this same call, after 17 ms of looking for the C library with ldconfig.
            libc.call("setns", namespace.fileno(), libc.CLONE_NEWNET)
            return action()
        return None

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter).result()


def named() -> dict[str, str]:
    """The name that `ip netns add` has given each. It keeps the namespace alive with no process in it."""
    found = {}
    with contextlib.suppress(FileNotFoundError):
        for entry in os.scandir(NAMES):
            status = entry.stat(follow_symlinks=False)
            if status.st_dev == os.stat("/proc/self/ns/net").st_dev:
                found[f"net:[{status.st_ino}]"] = entry.name
    return found
