"""The directory where built things are kept between test runs, and the locks that guard it."""

from __future__ import annotations

import fcntl
import hashlib
import itertools
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

CACHE = Path(os.environ.get("TETHER_TEST_DIR") or "/var/cache/condor-tether-tests").absolute()
HARNESS = Path(__file__).resolve().parent
CHECKOUT = HARNESS.parent.parent


def progress(message: str) -> None:
    print(f"[harness] {message}", file=sys.stderr, flush=True)


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:10]


@contextmanager
def locked(path: Path, waiting_for: str) -> Iterator[None]:
    """Hold an flock, which the kernel releases however its holder ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(f"waiting for {waiting_for} ({path})")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def first_free(locks: Path, names: Sequence[str]) -> Iterator[str]:
    """Hold the lock of whichever name is free first."""
    locks.mkdir(parents=True, exist_ok=True)
    for turn, name in enumerate(itertools.cycle(names)):
        with (locks / name).open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if turn == len(names) - 1:
                    progress(f"waiting for {' or '.join(names)} to stop ({locks})")
                time.sleep(0.5 * (turn >= len(names)))
            else:
                yield name
                return
