"""Dataclasses to JSON values and back, with every type checked on the way in.

Unknown fields are ignored and missing ones take their defaults, so that releases can add fields.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import json
import math
import typing
from typing import Any, TypeVar

T = TypeVar("T")
LARGEST_NUMBER = 2**63


class Malformed(ValueError):
    pass


def fields_of(record: Any) -> dict[str, Any]:
    """Without those that `__init__` does not take, which are neither saved nor sent."""
    return {name: getattr(record, name) for name in _fields(record.__class__)}


_ENCODER = json.JSONEncoder(
    separators=(",", ":"), default=lambda value: value.value if isinstance(value, enum.Enum) else fields_of(value)
)


def encode(record: Any) -> dict[str, Any]:
    return dataclasses.asdict(record)


def dumps(value: Any) -> str:
    """One line of ASCII. The value may have dataclasses in it."""
    return _ENCODER.encode(value)


def loads(line: bytes | str) -> dict[str, Any]:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        raise Malformed("not JSON") from None
    if not isinstance(value, dict):
        raise Malformed("not a JSON object")
    return value


def decode(kind: type[T], value: Any) -> T:
    return typing.cast(T, _decode(kind, value, kind.__name__))


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}


def _decode(kind: Any, value: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in (int, float):
        if type(value) in (int, kind) and abs(value) <= LARGEST_NUMBER and math.isfinite(value):
            return value
    elif kind in (str, bool):
        if type(value) is kind:
            return value
    elif origin is typing.Union:  # only Optional is used
        return None if value is None else _decode(arguments[0], value, where)
    elif origin in (list, tuple):
        if isinstance(value, (list, tuple)):
            return origin(_decode(arguments[0], item, where) for item in value)
    elif origin is dict:
        if isinstance(value, dict):
            return {key: _decode(arguments[1], item, where) for key, item in value.items()}
    elif issubclass(kind, enum.Enum):
        if value in [member.value for member in kind]:
            return kind(value)
    elif isinstance(value, dict):
        fields = _fields(kind).items()
        given = {name: _decode(field, value[name], f"{where}.{name}") for name, field in fields if name in value}
        try:
            return kind(**given)
        except TypeError:
            raise Malformed(f"{where} lacks a field") from None
    raise Malformed(f"{where} has a wrong value")
