"""The TETHER_* knobs: their defaults, their meaning, and how their text is read."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Callable

CONFINEMENTS = ("gpus", "cpus", "environment", "memory", "tmp")


@dataclass(frozen=True)
class Syntax:
    accepted: str
    read: Callable[[str], Any]  # raises ValueError
    evaluated: bool = False  # text that `read` refuses may be an expression whose value it accepts


def _one_of(*words: str) -> Syntax:
    def read(text: str) -> str:
        return words[words.index(text.lower())]

    return Syntax(" or ".join(words), read)


def _whole_number(what: str, lowest: int, highest: int) -> Syntax:
    def read(text: str) -> int:
        if not (re.fullmatch(r"[+-]?[0-9]+", text) and lowest <= int(text) <= highest):
            raise ValueError(text)
        return int(text)

    return Syntax(f"{what} from {lowest} to {highest}", read, evaluated=True)


def _list_of(accepted: str, read_item: Callable[[str], list[str]]) -> Syntax:
    def read(text: str) -> tuple[str, ...]:
        return tuple(each for item in text.replace(",", " ").split() for each in read_item(item))

    return Syntax(f"{accepted}, separated by commas or spaces", read)


def _confinements(text: str) -> tuple[str, ...]:
    words = text.lower().replace(",", " ").split()
    if words != ["none"] and not {*words} <= {*CONFINEMENTS}:
        raise ValueError(text)
    return tuple(word for word in CONFINEMENTS if word in words)


def _name(text: str) -> list[str]:
    """Without the signs of a comment, a pattern, a quotation or another kind of list."""
    if not text.isprintable() or re.search(r"""^$|^[@%]|[][#*?;:=(){}/"'\u2018-\u201f]""", text):
        raise ValueError(text)
    return [text]


def _group(text: str) -> list[str]:
    """limits.conf writes a group as @staff, and sudoers as %staff."""
    return _name(re.sub("^[@%]", "", text))


def _peer(text: str) -> list[str]:
    """As in HTCondor's ALLOW_* lists. A pattern of addresses becomes its network."""
    if text in ("*", "*/*"):
        return ["0.0.0.0/0", "::/0"]
    if found := re.fullmatch(r"((?:[0-9]+\.){1,3})\*(?:\.\*)*", text):
        given = found[1].count(".")
        text = f"{found[1]}{'.'.join('0' * (4 - given))}/{8 * given}"
    elif found := re.fullmatch(r"((?:[0-9A-Fa-f]+:){1,7})\*", text):
        text = f"{found[1]}:/{16 * found[1].count(':')}"
    # No host's name looks like 10.1.0.11-13 or 10.1.0.1*.
    if re.fullmatch(r"[0-9]+(\.[0-9*-]*)*|.*[:/].*", text):
        text = re.sub(r"^\[(.*)]", r"\1", text)
        ipaddress.ip_network(text, strict=False)
    elif not re.fullmatch(r"[A-Za-z0-9*][A-Za-z0-9._*-]*", text):
        raise ValueError(text)
    return [text]


def read_boolean(text: str) -> bool:
    return text.lower() == "true" or (text.lower() != "false" and int(text) != 0)


def _absolute_path(text: str) -> str:
    if text and not text.startswith("/"):
        raise ValueError(text)
    return text


_BOOLEAN = Syntax("true or false", read_boolean, evaluated=True)
_PATH = Syntax("an absolute path", _absolute_path)
_USERS = _list_of("names or user ids", _name)
_GROUPS = _list_of("names or group ids", _group)
# Only the bindings can check its grammar; `config.load` has them do it.
EXPRESSION = Syntax("a ClassAd expression", str)


def _seconds(lowest: int, highest: int) -> Syntax:
    return _whole_number("seconds", lowest, highest)


def _knob(default: Any, syntax: Syntax, meaning: str) -> Any:
    return field(default=default, metadata={"syntax": syntax, "meaning": meaning})


@dataclass(frozen=True)
class Settings:
    """Each field is the knob TETHER_<FIELD>."""

    mode: str = _knob(
        "audit", _one_of("audit", "enforce"), "`audit` tracks and records. `enforce` also ends, limits and denies."
    )
    enforce_if: str = _knob(
        "", EXPRESSION, "Over the job ad. A job for which it is not true, here or on its node 0, is audited."
    )
    kill_grace: int = _knob(
        5, _seconds(0, 3600), "From the job's kill signal to SIGKILL, unless the job set `job_max_vacate_time`."
    )
    fence_timeout: int = _knob(
        20, _seconds(0, 600), "The longest that a new run waits for what other jobs left on the node."
    )
    guests: str = _knob(
        "allow",
        _one_of("allow", "deny", "undrained"),
        "Whether a job may log in to a node where it has no slot. With `undrained` it may, unless the node is "
        "draining, drained or without its startd.",
    )
    other_logins: str = _knob(
        "allow",
        _one_of("allow", "deny", "adopt"),
        "`deny` refuses a login that is no job's if its user has no job on the node. `adopt` does so too, confines "
        "the others to what their user's jobs there have, and ends them with the last of those jobs.",
    )
    confine: tuple[str, ...] = _knob(
        CONFINEMENTS[:4],
        Syntax(f"any of {', '.join(CONFINEMENTS)}, separated by commas or spaces, or none", _confinements),
        "What a job's logins take from its slots on the node, in enforce mode.",
    )
    exempt_users: tuple[str, ...] = _knob((), _USERS, "Users whose logins and jobs are left alone.")
    exempt_groups: tuple[str, ...] = _knob((), _GROUPS, "Groups whose members are exempt.")
    min_uid: int = _knob(
        1000, _whole_number("a user id", 1, 2**31), "Accounts below it are exempt, except for what their jobs start."
    )
    peers: tuple[str, ...] = _knob(
        (),
        _list_of("addresses, networks (`10.1.0.0/16`, `10.1.0.*`) or host names (`n1`, `*.example.org`)", _peer),
        "The workers. Unset, they are the hosts whose startds the collector knows.",
    )
    peer_port: int = _knob(
        296, _whole_number("a privileged port", 1, 1023), "The daemons' TCP port, the same on every worker."
    )
    key_file: str = _knob(
        "",
        _PATH,
        "Keys that authenticate every peer message: one a line, 32 characters or more, readable by root only.",
    )
    remove_ipc: bool = _knob(
        False, _BOOLEAN, "Remove the SysV IPC objects and `/dev/shm` files that only ended processes used."
    )
    sweep_interval: int = _knob(30, _seconds(1, 3600), "Between searches for missed logins, starters and strays.")
    stall_after: int = _knob(
        900, _seconds(1, 30 * 86400), "Without CPU time or I/O on any node, before a job is reported as stalled."
    )
    hooks: bool = _knob(
        True,
        _BOOLEAN,
        "Run our job hooks, from HTCondor 24.8.1. Without them "
        "[very short jobs start faster](performance.md#starting-jobs), and ranks still end with their jobs.",
    )
    exit_hook: bool = _knob(
        False, _BOOLEAN, "Like `TETHER_POST_CMD`, but a site with an exit hook gets the wait before that hook."
    )
    post_cmd: bool = _knob(
        False,
        _BOOLEAN,
        "Have the starter wait until the job's processes are gone on every node, so that the job ad gets the final "
        "figures and [what was ended](accounting.md#what-was-ended). It takes a restart of the startd.",
    )
    stock_usage: bool = _knob(
        True,
        _BOOLEAN,
        "Put all of an enforced job's usage into [HTCondor's own attributes](accounting.md#htcondors-own-attributes).",
    )
    program_names: bool = _knob(
        False,
        _BOOLEAN,
        "Whether [anyone may read](commands.md#who-can-read-what) the names of jobs' programs and the "
        "addresses of their logins, in the collector.",
    )
    site_wrapper: str = _knob("", _PATH, "The wrapper that ours runs. Unset, it is the site's `USER_JOB_WRAPPER`.")
    journal: str = _knob("/var/log/condor-tether/journal.jsonl", _PATH, "The journal of decisions.")
    journal_max_mb: int = _knob(
        64, _whole_number("megabytes", 1, 100_000), "The cap on the journal and its rotated files together."
    )
    story_days: int = _knob(
        3,
        _whole_number("days", 0, 365),
        "How long a job's story is told. 0 keeps stories, `audit` figures and process lists on the worker.",
    )
    metrics_file: str = _knob("", _PATH, "Where to write Prometheus metrics for node-exporter's text file collector.")


@dataclass(frozen=True)
class Knob:
    name: str
    attribute: str
    default: Any
    syntax: Syntax
    meaning: str

    @property
    def spares(self) -> bool:
        """Whether it keeps processes from being ended."""
        return self.attribute in ("mode", "enforce_if", "exempt_users", "exempt_groups", "min_uid")

    def read(self, text: str, evaluate: Callable[[str], str]) -> Any:
        """An empty value means the default, as in HTCondor. Raises ValueError."""
        if not (text := text.strip()):
            return self.default
        try:
            return self.syntax.read(text)
        except ValueError:
            # HTCondor would take the 1.000 of someone who means a thousand for 1.
            if not self.syntax.evaluated or re.fullmatch(r"[0-9]+\.[0-9]{3}", text):
                raise
        return self.syntax.read(evaluate(text))


KNOBS = tuple(Knob(f"TETHER_{f.name.upper()}", f.name, f.default, **f.metadata) for f in fields(Settings))


def read_settings(values: Mapping[str, str], evaluate: Callable[[str], str]) -> tuple[Settings, list[Knob]]:
    """The settings, and the knobs whose values are wrong. Those have their defaults."""
    chosen, wrong = {}, []
    for knob in KNOBS:
        try:
            chosen[knob.attribute] = knob.read(values.get(knob.name, ""), evaluate)
        except ValueError:
            wrong.append(knob)
    return Settings(**chosen), wrong
