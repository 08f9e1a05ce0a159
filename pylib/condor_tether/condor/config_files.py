"""What the bindings do not tell of HTCondor's configuration: its files, and which line sets a knob or fails to."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from ..errors import TetherError
from ..knobs import KNOBS, Knob

NOWHERE = "an unknown file"
_BY_NAME = {knob.name: knob for knob in KNOBS}
# What HTCondor reads for a daemon, and for a hook keyword, that is called TETHER.
_HTCONDORS = re.compile(r"TETHER_(ADMIN_EMAIL|ARGS|ENVIRONMENT|FLAG|LOG|USERID|WATCH_FILE|HOOK_\w+)")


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


def misnamed(names: Iterable[str], libexec: str) -> list[tuple[Knob | None, str]]:
    """An error for each of the names that sets no knob of ours and is probably meant to, with that knob."""
    ours = {"TETHER_LIBEXEC", *re.findall(r"TETHER_\w+", _text(Path(libexec, "tether.conf")))}
    suspects = [name for name in names if _is_suspect(name.upper().removeprefix("TOOL."), ours)]
    texts = []
    with contextlib.suppress(OSError, TetherError):
        texts = [_text(file) for file in files(seconds=20)] if suspects else []
    return [_error(name) for name in suspects if not any(_uses(text, name) for text in texts)]


def _is_suspect(name: str, ours: set[str]) -> bool:
    bare = name.rpartition(".")[2]
    if bare in _BY_NAME:
        return bare != name
    if bare in ours or _HTCONDORS.fullmatch(bare):
        return False
    spelled = name.replace(".", "_").removeprefix("CONDOR_")
    return bare.startswith("TETHER_") or bool(difflib.get_close_matches(spelled, _BY_NAME, cutoff=0.85))


def _uses(text: str, name: str) -> bool:
    """A macro of the site's own is fine, as in TETHER_PEERS = $(TETHER_WORKERS)."""
    word = rf"{re.escape(name)}(?![\w.])"
    use = rf"^(?![ \t]*(#|{word})).*(\$\w*\(|\bdefined\s+){word}"
    return bool(re.search(use, text, re.IGNORECASE | re.MULTILINE))


def _error(name: str) -> tuple[Knob | None, str]:
    fact, bare = f"{name} in {where_set(name)}", name.upper().rpartition(".")[2]
    if bare in _BY_NAME:
        return _BY_NAME[bare], f"{fact} has no effect. Drop the prefix, and write {bare}."
    # Without what all the names share, or any two would look alike.
    by_stem = {knob.attribute: knob for knob in KNOBS}
    stem = re.sub(r"^(condor_)?[a-z]+[._]", "", name.lower())
    meant = next((by_stem[close] for close in difflib.get_close_matches(stem, by_stem, cutoff=0.65)), None)
    hint = (
        f"Write {meant.name}, if that is meant." if meant else "Remove it, or find the knob in condor-tether-knobs(5)."
    )
    return meant, f"{fact} is not a knob of condor-tether. {hint}"


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8", "surrogateescape")
    except OSError:
        return ""
