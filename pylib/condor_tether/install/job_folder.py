"""The empty folder that ssh_config includes. HTCondor mounts a private one over it for each job."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

JOB_FOLDER = Path("/var/lib/condor-tether/job-ssh")
_PARTS = (JOB_FOLDER.parent, JOB_FOLDER)


def is_made() -> bool:
    return all(part.is_dir() and (part.stat().st_uid, part.stat().st_mode & 0o777) == (0, 0o755) for part in _PARTS)


def make() -> None:
    for part in _PARTS:
        part.mkdir(0o755, exist_ok=True)
        os.chown(part, 0, 0)
        part.chmod(0o755)


def remove() -> None:
    for part in reversed(_PARTS):
        with contextlib.suppress(OSError):  # the upper one may hold the off switch
            part.rmdir()
