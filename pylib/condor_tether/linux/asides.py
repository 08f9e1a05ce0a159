"""Work that is good to have, and that a signal must not depend on."""

from __future__ import annotations

import logging
import threading
import time
from typing import Callable, Generic, TypeVar

T = TypeVar("T")


class Aside(Generic[T]):
    """Runs in a thread of its own. Until it has returned, and if it fails, its `result` is the default."""

    def __init__(self, work: Callable[[], T], default: T) -> None:
        self.result, self._began = default, time.monotonic()
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # no thread can be had
            self._began = -float("inf")

    def wait(self, seconds: float) -> T:
        """Until it is done, or has had that long since it began."""
        if (left := self._began + seconds - time.monotonic()) > 0:
            self._thread.join(left)
        return self.result

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self.result = work()
        except Exception as error:  # noqa: BLE001 - it reads what users make
            logging.getLogger("tether").warning("a look at processes that are being ended failed: %r", error)
