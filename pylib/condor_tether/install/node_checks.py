"""Checks of the node's software and files. They need no daemon."""

from __future__ import annotations

import importlib.metadata
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from .. import __version__
from ..client.channel import switched_off
from . import condor_config, libexec
from .findings import NOTE, OK, PROBLEM, Finding
from .pam import SshdStack

OLDEST_CONDOR = (23, 9)
LIBRARIES = {"psutil": (5, 8), "pyroute2": (0, 5, 14)}


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def check_versions() -> Iterator[Finding]:
    condor = condor_config.version()
    found = [f"condor-tether {__version__}", f"HTCondor {_dotted(condor)}", f"Python {platform.python_version()}"]
    if condor < OLDEST_CONDOR:
        text = f"HTCondor {_dotted(condor)} is older than any that condor-tether is tested with"
        yield Finding(NOTE, "versions", text, f"Upgrade to {_dotted(OLDEST_CONDOR)} or later.")
    for name, oldest in LIBRARIES.items():
        try:
            version = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            version = "0"
        if tuple(map(int, re.findall(r"[0-9]+", version))) < oldest:
            text = f"{name} {_dotted(oldest)} or later is not installed"
            yield Finding(PROBLEM, "versions", text, f"Install python3-{name}.")
        else:
            found.append(f"{name} {version}")
    yield Finding(OK, "versions", ", ".join([*found, f"Linux {platform.release()}"]))


def check_programs(folder: Path) -> Iterator[Finding]:
    fix = "Reinstall the RPM." if folder == libexec.PACKAGED else "Run `condor-tether setup`."
    if problem := libexec.problem(folder):
        yield Finding(PROBLEM, "programs", problem, f"Correct its owner and mode. {fix}" if folder.exists() else fix)
    elif folder == libexec.LOCAL == libexec.location() and libexec.edits(folder):
        yield Finding(PROBLEM, "programs", f"{folder} is not from the package that is installed now", fix)
    else:
        yield Finding(OK, "programs", str(folder))


def check_pam(folder: Path, stack: SshdStack | None = None) -> Iterator[Finding]:
    stack = stack or SshdStack()
    if old := stack.retired_line(stack.read()):
        text = f"the pam_exec line ({old.place}) runs a program that is gone"
        fix = "Run `condor-tether setup`." if old.file == stack.file else "Remove that line."
        yield Finding(NOTE if old.control == "optional" else PROBLEM, "pam", text, fix)
    if not (problem := stack.problem(stack.read(), folder)):
        yield Finding(OK, "pam", f"our line is in a safe place in {stack.file}")
        return
    yield Finding(PROBLEM, "pam", problem, "Run `condor-tether setup`; with --dry-run it shows the edit.")
    stack.with_ours(stack.read(), folder)  # raises if setup would refuse, and why is the next finding


def check_switch() -> Iterator[Finding]:
    if switched_off():
        yield Finding(PROBLEM, "switch", "this node is switched off", "Run `condor-tether on`.")
