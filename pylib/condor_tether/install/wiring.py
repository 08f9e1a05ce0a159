"""Whether HTCondor's configuration, read to its end, still says what tether.conf set."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from . import condor_config
from .condor_config import place, value, words
from .findings import NOTE, OK, PROBLEM, Finding

HOOKS = {"prepare": "HOOK_PREPARE_JOB", "update": "HOOK_UPDATE_JOB_INFO", "exit": "HOOK_JOB_EXIT"}
HOOKS_SAFE_FROM = (24, 8, 1)
EXIT_HOOK_BREAKS_TRANSFER_FROM = (25, 4, 0)


def included() -> bool:
    return bool(value("STARTD_CRON_TETHER_EXECUTABLE"))


def daemon_listed() -> bool:
    return "TETHER" in map(str.upper, words("DAEMON_LIST", "MASTER"))


def check_essentials(libexec: Path) -> Iterator[Finding]:
    if not included():
        yield Finding(
            PROBLEM,
            "config",
            f"HTCondor's configuration does not include {libexec}/tether.conf",
            "Run `condor-tether setup`, and see that LOCAL_CONFIG_DIR_EXCLUDE_REGEXP lets its file be read.",
        )
        return
    if not daemon_listed():
        yield _overridden(PROBLEM, "DAEMON_LIST", "MASTER", "the daemon does not start")
    if value("TETHER", "MASTER") != str(libexec / "daemon"):
        yield Finding(
            PROBLEM,
            "config",
            f"the master would run {value('TETHER', 'MASTER')}, not {libexec}/daemon",
            f"Set TETHER_LIBEXEC = {libexec} (now in {place('TETHER_LIBEXEC')}), and leave the knob TETHER alone.",
        )
    elif (wrapper := value("USER_JOB_WRAPPER", "STARTER")) != str(libexec / "wrapper"):
        yield Finding(
            PROBLEM,
            "config",
            f"STARTER.USER_JOB_WRAPPER in {place('USER_JOB_WRAPPER', 'STARTER')} displaces our wrapper",
            f"Replace that line with `USER_JOB_WRAPPER = {wrapper}`; ours then runs yours.",
        )


def check_startd() -> Iterator[Finding]:
    if "STARTD" not in map(str.upper, words("DAEMON_LIST", "MASTER")):
        yield Finding(NOTE, "config", "this node runs no startd", "Only workers need condor-tether.")
    if "TETHER" not in map(str.upper, words("STARTD_CRON_JOBLIST", "STARTD")):
        yield _overridden(NOTE, "STARTD_CRON_JOBLIST", "STARTD", "the slot ads get no Tether attributes")
    if "TetherWithheldSlots" not in value("START", "STARTD"):
        yield _overridden(NOTE, "START", "STARTD", "a slot with a process that cannot be killed goes on matching")


def _overridden(level: str, name: str, subsystem: str, cost: str) -> Finding:
    return Finding(
        level,
        "config",
        f"{name} in {place(name, subsystem)} overrides ours, so {cost}",
        f"Have that line build on $({name}), or move it to a file that is read before our include.",
    )


def check_hooks(libexec: Path) -> Iterator[Finding]:
    version = condor_config.version()
    if version < HOOKS_SAFE_FROM:
        yield Finding(
            NOTE,
            "hooks",
            "the prepare, update and exit hooks are off: before HTCondor 24.8.1 they cost a job its cgroup",
            "None is needed; the wrapper and the daemon do their work. A newer HTCondor turns them on.",
        )
        return
    source = "STARTER_JOB_HOOK_KEYWORD"
    if not value(source, "STARTER"):
        source = "STARTER_DEFAULT_JOB_HOOK_KEYWORD"
    keyword = value(source, "STARTER")
    for role, suffix in HOOKS.items():
        knob = f"{keyword}_{suffix}"
        on = value(knob, "STARTER") == str(libexec / role)
        if on and role == "exit" and version >= EXIT_HOOK_BREAKS_TRANSFER_FROM:
            text = "the exit hook is on: from HTCondor 25.4.0 a job that transfers output then restarts for ever"
            yield Finding(NOTE, "hooks", text, "Unset TETHER_EXIT_HOOK, unless no job here transfers files.")
        elif on:
            yield Finding(OK, "hooks", f"the {role} hook is on, under the keyword {keyword}")
        elif role == "exit" and value("TETHER_EXIT_HOOK").lower() != "true":
            text = (
                "the exit hook is off: it stops a starter from waiting for its shadow, and from 25.4.0 cuts off output"
            )
            yield Finding(NOTE, "hooks", text, "None is needed. TETHER_EXIT_HOOK = true turns it on.")
        elif value(f"STARTER.{knob}"):
            text = f"the {role} hook is off: STARTER.{knob} in {place(knob, 'STARTER')} displaces it"
            yield Finding(NOTE, "hooks", text, "Drop the prefix `STARTER.`; our hook then runs yours.")
        else:
            text = f"the {role} hook is off: {source} in {place(source, 'STARTER')} is set after our include"
            yield Finding(NOTE, "hooks", text, "Move that line to a file that is read before our include.")
