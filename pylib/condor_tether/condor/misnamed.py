"""Find the lines in HTCondor's configuration that are meant to set a knob of ours, and set none."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import TetherError
from ..knobs import KNOBS, Knob
from . import config_files

_BY_NAME = {knob.name: knob for knob in KNOBS}
# What HTCondor reads for a daemon, and for a hook keyword, that is called TETHER.
_HTCONDORS = re.compile(r"TETHER_(ADMIN_EMAIL|ARGS|ENVIRONMENT|FLAG|LOG|USERID|WATCH_FILE|HOOK_\w+)")


def errors(names: Iterable[str], libexec: str) -> list[tuple[Knob | None, str]]:
    """Each with the knob that is probably meant. `names` are all those that have a value."""
    ours = {"TETHER_LIBEXEC", *re.findall(r"TETHER_\w+", _text(Path(libexec, "tether.conf")))}
    suspects = [name for name in names if _is_suspect(name.upper().removeprefix("TOOL."), ours)]
    texts = []
    with contextlib.suppress(OSError, TetherError):
        texts = [_text(file) for file in config_files.files(seconds=20)] if suspects else []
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
    fact, bare = f"{name} in {config_files.where_set(name)}", name.upper().rpartition(".")[2]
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
