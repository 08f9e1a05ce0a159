"""The one way in for a job's ad. Its values are read as bounded literals, and its expressions are never evaluated.

Forty short attributes, each twice the one before, take HTCondor days to evaluate. A daemon takes as long to find what
one of them refers to, which it does for each attribute that a query names. So a query about a job names none.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from ..errors import TetherError
from ..text import ad_literal
from . import tools

LONGEST_TEXT = 4096
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]{1,20}(?:E[+-][0-9]{1,3})?)?"
_PRODUCT = rf"{_NUMBER}(?: \* {_NUMBER}){{0,3}}"  # people and HTCondor's defaults write ten minutes as 10 * 60
_LITERAL = re.compile(rf'true|false|undefined|-?{_PRODUCT}|"[ !#-~]*"')
_DELIMITER = re.compile(r"""[][;]|"[^"]*"|'[^']*'""")
STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_KEYWORDS = {"true", "false", "undefined", "error", "is", "isnt", "my"}
_NOT_HARMLESS = re.compile(r"\\[0-7]{3}|\\.|[^]A-Za-z0-9_.@#:,<>?&=+[-]")


class Ad:
    def __init__(self, line: str) -> None:
        """From one line in the new ClassAd syntax, which spells out every byte that is not printable ASCII."""
        line = line.replace("\\\\", r"\134").replace('\\"', r"\042").replace("\\'", r"\047")
        self._values: dict[str, str] = {}
        depth = start = 0
        for delimiter in _DELIMITER.finditer(line):
            if depth == 1 and delimiter[0] in (";", "]"):
                name, _, value = line[start : delimiter.start()].partition(" = ")
                self._values[name.strip().lower()] = value.strip()
            depth += (delimiter[0] == "[") - (delimiter[0] == "]")
            if depth == 1 and delimiter[0] in (";", "["):
                start = delimiter.end()

    def source(self, name: str) -> str:
        """As it is written, so only for what the site has put there."""
        return self._values.get(name.lower(), "undefined")

    def is_literal(self, name: str, longest: int = LONGEST_TEXT) -> bool:
        """So is an attribute that is not there."""
        return len(self.source(name)) <= longest and bool(_LITERAL.fullmatch(self.source(name)))

    def word(self, name: str, longest: int = LONGEST_TEXT) -> str:
        """With "_" for each byte that is not harmless everywhere. Empty for what is undefined or no literal."""
        if self.source(name) == "undefined" or not self.is_literal(name, longest):
            return ""
        return _NOT_HARMLESS.sub("_", self.source(name).strip('"'))

    def real(self, name: str) -> float | None:
        """None unless it is from 0 to 10**18."""
        text = self.source(name).strip('"')
        value = math.prod(map(float, text.split(" * "))) if re.fullmatch(_PRODUCT, text) else -1
        return value if 0 <= value < 1e18 else None

    def number(self, name: str) -> int | None:
        return None if (value := self.real(name)) is None else int(value)

    def only_literals(self) -> str:
        kept = [name for name in self._values if re.fullmatch(r"[a-z_][a-z0-9_]{0,99}", name) and self.is_literal(name)]
        return "[ " + "".join(f"'{name}' = {self._values[name]}; " for name in kept) + "TetherNotEmpty = true ]"


def evaluate(expression: str, ads: Sequence[Ad]) -> list[str]:
    """The site's expression, over the literals of each ad. Raises TetherError."""
    if not ads:
        return []
    command = ["condor_status", "-ads:new", "/dev/stdin", "-sort", "none", "-af", expression]
    values = tools.run(*command, text="{\n" + ",\n".join(ad.only_literals() for ad in ads) + "\n}\n").split()
    if len(values) != len(ads):
        raise TetherError("condor_status printed something unexpected")
    return values


def verdicts(condition: str, jobs: Sequence[Ad]) -> list[bool]:
    """False for a job in which the condition names something other than a literal, as it may be meant to spare that."""
    names = set(re.findall(r"\w+", STRING.sub("", condition)))
    values = evaluate(f"ifThenElse({condition}, true, false)", jobs)
    return [value == "true" and all(map(job.is_literal, names)) for job, value in zip(jobs, values)]


def verdict_from(condition: str, known: dict[str, str | int]) -> bool | None:
    """For a job of which only these attributes are known. None if the condition needs more of its ad."""
    code = STRING.sub('""', condition).lower()
    needed = set(re.findall(r"\b[a-z_]\w*\b(?!\s*\()", code)) - _KEYWORDS
    # `eval` and a subscript can name any attribute.
    if re.search(r"eval|\[", code) or needed - {name.lower() for name, value in known.items() if value}:
        return None
    fields = "; ".join(f"{name} = {ad_literal(value)}" for name, value in known.items())
    return verdicts(condition, [Ad(f"[{fields}]")])[0]
