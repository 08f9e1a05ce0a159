"""The site's own wrapper and hooks, which ours displace and then run, and the file in which root names them."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

# A line for each role, "ROLE PATH", in which the path is empty if the site has no such program.
FILE = Path("/var/lib/condor-tether/site-programs")
ROLES = ("wrapper", "prepare", "update", "exit")
_HOOKS = {"prepare": "PREPARE_JOB", "update": "UPDATE_JOB_INFO", "exit": "JOB_EXIT"}


def configured() -> dict[str, str]:
    """By role. Our config overrides these knobs for the starter alone, so any other reader sees the site's values.

    They are the same without our config, which `setup` has not yet included, or has taken out under a starter.
    """
    from .bindings import param

    keywords = ("TETHER_HOOK_KEYWORD", "STARTER_JOB_HOOK_KEYWORD", "STARTER_DEFAULT_JOB_HOOK_KEYWORD")
    keyword = next(filter(None, map(param, keywords)), "TETHER")
    hooks = {role: param(f"{keyword}_HOOK_{hook}") for role, hook in _HOOKS.items()}
    return {"wrapper": param("TETHER_SITE_WRAPPER") or param("USER_JOB_WRAPPER"), **hooks}


def content(programs: dict[str, str]) -> bytes:
    return b"".join(os.fsencode(f"{role} {programs[role]}".replace("\n", "?")) + b"\n" for role in ROLES)


def record(programs: dict[str, str]) -> None:
    """Raises OSError. A file that is out of date is removed even then, or a new wrapper would be skipped."""
    wanted, draft = content(programs), FILE.with_suffix(".new")
    with contextlib.suppress(OSError):
        if FILE.read_bytes() == wanted:
            return
    try:
        with contextlib.suppress(FileExistsError):
            FILE.parent.mkdir()
            FILE.parent.chmod(0o755)
        with open(draft, "wb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(wanted)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(FILE)
    except OSError:
        FILE.unlink(missing_ok=True)
        raise
