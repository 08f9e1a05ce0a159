"""What a check has to say."""

from __future__ import annotations

from dataclasses import dataclass

OK = "ok"
NOTE = "note"  # something is weaker, and the promise holds
PROBLEM = "problem"  # the promise does not hold


@dataclass(frozen=True)
class Finding:
    level: str
    topic: str
    text: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.text}. {self.fix}".rstrip()


def from_message(topic: str, message: str) -> Finding:
    """A problem from an error's text, which states the fact and then a hint."""
    fact, _, hint = message.rpartition(". ")
    return Finding(PROBLEM, topic, fact or hint.rstrip("."), hint if fact else "Correct that.")
