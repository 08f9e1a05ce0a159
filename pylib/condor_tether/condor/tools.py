"""Run one of HTCondor's command-line tools, for the daemon. The commands use the bindings, through `queries`.

The daemon must be able to kill a query, so it needs a process for each. `condor_status` then takes a quarter of the
bindings' time (tests/collector_load.py).
"""

from __future__ import annotations

import subprocess
import sys
from typing import Any

from .. import codec
from ..errors import TetherError

_AFTER_THE_JOBS = ("nice", "-n", "15")  # the daemon itself runs at -5


def run(*command: str, seconds: float = 20, text: str = "", name: str = "") -> str:
    name = name or command[0]
    try:
        done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=seconds, cwd="/")
    except subprocess.TimeoutExpired:
        raise TetherError(f"{name} gave no answer in {seconds:g} s") from None
    except OSError as error:
        raise TetherError(f"cannot run {name}: {error.strerror}") from None
    if done.returncode:
        complaint = " ".join((done.stderr or done.stdout).decode(errors="replace").split())[:300]
        raise TetherError(f"{name} failed: {complaint}")
    return done.stdout.decode(errors="replace")


def apart(module: str, question: dict[str, Any], seconds: float, urgent: bool = True) -> dict[str, Any]:
    """Run one of our modules in a process of its own, as the bindings need. It takes and prints one JSON object."""
    printed = run(
        *([] if urgent else _AFTER_THE_JOBS),
        sys.executable,
        "-I",
        "-m",
        module,
        text=codec.dumps(question),
        seconds=seconds,
        name=module,
    )
    try:
        return codec.loads(printed.rstrip().rpartition("\n")[2])
    except codec.Malformed:
        raise TetherError(f"{module} printed something unexpected") from None


def number(word: str) -> int | None:
    return int(word) if word.isdecimal() and len(word) < 19 else None
