"""Keep users' text as text, wherever it is shown."""

from __future__ import annotations


def printable(text: str) -> str:
    """Spell out control characters and bytes that are not UTF-8, so that a terminal or a log only shows them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else _spelled_out(c) for c in text)


def _spelled_out(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # a byte that surrogateescape kept
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]


def ad_literal(value: str | float | bool) -> str:
    """A ClassAd literal for one line of an ad. Old ClassAd syntax has no sure escapes, so none is needed.

    The daemon writes these, and `classad` would add 13 MB to it.
    """
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        plain = printable(value).encode("ascii", "replace").decode()
        return '"' + plain.replace("\\", "/").replace('"', "'") + '"'
    return repr(value)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith(("s", "x")) else "s")
