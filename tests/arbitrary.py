"""Seeded arbitrary bytes for the property tests. TETHER_FUZZ=N makes them N times as many, and others than usual."""

import os
import random

SCALE = int(os.environ.get("TETHER_FUZZ", "1"))
# What some parser takes for the end of a line or a field, for an escape or for a digit.
SEPARATORS = [bytes([byte]) for byte in b"\n\r\t\x0b\x0c\x1c\x1d\x1e\x85\xa0\xff \\\"'()=:-#;,.[]{}%$/\0"]
SEPARATORS += [text.encode() for text in ("\u0085", "\u00a0", "\u2028", "\u00b2", "\u0663", "\\040", "\\012", " - ")]


def texts(count, *words, longest=60, without=b""):
    """Mixed of any byte, of separators, and of words that mean something to the reader under test."""
    chance = random.Random(SCALE)
    for _ in range(count * SCALE):
        kinds = [SEPARATORS, [bytes([chance.randrange(256)]) for _ in range(8)], words or [b"a"]]
        pieces = [chance.choice(chance.choice(kinds)) for _ in range(chance.randint(1, 12))]
        yield b"".join(pieces).translate(None, without)[:longest]


def file_names(count, *words, longest=60):
    return (name for name in texts(count, *words, longest=longest, without=b"/\0") if name not in (b"", b".", b".."))
