"""Whether HTCondor's configuration, read to its end, still says what tether.conf set."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from ..condor import config, config_files
from ..linux import peeking
from . import assignments, condor_config, running
from .condor_config import line_of, starters, value, words
from .findings import NOTE, OK, PROBLEM, Finding

HOOKS = {"prepare": "HOOK_PREPARE_JOB", "update": "HOOK_UPDATE_JOB_INFO", "exit": "HOOK_JOB_EXIT"}
HOOKS_SAFE_FROM = (24, 8, 1)
TRANSFORMS = "CONDOR_TETHER_TRANSFORMS"
MOVE_IT = "Move that line to a file that is read before our include."
WITHHOLDING = "TetherWithheldSlots"
# What tether.conf adds to, and a word of each addition.
EXTENDED = {"DAEMON_LIST": "TETHER", "STARTD_CRON_JOBLIST": "TETHER", "START": WITHHOLDING}
NO_ATTRIBUTES = "the slot ads get no Tether attributes"
GOES_ON_MATCHING = "a slot with a process that cannot be killed goes on matching"


def included() -> bool:
    return bool(value("STARTD_CRON_TETHER_EXECUTABLE"))


def has_ours(name: str) -> bool:
    """Whether one of the knobs that tether.conf adds to still has the addition."""
    text = value(name, "MASTER" if name == "DAEMON_LIST" else "STARTD")
    return EXTENDED[name].upper() in re.findall(r"\w+", text.upper())


def check_essentials(libexec: Path) -> Iterator[Finding]:
    if not included():
        fix = "Run `condor-tether setup`, and see that LOCAL_CONFIG_DIR_EXCLUDE_REGEXP lets its file be read."
        yield Finding(PROBLEM, "config", f"HTCondor's configuration does not include {libexec}/tether.conf", fix)
        return
    if not has_ours("DAEMON_LIST"):
        yield _overridden(PROBLEM, "DAEMON_LIST", "MASTER", "the daemon does not start")
    if (daemon := value("TETHER", "MASTER")) != str(libexec / "daemon"):
        fix = f"Have {line_of('TETHER_LIBEXEC')} say {libexec}, and leave {line_of('TETHER', 'MASTER')} to us."
        yield Finding(PROBLEM, "config", f"the master would run {daemon}, not {libexec}/daemon", fix)
        return
    displacing = {
        line_of("USER_JOB_WRAPPER", starter): wrapper
        for starter in starters()
        if (wrapper := value("USER_JOB_WRAPPER", starter)) != str(libexec / "wrapper")
    }
    for line, wrapper in displacing.items():
        fix = f"Replace that line with `USER_JOB_WRAPPER = {wrapper}`; ours then runs yours."
        if line.upper().startswith("SLOT_TYPE_"):
            fix += " It can tell the slots apart by $_CONDOR_SLOT."
        yield Finding(PROBLEM, "config", f"{line} displaces our wrapper", fix if wrapper else "Remove that line.")
    yield from dict.fromkeys(finding for starter in starters() for finding in _lost_hooks(libexec, starter))


def _lost_hooks(libexec: Path, starter: str) -> Iterator[Finding]:
    """Ours take the place of the hooks under a starter's own keyword, but run those under the node's."""
    source, keyword = hook_keyword(starter)
    lost = (f"{keyword}_{HOOKS[role]}" for role in HOOKS if runs_hook(libexec, role, starter))
    if keyword.upper() != value("TETHER_HOOK_KEYWORD").upper() and (knob := next(filter(value, lost), None)):
        text = f"{line_of(source, starter)} is not the whole node's keyword, so our hook does not run {knob}"
        yield Finding(PROBLEM, "hooks", text, "Drop its prefix, or move that line after our include.")


def runs_hook(libexec: Path, role: str, starter: str) -> bool:
    return value(f"{hook_keyword(starter)[1]}_{HOOKS[role]}", starter) == str(libexec / role)


def hook_keyword(starter: str) -> tuple[str, str]:
    """The knob that gives a starter its hook keyword, and that keyword."""
    source = "STARTER_JOB_HOOK_KEYWORD"
    if not value(source, starter):
        source = "STARTER_DEFAULT_JOB_HOOK_KEYWORD"
    return source, value(source, starter)


def check_startd(libexec: Path) -> Iterator[Finding]:
    """Our probe, and our part of START. Without them the promise still holds."""
    for knob in map(line_of, condor_config.names("STARTD_CRON_TETHER_")):
        if f" in {libexec}/tether.conf," not in knob:
            yield Finding(NOTE, "config", f"{knob} changes our probe, so it may be that {NO_ATTRIBUTES}", "Remove it.")
    if value("STARTD_CRON_NAME", "STARTD").upper() not in ("", "STARTD_CRON"):
        text = f"{line_of('STARTD_CRON_NAME', 'STARTD')} hides our probe from the startd, so {NO_ATTRIBUTES}"
        yield Finding(NOTE, "config", text, "Remove that line, and start your own cron knobs with STARTD_CRON_.")
    elif not has_ours("STARTD_CRON_JOBLIST"):
        yield _overridden(NOTE, "STARTD_CRON_JOBLIST", "STARTD", NO_ATTRIBUTES)
    own = {name.removeprefix("STARTD.") for name in condor_config.names(r"SLOT_TYPE_[0-9]+_START$")}
    starts = sorted({f"{kind}_START" if f"{kind}_START" in own else "START" for kind in starters()})
    if lacking := [name for name in starts if WITHHOLDING not in value(name, "STARTD")]:
        yield from (_overridden(NOTE, name, "STARTD", GOES_ON_MATCHING) for name in lacking)
    elif running.processes("condor_startd"):
        # It may go by what no file shows: a line that is gone, or a change made with `condor_config_val -rset`.
        for name in ("START", *(f"{kind}_START" for kind in starters())):
            used = condor_config.in_startd(name)
            if used and WITHHOLDING not in used and used != value(name, "STARTD"):
                line = " in ".join(config_files.definition(name, "-startd"))
                yield Finding(NOTE, "slots", f"the startd goes by {line}, which lacks our part", "Run condor_reconfig.")


def _overridden(level: str, name: str, subsystem: str, cost: str) -> Finding:
    """HTCondor names the last line that sets a knob, and that one may only build on the line that did the harm."""
    used, place = condor_config.definition(name, subsystem)
    lines = assignments.read()
    # A name with a prefix hides the plain one wherever it stands.
    culprits = assignments.resets(lines if used != name else assignments.after_include(lines), {used.upper()})
    if sure := [line for line in culprits if not line.conditional] or culprits:
        place = sure[-1].place
    ours = "START" if name.endswith("START") else name
    fix = f"Have that line build on $({ours}), or move our include after it, as `condor-tether setup` does."
    if used != ours:
        fix = f"Drop the prefix, or have that line build on $({ours}) after our include."
    return Finding(level, "config", f"{used} in {place} overrides ours, so {cost}", fix)


def check_hooks(libexec: Path) -> Iterator[Finding]:
    is_safe = condor_config.numbers(value("CONDOR_VERSION")) >= HOOKS_SAFE_FROM
    if is_safe and config.is_true("TETHER_HOOKS", default=True):
        for role in ("prepare", "update"):
            findings = dict.fromkeys(_check_hook(libexec, role, starter) for starter in starters())
            yield from [finding for finding in findings if finding.level != OK] or findings
    elif any(runs_hook(libexec, "update", starter) for starter in starters()):
        text = f"the hooks are still on: {line_of('TETHER_HOOKS')} is set after our include"
        yield Finding(NOTE, "hooks", text, MOVE_IT)
    else:
        why = "by TETHER_HOOKS" if is_safe else "since before HTCondor 24.8.1 they cost a job its cgroup"
        yield Finding(OK, "hooks", f"the hooks are off, {why}; the wrapper and the daemon do their work")
    yield from _check_wait_at_exit(libexec)


def _check_hook(libexec: Path, role: str, starter: str) -> Finding:
    source, keyword = hook_keyword(starter)
    knob, is_on = f"{keyword}_{HOOKS[role]}", f"the {role} hook is on, under the keyword {keyword}"
    if role == "prepare" and value(f"{knob}_BEFORE_TRANSFER", starter) == str(libexec / "prepare-early"):
        return Finding(OK, "hooks", f"{is_on}, before input transfer")
    if runs_hook(libexec, role, starter):
        return Finding(OK, "hooks", is_on)
    prefixed = [name for name in (knob, source) if condor_config.definition(name, starter)[0] != name]
    cause, fix = f"{line_of(source, starter)} is set after our include", MOVE_IT
    if role == "prepare" and keyword.upper() == value("TETHER_HOOK_KEYWORD").upper() and value(knob, starter):
        cause = f"{line_of(knob, starter)} has its place"
        fix = f"Set that knob with no prefix, before our include, and leave {knob}_BEFORE_TRANSFER to us."
    elif prefixed:
        cause, fix = f"{line_of(prefixed[0], starter)} displaces it", "Drop its prefix; our hook then runs yours."
    return Finding(NOTE, "hooks", f"the {role} hook is off: {cause}", fix)


def _check_wait_at_exit(libexec: Path) -> Iterator[Finding]:
    """A startd reads the transforms that give jobs our PostCmd only when it starts. Its environment tells if it has."""
    knob = next((name for name in ("TETHER_POST_CMD", "TETHER_EXIT_HOOK") if config.is_true(name)), None)
    is_listed = "TetherPostCmd" in words("JOB_EXECUTION_TRANSFORM_NAMES", "STARTD")
    if knob and not (is_listed or runs_hook(libexec, "exit", starters()[0])):
        yield Finding(NOTE, "hooks", f"{line_of(knob)} has no effect: it is set after our include", MOVE_IT)
    in_startds = peeking.variable(TRANSFORMS, [startd.pid for startd in running.processes("condor_startd")][:1])
    if any(bool(mark) != is_listed for mark in in_startds.values()):
        subject = line_of(knob) if knob and is_listed else "turning off TETHER_POST_CMD or TETHER_EXIT_HOOK"
        fix = "Run `condor_restart -peaceful -startd`, which lets running jobs finish."
        if is_listed and TRANSFORMS not in value("STARTD_ENVIRONMENT", "MASTER"):
            fix = f"Add {TRANSFORMS}=true to {line_of('STARTD_ENVIRONMENT', 'MASTER')}. {fix}"
        yield Finding(NOTE, "hooks", f"{subject} takes effect only when the startd has been restarted", fix)
