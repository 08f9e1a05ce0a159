"""Run one of HTCondor's command-line tools, for the daemon. The commands use the bindings, through `queries`.

The daemon must be able to kill a query, so it needs a process for each. `condor_status` then takes a quarter of the
bindings' time (tests/collector_load.py).
"""

from __future__ import annotations

import subprocess
import sys
from typing import Any, Callable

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
    """Run one of our modules in a process of its own, as the bindings need. That module calls `answer`."""
    command = [*([] if urgent else _AFTER_THE_JOBS), sys.executable, "-I", "-m", module]
    printed = run(*command, text=codec.dumps(question), seconds=seconds, name=module)
    try:
        return codec.loads(printed.rstrip().rpartition("\n")[2])
    except codec.Malformed:
        raise TetherError(f"{module} printed something unexpected") from None


def answer(function: Callable[..., object]) -> None:
    """The other end of `apart`. The question's fields are the function's arguments."""
    try:
        print(codec.dumps(function(**codec.loads(sys.stdin.read()))), flush=True)
    except Exception as error:  # noqa: BLE001 - each version of the bindings raises types of its own
        sys.exit(str(error))


def number(word: str) -> int | None:
    return int(word) if word.isdecimal() and len(word) < 19 else None
