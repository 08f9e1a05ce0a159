"""The lines in HTCondor's configuration that include ours."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..errors import TetherError
from .edits import split_lines, with_text, without_lines

FILE_NAME = "99-tether.conf"
BEGIN = "# Added by `condor-tether setup`. Set other TETHER_* knobs above this line, or in an earlier file."
INCLUDE = "include ifexist : $(TETHER_LIBEXEC)/tether.conf"
_INCLUDE = re.compile(rb"\s*@?include(\s+ifexist)?\s*:\s*\S*(\$\(TETHER_LIBEXEC\)|tether)/tether\.conf\s*", re.I)
_KNOB = re.compile(rb"\s*TETHER_(MODE|LIBEXEC)\s*=(.*)", re.I | re.S)


def lines_for(libexec: Path, mode: str | None) -> list[str]:
    return [*([f"TETHER_MODE = {mode}"] if mode else []), f"TETHER_LIBEXEC = {libexec}", INCLUDE]


def includes_ours(content: bytes) -> bool:
    return any(map(_INCLUDE.fullmatch, split_lines(content)))


def written_by_setup(content: bytes) -> bool:
    return BEGIN.encode() in content


def mode_in(content: bytes) -> str:
    """The one that setup wrote."""
    lines = split_lines(content)
    knobs = {found[1].upper(): found[2].strip() for number in _ours(lines) if (found := _KNOB.fullmatch(lines[number]))}
    return os.fsdecode(knobs.get(b"MODE", b""))


def with_ours(file: Path, content: bytes, libexec: Path, mode: str | None) -> bytes:
    """The file with our lines, where they were or else at its end. Without `mode`, the one that it has stays."""
    if b"\0" in content:
        raise TetherError(f"{file} has a NUL byte. Save it as plain ASCII or UTF-8.")
    lines = split_lines(content)
    ours = _ours(lines)
    block = [BEGIN, *lines_for(libexec, mode or mode_in(content))]
    if [os.fsdecode(lines[number].strip()) for number in ours] == block:
        return content
    if not ours and content.rstrip().endswith(b"\\"):
        raise TetherError(f"the last line of {file} is continued, and would swallow ours. Remove the backslash.")
    return with_text(without_lines(content, ours), ours[-1] + 1 - len(ours) if ours else len(lines), "\n".join(block))


def without_ours(content: bytes) -> bytes:
    return without_lines(content, _ours(split_lines(content)))


def _ours(lines: list[bytes]) -> list[int]:
    """Each include, and the knobs between our comment and the include that follows it. Other knobs are the site's."""
    includes = [number for number, line in enumerate(lines) if _INCLUDE.fullmatch(line)]
    begin = next((number for number, line in enumerate(lines) if written_by_setup(line)), None)
    if begin is None:
        return includes
    end = next((number for number in includes if number > begin), len(lines))
    return sorted([begin, *(number for number in range(begin, end) if _KNOB.fullmatch(lines[number])), *includes])
