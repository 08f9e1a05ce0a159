"""HTCondor's configuration as its files say now, and as each daemon sees it.

The bindings read it once, as a tool, and abort on a syntax error. So this asks condor_config_val.
"""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

from ..condor.config import where_set
from ..errors import TetherError

place = where_set


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, errors="surrogateescape", timeout=60)
    except FileNotFoundError:
        raise TetherError(f"{command[0]} is not on PATH. Install HTCondor first.") from None
    except subprocess.TimeoutExpired:
        raise TetherError(f"`{' '.join(command)}` hangs. Run it yourself to see why.") from None


def files() -> list[Path]:
    """The files in the order that HTCondor reads them."""
    done = _run("condor_config_val", "-config")
    if done.returncode:
        reason = " ".join((done.stderr + done.stdout).split())
        raise TetherError(f"HTCondor cannot read its configuration: {reason.rstrip('.')}. Correct that first.")
    named = (line.strip() for line in done.stdout.split("\n") if line[:1].isspace())
    return list(dict.fromkeys(Path(name) for name in named if os.path.isfile(name)))


def value(name: str, subsystem: str = "TOOL") -> str:
    done = _run("condor_config_val", "-subsystem", subsystem, name)
    return "" if done.returncode else done.stdout.strip()


def words(name: str, subsystem: str = "TOOL") -> list[str]:
    return value(name, subsystem).replace(",", " ").split()


def in_startd(name: str) -> str | None:
    """The value in the running startd, or None if that does not tell."""
    done = _run("condor_config_val", "-startd", name)
    if "Not defined" in done.stdout + done.stderr:
        return ""
    return None if done.returncode else done.stdout.strip()


def folder() -> Path:
    """Where a file of ours is read as late as can be."""
    folders = [Path(name) for name in words("LOCAL_CONFIG_DIR") if os.path.isdir(name)]
    if not folders:
        raise TetherError("HTCondor's LOCAL_CONFIG_DIR names no folder. Set it, or add our include to a file yourself.")
    return ([path for path in folders if path.is_relative_to("/etc")] or folders)[-1]


def version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", value("CONDOR_VERSION"))[:3]))
