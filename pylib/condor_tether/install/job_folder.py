"""The empty folder that ssh_config includes, and the file that sends a job's ticket.

HTCondor mounts a private folder over the empty one for each job. There the wrapper makes a link that leads to the file.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

JOB_FOLDER = Path("/var/lib/condor-tether/job-ssh")
TICKET_FILE = JOB_FOLDER.with_name("ticket.conf")
_SEND_TICKET = "SendEnv CONDOR_TETHER_TICKET_*\n"
_PARTS = (JOB_FOLDER.parent, JOB_FOLDER)


def is_made() -> bool:
    modes = {**dict.fromkeys(_PARTS, 0o755), TICKET_FILE: 0o644}
    return all(it.exists() and (it.stat().st_uid, it.stat().st_mode & 0o777) == (0, modes[it]) for it in modes)


def make() -> None:
    for part in _PARTS:
        part.mkdir(0o755, exist_ok=True)
        os.chown(part, 0, 0)
        part.chmod(0o755)
    # ssh fails on a file that it cannot read, so this one appears with its mode.
    (new := TICKET_FILE.with_suffix(".new")).write_text(_SEND_TICKET)
    new.chmod(0o644)
    new.replace(TICKET_FILE)


def remove() -> None:
    TICKET_FILE.unlink(missing_ok=True)
    for part in reversed(_PARTS):
        with contextlib.suppress(OSError):  # the upper one may hold the off switch
            part.rmdir()
