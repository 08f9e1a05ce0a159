"""Be told when a process exits."""

from __future__ import annotations

import asyncio
import os
from typing import Callable

from ..linux import processes
from ..pids import Pid


def on_exit(pid: Pid, callback: Callable[[], None]) -> None:
    """Callbacks come in the order in which the processes exited."""
    loop = asyncio.get_running_loop()
    pidfd = processes.open_pidfd(pid)
    if pidfd is None:
        loop.call_soon(callback)
        return

    def exited() -> None:
        loop.remove_reader(pidfd)
        os.close(pidfd)
        callback()

    loop.add_reader(pidfd, exited)
