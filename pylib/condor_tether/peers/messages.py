"""The messages: one JSON object a line, with a version and a type.

A release may add types and fields, and must give each new field a default.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Union

from .. import codec
from ..ownership.model.facts import AttemptState as AttemptState
from ..ownership.model.facts import Finding, Question
from ..ownership.model.records import Report

VERSION = 1
LONGEST_REQUEST = 4096
LONGEST_ANSWER = 4 << 20  # it can list every slot of a large job


@dataclass
class Hello:
    node: str
    incarnation: str
    nonce: str
    keyed: bool = False


@dataclass
class Watch:
    """Here is my share of the attempt. Answered by AttemptState, and again whenever that changes."""

    attempt: str
    report: Report


@dataclass
class Numbered:
    """A request, or the answer that repeats its id."""

    id: int


class Ping(Numbered):
    """Answered by Done."""


@dataclass
class Whose(Numbered):
    """Who opened this connection to me? Answered by Found."""

    connection: str
    question: Question = field(default_factory=Question)


@dataclass
class WhichJob(Numbered):
    """Which of your jobs has this marker? Answered by Found."""

    marker: str


@dataclass
class Confirm(Numbered):
    """Did you open the connection whose greeting had this nonce? Answered by Done or Disowned."""

    nonce: str


@dataclass
class AwaitExit(Numbered):
    """Answered by Done when all of the attempt's runs on the node are over, and by CannotAnswer if it cannot tell."""

    attempt: str


@dataclass
class AwaitClean(Numbered):
    """Answered by Done when the job's attempts from before `started` are gone, on every node that they reached."""

    job_key: str
    started: int


class Done(Numbered):
    """Yes."""


class Disowned(Numbered):
    """That connection is not mine."""


@dataclass
class Found(Numbered):
    finding: Finding


@dataclass
class CannotAnswer(Numbered):
    """Stands for a message of a later release, and is also the answer to one."""

    id: int = 0


Message = Union[Hello, Watch, AttemptState, Numbered]
_TYPES: dict[str, type[Message]] = {
    "hello": Hello,
    "ping": Ping,
    "whose": Whose,
    "which-job": WhichJob,
    "watch": Watch,
    "confirm": Confirm,
    "disowned": Disowned,
    "await-exit": AwaitExit,
    "await-clean": AwaitClean,
    "done": Done,
    "found": Found,
    "state": AttemptState,
    "unknown": CannotAnswer,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}


def render(message: Message) -> bytes:
    return codec.dumps({"v": VERSION, "type": _NAMES[type(message)], **codec.fields_of(message)}).encode()


def parse(line: bytes) -> Message:
    """Raises codec.Malformed, and nothing else."""
    fields = codec.loads(line)
    if type(fields.get("v")) is not int or fields["v"] < 1 or not isinstance(fields.get("type"), str):
        raise codec.Malformed("the message has no version or no type")
    return codec.decode(_TYPES.get(fields["type"], CannotAnswer), fields)
