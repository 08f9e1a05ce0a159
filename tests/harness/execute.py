"""Runs a command to its end. The VM's agent runs this too, so it imports nothing of the harness."""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
from typing import IO, NamedTuple


class Outcome(NamedTuple):
    status: int | None  # None after a timeout
    stdout: str
    stderr: str


class Group(subprocess.Popen):
    """A process in a session of its own. Signals go to its whole process group, and so past nsenter."""

    def __init__(self, command: list[str], **options: object) -> None:
        super().__init__(command, start_new_session=True, **options)

    def send_signal(self, signal: int) -> None:
        # Until it is reaped, its id cannot be reused.
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def execute(command: list[str], stdin: str, timeout: float) -> Outcome:
    # Files rather than pipes, which a child left in the background would hold open.
    with _memory_file(stdin) as source, _memory_file() as stdout, _memory_file() as stderr:
        process = Group(command, stdin=source, stdout=stdout, stderr=stderr)
        try:
            status = process.wait() if _exits(process.pid, timeout) else None
        finally:
            process.kill()
            process.wait()
        return Outcome(status, _content(stdout), _content(stderr))


def _exits(pid: int, timeout: float) -> bool:
    """Popen's own wait polls when it has a timeout, and so is up to 50 ms late."""
    with open(os.pidfd_open(pid), "rb", buffering=0) as process:
        return bool(select.select([process], [], [], timeout)[0])


def _memory_file(content: str = "") -> IO[bytes]:
    file = os.fdopen(os.memfd_create("harness"), "a+b", buffering=0)
    file.write(encode(content))
    file.seek(0)
    return file


def _content(file: IO[bytes]) -> str:
    return decode(os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0))
