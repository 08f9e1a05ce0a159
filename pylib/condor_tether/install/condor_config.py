"""HTCondor's configuration as its files say now, and as each daemon sees it.

The bindings read it once, as a tool, and abort on a syntax error. So this asks condor_config_val.
"""

from __future__ import annotations

import re

from ..condor import config_files
from ..condor.config_files import config_val

files, place = config_files.files, config_files.where_set


def _view(subsystem: str) -> list[str]:
    """A starter of one slot type is named by that type, such as SLOT_TYPE_1."""
    if subsystem.startswith("SLOT_TYPE_"):
        return ["-subsystem", "STARTER", "-local-name", subsystem]
    return ["-subsystem", subsystem]


def value(name: str, subsystem: str = "TOOL") -> str:
    done = config_val(*_view(subsystem), name)
    return "" if done.returncode else done.stdout.strip()


def definition(name: str, subsystem: str = "TOOL") -> tuple[str, str]:
    return config_files.definition(name, *_view(subsystem))


def line_of(name: str, subsystem: str = "TOOL") -> str:
    """Such as "STARTD.START in /etc/condor/condor_config.local, line 3"."""
    return " in ".join(definition(name, subsystem))


def names(pattern: str) -> list[str]:
    """Of all knobs that are set, even to nothing."""
    found = re.findall(r"^([\w.]+) @?=", config_val("-dump", pattern).stdout, re.MULTILINE)
    return [name.upper() for name in found if re.search(pattern, name, re.IGNORECASE)]


def expanded(text: str, subsystem: str = "TOOL") -> str:
    # The mark keeps a text that starts with a dash from being an option.
    return config_val(*_view(subsystem), "-macro", f"={text}").stdout.strip()[1:] if "$" in text else text


def words(name: str, subsystem: str = "TOOL") -> list[str]:
    return value(name, subsystem).replace(",", " ").split()


def in_startd(name: str) -> str | None:
    """The value in the running startd, or None if that does not tell."""
    done = config_val("-startd", name)
    if "Not defined" in done.stdout + done.stderr:
        return ""
    return None if done.returncode else done.stdout.strip()


def starters() -> list[str]:
    """Each kind on this node, named by its slot type. That prefix outranks the `STARTER.` that tether.conf uses."""
    found = sorted({name.rpartition("_")[2] for name in names(r"^(STARTD\.)?NUM_SLOTS_TYPE_[0-9]+$")})
    return [f"SLOT_TYPE_{n}" for n in found if value(f"NUM_SLOTS_TYPE_{n}", "STARTD") not in ("", "0")] or ["STARTER"]


def mode() -> str:
    return value("TETHER_MODE").lower() or "audit"


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", version)))
