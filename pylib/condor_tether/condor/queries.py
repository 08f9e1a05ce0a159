"""Ask HTCondor's daemons through the bindings, for the commands.

The bindings hold the GIL and have no deadline. So each question gets a forked process, which an alarm ends.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, Callable, TypeVar

from ..errors import TetherError

T = TypeVar("T")
Ad = dict[str, Any]
# For a daemon's first answer, and for all the rest once it has given one.
FIRST_ANSWER, WHOLE_ANSWER = 5, 120
AT_ONCE = 100


def ask(question: Callable[[], T]) -> T:
    [answer] = at_once([question])
    if isinstance(answer, TetherError):
        raise answer
    return answer


def at_once(questions: Sequence[Callable[[], T]]) -> list[T | TetherError]:
    from .bindings import use_roots_tokens

    use_roots_tokens()
    forks, asked = multiprocessing.get_context("fork"), []
    for question in questions[:AT_ONCE]:
        ours, theirs = forks.Pipe(duplex=False)
        asked.append((ours, forks.Process(target=_answer, args=(question, theirs), daemon=True)))
        with theirs:
            asked[-1][1].start()
    answers: list[T | TetherError] = []
    for ours, process in asked:
        with ours:
            try:
                answers.append(ours.recv())
            except (EOFError, OSError):
                answers.append(TetherError("no answer in time"))
        process.join()
    return answers + (at_once(questions[AT_ONCE:]) if questions[AT_ONCE:] else [])


def _answer(question: Callable[[], object], asker: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.alarm(FIRST_ANSWER)
    try:
        answer = question()
    except Exception as error:  # noqa: BLE001 - each version of the bindings raises types of its own
        answer = TetherError(str(error).rstrip("."))
    signal.alarm(0)
    asker.send(answer)


def ads(address: str | None, kind: str, constraint: str, attributes: Sequence[str]) -> list[Ad]:
    """From a collector or a startd. Only for a question's own process."""
    from .bindings import htcondor

    found = htcondor.Collector(address).query(getattr(htcondor.AdType, kind), constraint, list(attributes))
    be_patient()
    return [plain(ad, attributes) for ad in found]


def be_patient() -> None:
    """Only for a question's own process."""
    signal.alarm(WHOLE_ANSWER)


def plain(ad: Any, attributes: Sequence[str]) -> Ad:
    """Without what is undefined, is still an expression, or is not UTF-8. An inner ad comes as its text."""
    values = {}
    for name in attributes:
        with contextlib.suppress(UnicodeDecodeError):
            value = ad.get(name)
            values[name] = " ".join(repr(value).split()).strip("[] ") if type(value) is type(ad) else value
    return {name: value for name, value in values.items() if type(value) in (str, int, float, bool)}


def quote(text: str) -> str:
    from .bindings import classad

    return str(classad.quote(text))
