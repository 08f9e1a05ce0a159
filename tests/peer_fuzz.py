"""Make peer messages from their declared types, with odd values, and damage some of them.

FUZZ_ROUNDS multiplies the length of the tests that use this, and FUZZ_SEED chooses other messages.
"""

import dataclasses
import enum
import json
import os
import random
import typing

from condor_tether.peers import messages

ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", "1")), int(os.environ.get("FUZZ_SEED", "0"))
NUMBERS = [0, 1, 2, 15, 2001, 2002, -1, 65536, 2**31, 2**63, -(2**63)]
WORDS = ["", "exited", "restarted", "?", "login", "../../x", "\0", "\udc80", "é\r\n\x1b[2J", '"\\', "x" * 300, "::1"]
WORDS += ["127.0.0.1", "127.0.0.1 1 127.0.0.1 22", "fe80::1%lo 9 fe80::2 22", "1.1.1.1 0 ::1 99999"]
OF_ANOTHER_TYPE = [None, True, -1, 1e308, float("nan"), "x", [], [[]], {}, {"id": {}}]


class Fuzzer:
    def __init__(self, seed, names):
        """`names` mean something to the node under test, so that messages get past its first look."""
        self.random, self._names = random.Random(f"{SEED} {seed}"), names

    def value(self, kind, usual=None):
        """As JSON. Most of it is as in `usual`, where that is given."""
        choice, origin, inner = self.random.choice, typing.get_origin(kind), typing.get_args(kind)
        if dataclasses.is_dataclass(kind):
            hints, usual = typing.get_type_hints(kind), usual or {}
            return {it.name: self.value(hints[it.name], usual.get(it.name)) for it in dataclasses.fields(kind)}
        if origin is typing.Union:
            return self.value(inner[0], usual) if usual or choice([True, False]) else None
        if usual is not None and self.random.random() < 0.9:
            return usual
        if origin in (list, tuple):
            return [self.value(inner[0]) for _ in range(choice([0, 1, 3]))]
        if origin is dict:
            return {self.value(str): self.value(inner[1]) for _ in range(choice([0, 1, 3]))}
        if issubclass(kind, enum.Enum):
            return choice(list(kind)).value
        pools = {str: choice([WORDS, self._names]), bool: [True, False], int: NUMBERS, float: [*NUMBERS, 0.5, 1e-300]}
        return choice(pools[kind])

    def line(self, usual=None):
        """A message of any type, or one like `usual`. One in four is damaged."""
        fields = json.loads(messages.render(usual)) if usual else {"type": self.random.choice([*messages._TYPES])}
        fields = {**self.value(messages._TYPES[fields["type"]], fields), "v": 1, "type": fields["type"]}
        if (luck := self.random.random()) < 0.12:
            fields[self.random.choice([*fields])] = self.random.choice(OF_ANOTHER_TYPE)
        line = json.dumps(fields).encode()
        cut, junk = self.random.randrange(len(line)), self.random.randbytes(self.random.randrange(4))
        return line[:cut] + junk + line[cut + self.random.randrange(9) :] if luck > 0.88 else line
