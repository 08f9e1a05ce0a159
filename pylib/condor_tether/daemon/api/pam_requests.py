"""Where logins wait to be attributed: a folder for root alone, which a shell can use with no other program.

`hooks/announce` writes the user and SSH_CONNECTION, each with a NUL after it, to a file named by its pid. The answer is
a line in the pipe that is its descriptor 3. A request stays until it is answered, so it outlives a restart of ours.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import stat
from collections.abc import Coroutine
from typing import Any, Callable

from ...client.channel import DEADLINE, RUN_DIR
from ...errors import TetherError
from ...handles import Pid
from ...linux import libc, processes
from ...linux.processes import Process
from ...tasks import Supervisor, log

FOLDER = f"{RUN_DIR}/lobby"
OPEN_SIGN = f"{FOLDER}.open"
_IN_CLOSE_WRITE = 0x8


class PamRequests:
    def __init__(
        self, announce: Callable[[Process, str, str], Coroutine[Any, Any, str]], supervisor: Supervisor
    ) -> None:
        """`announce` takes the helper, the user and the connection."""
        self._announce, self._supervisor = announce, supervisor
        self._descriptors = contextlib.ExitStack()
        self._serving: set[str] = set()

    def open(self) -> None:
        try:
            os.makedirs(FOLDER, mode=0o700, exist_ok=True)
            self.close()
            events = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            self._descriptors.callback(os.close, events)
            libc.call("inotify_add_watch", events, os.fsencode(FOLDER), _IN_CLOSE_WRITE)
            asyncio.get_running_loop().add_reader(events, self._admit, events)
            self._descriptors.callback(asyncio.get_running_loop().remove_reader, events)
            self._descriptors.callback(os.close, folder := os.open(FOLDER, os.O_PATH))
            os.symlink(f"/proc/{os.getpid()}/fd/{folder}", OPEN_SIGN)
        except OSError as error:
            log.warning("logins will take the slower way, by the socket: cannot watch %s: %s", FOLDER, error.strerror)
        else:
            self._admit(events)

    def close(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(OPEN_SIGN)
        self._descriptors.close()

    def _admit(self, events: int) -> None:
        with contextlib.suppress(OSError):
            os.read(events, 1 << 16)
        with contextlib.suppress(OSError):  # the helpers go on after their deadline, and the sweep finds their logins
            for name in set(os.listdir(FOLDER)) - self._serving:
                helper = _helper(name)
                fields = os.fsdecode(processes.read(f"{FOLDER}/{name}")).split("\0")
                if not helper:
                    _remove(name)
                elif len(fields) == 3:  # otherwise it is still being written
                    self._serving.add(name)
                    self._supervisor.start(self._serve(name, helper, *fields[:2]))

    async def _serve(self, name: str, helper: Process, user: str, connection: str) -> None:
        try:
            if _tell(helper.pid, b""):
                work = self._supervisor.start(self._announce(helper, user, connection), expected=(TetherError, OSError))
                while not (await asyncio.wait([work], timeout=DEADLINE / 2))[0]:
                    _tell(helper.pid, b"pending\n")
                _tell(helper.pid, os.fsencode("" if work.exception() else work.result()) + b"\n")
        except PermissionError as error:
            # Denied, perhaps by SELinux. Every later login would wait out its deadline too.
            if processes.alive(helper.pid):
                log.warning("logins will take the slower way, by the socket: cannot answer a helper: %s", error)
                self.close()
        except OSError as error:
            log.warning("cannot answer a helper: %s", error)
        finally:
            _remove(name)
            self._serving.remove(name)


def _helper(name: str) -> Process | None:
    """A request can outlast its writer, whose number is then reused."""
    process = processes.look(int(name)) if name.isascii() and name.isdigit() else None
    is_helper = process and process.name == "announce" and not process.dead and processes.real_uid(int(name)) == 0
    return process if is_helper else None


def _remove(name: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(f"{FOLDER}/{name}")


def _tell(helper: Pid, line: bytes) -> bool:
    """False if the helper has stopped waiting."""
    with contextlib.suppress(FileNotFoundError, BrokenPipeError), contextlib.ExitStack() as descriptors:
        found = os.open(f"/proc/{helper.number}/fd/3", os.O_PATH)
        descriptors.callback(os.close, found)
        if processes.alive(helper) and stat.S_ISFIFO(os.fstat(found).st_mode):
            pipe = os.open(f"/proc/self/fd/{found}", os.O_WRONLY | os.O_NONBLOCK)
            descriptors.callback(os.close, pipe)
            os.write(pipe, line)
            return True
    return False
