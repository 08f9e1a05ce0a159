"""Which files HTCondor's configuration comes from, and which line sets a knob. The bindings do not tell."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from pathlib import Path

from ..errors import TetherError

NOWHERE = "an unknown file"


def config_val(*arguments: str, seconds: float = 60) -> subprocess.CompletedProcess[str]:
    command = ["condor_config_val", *arguments]
    try:
        return subprocess.run(command, capture_output=True, errors="surrogateescape", timeout=seconds)
    except FileNotFoundError:
        raise TetherError(f"{command[0]} is not on PATH. Install HTCondor first.") from None
    except subprocess.TimeoutExpired:
        raise TetherError(f"`{' '.join(command)}` hangs. Run it yourself to see why.") from None


def files(seconds: float = 60) -> list[Path]:
    """In the order that HTCondor reads them, but that an included file can come before the one that includes it."""
    done = config_val("-config", seconds=seconds)
    if done.returncode:
        reason = " ".join((done.stderr + done.stdout).split())
        raise TetherError(f"HTCondor cannot read its configuration: {reason.rstrip('.')}. Correct that first.")
    named = (line.strip() for line in done.stdout.split("\n") if line[:1].isspace())
    return list(dict.fromkeys(Path(name) for name in named if os.path.isfile(name)))


def definition(name: str, *view: str) -> tuple[str, str]:
    """The name that counts, with its prefix, and the file and line that last set it. `view` says for which daemon."""
    shown = ""
    with contextlib.suppress(OSError, TetherError):
        # It fails for a knob that is set to nothing, and still tells where.
        shown = config_val(*view, "-verbose", name, seconds=20).stdout
    used = re.search(rf"^(?: # raw: )?(\S+\.{re.escape(name)}) @?=", shown, re.MULTILINE | re.IGNORECASE)
    place = re.search(r"^ # at: (.*)", shown, re.MULTILINE)
    return used[1] if used else name, place[1] if place else NOWHERE


def where_set(name: str, subsystem: str = "TOOL") -> str:
    return definition(name, "-subsystem", subsystem)[1]
