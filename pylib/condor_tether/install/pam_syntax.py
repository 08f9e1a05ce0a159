"""Read PAM service files the way Linux-PAM does (libpam/pam_handlers.c), with Debian's @include."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import TetherError
from .edits import split_lines

FOLDERS = (Path("/etc/pam.d"), Path("/usr/lib/pam.d"))
STAGES = ("auth", "account", "password", "session")
DEEPEST = 16  # PAM_SUBSTACK_MAX_LEVEL
_TOKEN = re.compile(r"\[((?:\\\]|[^\]])*)\]?|([^ \t\n]+)")
_ACTION = re.compile(r"\s*[a-z_]+\s*=\s*(ignore|ok|done|bad|die|reset|[0-9]{1,9})\s*", re.ASCII)
_KEYWORDS = {"required": ("bad",), "requisite": ("die",), "sufficient": ("done",), "optional": ("ignore",)}


@dataclass(frozen=True)
class Rule:
    """One logical line."""

    file: Path
    lines: range  # the physical lines that it spans, from 0
    words: tuple[str, ...]
    flaw: str = ""  # why it is unclear what PAM makes of it
    depth: int = 0  # of substacks
    top: int = 0  # the line of the service's own file that brought it in

    @property
    def stage(self) -> str:
        return self.words[0].lower().removeprefix("-")

    @property
    def control(self) -> str:
        return self.words[1].lower()

    @property
    def module(self) -> str:
        return "" if self.control == "substack" else os.path.basename(self.words[2])

    @property
    def actions(self) -> Sequence[str]:
        return _KEYWORDS.get(self.control) or _ACTION.findall(self.words[1])

    @property
    def jump(self) -> int:
        """The most rules that it can skip."""
        return max((int(action) for action in self.actions if action.isdigit()), default=0)

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.lines.start + 1}"


def parse(file: Path, content: bytes) -> Iterator[Rule]:
    lines = [os.fsdecode(line) for line in split_lines(content)]
    start, text, flaw = 0, "", ""
    for number, line in enumerate(lines):
        code, comment, _ = line.partition("#")
        code = code.strip(" \t\n")
        if not text:
            start, flaw = number, ""
        if "\r" in code:
            flaw = "has a carriage return, which PAM reads as part of a word. Give the file Unix line ends"
        elif "\0" in line:
            flaw = "has a NUL byte. Save the file as plain ASCII or UTF-8"
        elif text and not code:
            flaw = "is continued onto an empty line or a comment, which PAM versions read differently. Join it"
        if code.endswith("\\") and not comment:
            text += code[:-1] + " "
            if number + 1 < len(lines):
                continue
            flaw = "is continued past the end of the file. Remove the backslash"
        else:
            text += code
        words = tuple(bare or bracketed.replace("\\]", "]") for bracketed, bare in _TOKEN.findall(text))
        if words or flaw:
            yield Rule(file, range(start, number + 1), words or ("",), flaw)
        text = ""


def find(name: str, folders: Sequence[Path]) -> Path | None:
    return next((folder / name for folder in folders if os.path.isfile(folder / name)), None)


def stack(file: Path, content: bytes, stage: str, folders: Sequence[Path]) -> list[Rule]:
    """The rules that PAM runs for one stage, in order. A substack's own rule comes before its members."""
    return [
        replace(found, top=rule.lines.start) for rule in parse(file, content) for found in _expand(rule, stage, folders)
    ]


def _expand(rule: Rule, stage: str, folders: Sequence[Path], level: int = 1) -> Iterator[Rule]:
    _check(rule)
    if rule.stage not in (stage, "@include"):
        return
    if rule.stage == "@include":
        name, depth = rule.words[1], rule.depth
    elif rule.control == "include":
        name, depth = rule.words[2], rule.depth
    else:
        yield rule
        if rule.control != "substack":
            return
        name, depth = rule.words[2], rule.depth + 1
    file = find(name, folders)
    if not file:
        raise TetherError(f"{rule.place} includes {name}, which does not exist. Restore it, or remove the line.")
    if level >= DEEPEST:
        raise TetherError(f"{rule.place} includes {name} in a loop. Remove one of the includes.")
    for member in parse(file, file.read_bytes()):
        yield from _expand(replace(member, depth=depth), stage, folders, level + 1)


def _check(rule: Rule) -> None:
    if rule.flaw:
        raise TetherError(f"{rule.place} {rule.flaw}.")
    if rule.stage == "@include" and len(rule.words) > 1:
        return
    if rule.stage not in STAGES or len(rule.words) < 3:
        raise TetherError(f"{rule.place} is not a PAM rule: {' '.join(rule.words)!r}. Correct or remove it.")
    if rule.control not in (*_KEYWORDS, "include", "substack") and _ACTION.sub("", rule.words[1]):
        raise TetherError(f"{rule.place} has a control that PAM does not know: {rule.words[1]!r}. Correct it.")
