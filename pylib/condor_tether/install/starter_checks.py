"""Which hooks this node's starters run, and which of their jobs are not covered."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..condor import config
from ..linux import peeking
from ..linux.processes import look_at
from . import condor_config, running
from .condor_config import line_of, value, words
from .findings import NOTE, OK, Finding
from .wiring import HOOKS, hook_keyword, starters

HOOKS_SAFE_FROM = (24, 8, 1)
TRANSFORMS = "CONDOR_TETHER_TRANSFORMS"
MOVE_IT = "Move that line to a file that is read before our include."
# By the knob that turns them on.
UNCOVERED = {
    r"(STARTD|SLOT[0-9_]+)_JOB_HOOK_KEYWORD": "jobs that a hook fetches",
    "VALID_COD_USERS": "Computing On Demand jobs",
    "ENABLE_BACKFILL": "backfill jobs",
    "VM_TYPE": "the guests of the VM universe",
    "STARTER_REMOTE_CMD": "jobs that a starter hands to another machine",
}


def check_coverage() -> Iterator[Finding]:
    kinds = [
        f"{jobs} ({line_of(knob, 'STARTD')})"
        for pattern, jobs in UNCOVERED.items()
        for knob in condor_config.names(f"{pattern}$")
        if value(knob, "STARTD").lower() not in ("", "false")
    ]
    startds = running.processes("condor_startd")
    for second in [startd for startd in startds if "-local-name" in startd.cmdline()] or startds[1:]:
        kinds.append(f"the jobs of a second startd (pid {second.pid})")
    if running.processes("condor_schedd"):
        kinds.append("jobs of the scheduler and grid universes, which this node's schedd runs with no starter")
    above = {daemon.pid for daemon in running.processes("condor_s*")}
    for starter in look_at(starter.pid for starter in running.job_starters()):
        if starter.parent not in above:
            kinds.append(f"the job of a starter that no startd or schedd runs (pid {starter.pid.number})")
    for kind in kinds:
        yield Finding(NOTE, "jobs", f"not covered: {kind}", "They run as on stock, and what they start over ssh stays.")


def check_hooks(libexec: Path) -> Iterator[Finding]:
    is_safe, is_wanted = condor_config.version() >= HOOKS_SAFE_FROM, config.is_true("TETHER_HOOKS", default=True)
    if is_safe and is_wanted:
        for role in ("prepare", "update"):
            findings = dict.fromkeys(_check_hook(libexec, role, starter) for starter in starters())
            yield from [finding for finding in findings if finding.level != OK] or findings
    elif any(_runs(libexec, "update", starter) for starter in starters()):
        text = f"the hooks are still on: {line_of('TETHER_HOOKS')} is set after our include"
        yield Finding(NOTE, "hooks", text, MOVE_IT)
    else:
        why = "by TETHER_HOOKS" if is_safe else "since before HTCondor 24.8.1 they cost a job its cgroup"
        yield Finding(OK, "hooks", f"the hooks are off, {why}; the wrapper and the daemon do their work")
    yield from _check_wait_at_exit(libexec)


def _runs(libexec: Path, role: str, starter: str) -> bool:
    return value(f"{hook_keyword(starter)[1]}_{HOOKS[role]}", starter) == str(libexec / role)


def _check_hook(libexec: Path, role: str, starter: str) -> Finding:
    source, keyword = hook_keyword(starter)
    knob, is_on = f"{keyword}_{HOOKS[role]}", f"the {role} hook is on, under the keyword {keyword}"
    if role == "prepare" and value(f"{knob}_BEFORE_TRANSFER", starter) == str(libexec / "prepare-early"):
        return Finding(OK, "hooks", f"{is_on}, before input transfer")
    if _runs(libexec, role, starter):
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
    if knob and not (is_listed or _runs(libexec, "exit", starters()[0])):
        yield Finding(NOTE, "hooks", f"{line_of(knob)} has no effect: it is set after our include", MOVE_IT)
    in_startds = peeking.variable(TRANSFORMS, [startd.pid for startd in running.processes("condor_startd")][:1])
    if any(bool(mark) != is_listed for mark in in_startds.values()):
        subject = line_of(knob) if knob and is_listed else "turning off TETHER_POST_CMD or TETHER_EXIT_HOOK"
        fix = "Run `condor_restart -peaceful -startd`, which lets running jobs finish."
        if is_listed and TRANSFORMS not in value("STARTD_ENVIRONMENT", "MASTER"):
            fix = f"Add {TRANSFORMS}=true to {line_of('STARTD_ENVIRONMENT', 'MASTER')}. {fix}"
        yield Finding(NOTE, "hooks", f"{subject} takes effect only when the startd has been restarted", fix)
