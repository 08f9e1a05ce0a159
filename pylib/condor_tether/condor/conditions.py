"""Find a TETHER_ENFORCE_IF that cannot mean what its writer meant, by trying it on made-up jobs."""

from __future__ import annotations

import itertools
import math
import re

from .bindings import classad, is_expression
from .literals import STRING

MOST_JOBS = 20_000
_PERSON = r"\b(?:Owner|User|OsUser|AcctGroup|AcctGroupUser|AccountingGroup)\b"
_EQUALS = r" *(?:[=!]=|=[?!]=|\bis\b|\bisnt\b) *"
_WORD = r"(?<![\w.])(?-i:([a-z]\w*))(?![\w.(])"  # by custom, an attribute begins with a capital
_BESIDE_A_PERSON = (
    rf"{_PERSON}{_EQUALS}{_WORD}",
    rf"{_WORD}{_EQUALS}(?:MY\.)?{_PERSON}",
    rf"member\((?:MY\.)?{_PERSON}, *{{[^}}]*?{_WORD}",
    rf"regexp\({_WORD}, *(?:MY\.)?{_PERSON}",
)
_NEEDS_NO_QUOTES = re.compile(r"undefined|error|true|false|.*(owner|user|group)s?", re.IGNORECASE)
# Calls that only compare what they are given.
_COMPARING = re.compile(r'\b(ifThenElse\(|isUndefined\(|(stringListI?)?member\([\w.]+, *["{])', re.IGNORECASE)


def mistake(expression: str, uid_domain: str) -> tuple[str, str] | None:
    """A fault by which it may enforce a job that it is meant to spare, and a hint."""
    if not expression.strip():
        return None
    if not is_expression(expression):
        return "is not valid", "Accepted: a ClassAd expression."
    code = _code(expression)
    for pattern in _BESIDE_A_PERSON:
        for word in re.findall(pattern, code, re.IGNORECASE):
            if not _NEEDS_NO_QUOTES.fullmatch(word):
                return (
                    f"takes {word} for an attribute of the job",
                    f'Write "{word}" for a name, or MY.{word} if it is one.',
                )
    # One that names nobody is deliberate, and so is a constant such as `$(EVERYONE) || ...`.
    deliberate = '""' not in code or classad.ClassAd().flatten(_tree(expression)) is True
    if not deliberate and _verdicts(expression, uid_domain) == {"true"}:
        return "is true for every job", 'Correct it: an Owner looks like "alice", and a User like "alice@domain".'
    return None


def never_true(expression: str, uid_domain: str) -> bool:
    verdicts = _verdicts(expression, uid_domain)
    return not verdicts & {"true", "unknown"}


def _code(expression: str) -> str:
    """In a standard spelling, with every string emptied."""
    return " ".join(STRING.sub('""', str(classad.ExprTree(expression))).split())


def _tree(expression: str) -> object:
    return classad.ExprTree(f"ifThenElse({expression}, true, false)")


def _verdicts(expression: str, uid_domain: str) -> set[str]:
    """Of "true", "error" and "other". With "unknown", some job may get yet another."""
    ad, text = classad.ClassAd(), str(classad.ExprTree(expression))
    ad["TetherVerdict"] = _tree(expression)
    code = _code(expression)
    # There is no TARGET, so whatever is asked of that stays undefined.
    names = {name.lower().removeprefix("my.") for name in ad.externalRefs(ad.lookup("TetherVerdict"))}
    names = {name for name in names if name and not name.startswith("target.")}
    choices = {name: _values(name, text, code, uid_domain) for name in names}
    if math.prod(map(len, choices.values())) > MOST_JOBS or re.search(r"eval|\[", code, re.IGNORECASE):
        return {"unknown"}
    verdicts = set()
    for values in itertools.product(*choices.values()):
        ad.update(dict(zip(choices, values)))
        verdict = ad.eval("TetherVerdict")
        verdicts.add("true" if verdict is True else "error" if verdict is classad.Value.Error else "other")
    if verdicts == {"error"} and names <= {"owner", "user"}:
        return verdicts  # as of a misspelt function
    # Where it computes, a value that was not tried can give another verdict.
    computes = re.search(r"\w\(|[-+*/%^~]|<<|>>|[^&]&[^&]|[^|]\|[^|]", _COMPARING.sub("", code))
    odd = "currenttime" in names or any("." in name for name in names)
    return verdicts | {"unknown"} if computes or odd else verdicts


def _values(name: str, text: str, code: str, uid_domain: str) -> list[object]:
    """One from each class of values that the expression's comparisons can tell apart."""
    strings = {"", "someone", "~"}
    for literal in STRING.finditer(text):
        string = classad.ExprTree(literal[0]).eval()
        strings |= {string, string.swapcase(), f"{string} ", *string.replace(",", " ").split()}
    if name == "owner":
        return [string for string in strings if not string.lower().endswith(f"@{uid_domain.lower()}")]
    if name == "user":
        return [string for string in strings | {"someone@somewhere", "~@~"} if "@" in string]
    numbers = {0.0, 1.0, *map(float, re.findall(r"(?<![\w.])[0-9]+(?:\.[0-9]+E[+-][0-9]+)?", code))}
    around = {near for number in numbers for near in (number - 0.001, number, number + 0.001)}
    return [*strings, *around, *{int(number) for number in numbers}, True, False, classad.Value.Undefined]
