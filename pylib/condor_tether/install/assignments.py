"""Every line of HTCondor's configuration that sets a knob, in the order that HTCondor reads them.

HTCondor tells only which line came last. This finds the ones before it. It evaluates no `if`, and runs no command.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..condor.config_files import config_val
from . import condor_config, include

INCLUDE = "include"  # in place of a knob's name, marks our include
_ASSIGNMENT = re.compile(r"([\w.]+)\s*(=|:|@=|\+[^\w\s=]{0,2}=)\s*(.*)")
_INCLUDE = re.compile(r"@?include(?:\s+ifexists?)?\s*:\s*(.*)", re.IGNORECASE)
_USE = re.compile(r"@?use\s+(\w+)\s*:\s*(.*)", re.IGNORECASE)
_ARGUMENTS = re.compile(r"\((?:[^()]|\([^()]*\))*\)")
_DEEPEST = 20  # as in HTCondor


@dataclass(frozen=True)
class Assignment:
    name: str  # in capitals
    text: str
    file: Path
    line: int  # the last, if it is continued, as HTCondor counts
    conditional: bool
    top: Path  # its file, or the outermost that includes it

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"

    @property
    def own_text(self) -> str:
        """Without the knob's earlier value."""
        names = "|".join(map(re.escape, (self.name, self.name.rpartition(".")[2])))
        return re.sub(rf"\$\(({names})(:[^)]*)?\)", "", self.text, flags=re.IGNORECASE)


def read() -> list[Assignment]:
    """Without the lines of tether.conf itself."""
    files = [it for it in condor_config.files() if not (it.name == "tether.conf" and it.with_name("daemon").exists())]
    found = {file: list(_scan(_text(file), file, 0)) for file in files}
    included = {line.file for file, lines in found.items() for line in lines if line.file != file}
    return [line for file, lines in found.items() if file not in included for line in lines]


def after_include(lines: list[Assignment]) -> list[Assignment]:
    marks = [number for number, line in enumerate(lines) if line.name == INCLUDE]
    return lines[marks[-1] + 1 :] if marks else lines


def resets(lines: list[Assignment], names: Collection[str]) -> list[Assignment]:
    """Those that throw the earlier value of one of these knobs away."""
    return [line for line in lines if line.name in names and line.own_text == line.text]


def _text(file: Path) -> str:
    return os.fsdecode(file.read_bytes())


def _scan(text: str, file: Path, depth: int) -> Iterator[Assignment]:
    lines, open_ifs = _logical_lines(text), 0
    for number, line in lines:
        here = Assignment(INCLUDE, "", file, number, open_ifs > 0, file)
        if found := re.match(r":?(if|endif)(\s|$)", line, re.IGNORECASE):
            open_ifs += 1 if found[1].lower() == "if" else -1
        elif include.includes_ours(os.fsencode(line)):
            yield here
        elif found := _INCLUDE.fullmatch(line):
            inner = Path(condor_config.expanded(found[1]))
            if depth < _DEEPEST and os.path.isfile(inner):
                for each in _scan(_text(inner), inner, depth + 1):
                    yield replace(each, conditional=each.conditional or here.conditional, top=file)
        elif found := _USE.fullmatch(line):
            for template in re.findall(r"\w+", _ARGUMENTS.sub("", found[2])) if depth < _DEEPEST else ():
                body = config_val("use", f"{found[1]}:{template}").stdout.partition("\n")[2]
                for each in _scan(body, file, depth + 1):
                    yield replace(each, line=number, conditional=each.conditional or here.conditional)
        elif found := _ASSIGNMENT.fullmatch(line):
            name, sign, value = found[1].upper(), found[2], found[3]
            if sign == "@=":  # the value is the lines up to an end mark
                end, value = f"@{value}", ""
                while (following := next(lines, (number, end)))[1] != end:
                    value = f"{value}\n{following[1]}".strip()
                number = following[0]
            yield replace(here, name=name, text=f"$({name}) {value}" if sign[0] == "+" else value, line=number)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """A comment does not continue, and does not end a line that does."""
    start = ""
    for number, line in enumerate((line.strip(" \t\r\f\v") for line in text.split("\n")), 1):
        if line.startswith("#"):
            continue
        if line.endswith("\\"):
            start += line[:-1]
        elif whole := (start + line).strip():
            start = ""
            yield number, whole
