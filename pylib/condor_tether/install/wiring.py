"""Whether HTCondor's configuration, read to its end, still says what tether.conf set."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..condor import config
from . import assignments, condor_config
from .condor_config import line_of, value, words
from .findings import NOTE, OK, PROBLEM, Finding

HOOKS = {"prepare": "HOOK_PREPARE_JOB", "update": "HOOK_UPDATE_JOB_INFO", "exit": "HOOK_JOB_EXIT"}
HOOKS_SAFE_FROM = (24, 8, 1)
EXIT_HOOK_BREAKS_TRANSFER_FROM = (25, 4, 0)
WITHHOLDING = "TetherWithheldSlots"
NO_ATTRIBUTES = "the slot ads get no Tether attributes"
GOES_ON_MATCHING = "a slot with a process that cannot be killed goes on matching"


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
            f"Set TETHER_LIBEXEC = {libexec} (now in {condor_config.place('TETHER_LIBEXEC')}), and leave the knob "
            f"TETHER alone (now {line_of('TETHER', 'MASTER')}).",
        )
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
    source, keyword = _keyword(starter)
    if keyword.upper() != value("TETHER_HOOK_KEYWORD").upper():
        knobs = {role: f"{keyword}_{suffix}" for role, suffix in HOOKS.items()}
        if lost := [
            knob for role, knob in knobs.items() if value(knob) and value(knob, starter) == str(libexec / role)
        ]:
            text = f"{line_of(source, starter)} is not the whole node's keyword, so our hook does not run {lost[0]}"
            yield Finding(PROBLEM, "hooks", text, "Drop its prefix, or move that line after our include.")


def _keyword(starter: str) -> tuple[str, str]:
    """The knob that gives a starter its hook keyword, and that keyword."""
    source = "STARTER_JOB_HOOK_KEYWORD"
    if not value(source, starter):
        source = "STARTER_DEFAULT_JOB_HOOK_KEYWORD"
    return source, value(source, starter)


def starters() -> list[str]:
    """Each kind of starter on this node. A slot type's prefix outranks the `STARTER.` that tether.conf uses."""
    return condor_config.slot_types() or ["STARTER"]


def check_startd() -> Iterator[Finding]:
    if "STARTD" not in map(str.upper, words("DAEMON_LIST", "MASTER")):
        yield Finding(NOTE, "config", "this node runs no startd", "Only workers need condor-tether.")
    if value("STARTD_CRON_NAME", "STARTD").upper() not in ("", "STARTD_CRON"):
        text = f"{line_of('STARTD_CRON_NAME', 'STARTD')} hides our probe from the startd, so {NO_ATTRIBUTES}"
        yield Finding(NOTE, "config", text, "Remove that line, and start your own cron knobs with STARTD_CRON_.")
    elif not probe_listed():
        yield _overridden(NOTE, "STARTD_CRON_JOBLIST", "STARTD", NO_ATTRIBUTES)
    kinds, own = condor_config.slot_types(), condor_config.names(r"SLOT_TYPE_[0-9]+_START$")
    with_own = [kind for kind in kinds if {f"{kind}_START", f"STARTD.{kind}_START"} & {*own}]
    for kind in with_own:
        if WITHHOLDING not in value(f"{kind}_START", "STARTD"):
            text = f"{line_of(f'{kind}_START', 'STARTD')} replaces our START, so {GOES_ON_MATCHING}"
            yield Finding(NOTE, "config", text, f"Add `&& stringListMember(string(SlotID), {WITHHOLDING}) =!= true`.")
    if not (kinds and with_own == kinds) and not start_withholds():
        yield _overridden(NOTE, "START", "STARTD", GOES_ON_MATCHING)


def probe_listed() -> bool:
    return "TETHER" in map(str.upper, words("STARTD_CRON_JOBLIST", "STARTD"))


def start_withholds() -> bool:
    return WITHHOLDING in value("START", "STARTD")


def _overridden(level: str, name: str, subsystem: str, cost: str) -> Finding:
    """HTCondor names the last line that sets a knob, and that one may only build on the line that did the harm."""
    used, place = condor_config.definition(name, subsystem)
    lines = assignments.read()
    # A name with a prefix hides the plain one wherever it stands.
    culprits = assignments.resets(lines if used != name else assignments.after_include(lines), {used.upper()})
    if sure := [line for line in culprits if not line.conditional] or culprits:
        place = sure[-1].place
    fix = f"Drop the prefix, or have that line build on $({name}) after our include."
    if used == name:
        fix = f"Have that line build on $({name}), or move our include after it, as `condor-tether setup` does."
    return Finding(level, "config", f"{used} in {place} overrides ours, so {cost}", fix)


def check_hooks(libexec: Path) -> Iterator[Finding]:
    if condor_config.version() < HOOKS_SAFE_FROM:
        yield Finding(
            NOTE,
            "hooks",
            "the prepare, update and exit hooks are off: before HTCondor 24.8.1 they cost a job its cgroup",
            "None is needed; the wrapper and the daemon do their work. A newer HTCondor turns them on.",
        )
        return
    if not config.is_true("TETHER_HOOKS", default=True):
        yield _check_hooks_are_off(libexec)
        return
    kinds = starters()
    for role in HOOKS:
        findings = dict.fromkeys(_check_hook(libexec, role, starter) for starter in kinds)
        yield from [finding for finding in findings if finding.level != OK] or findings


def _check_hooks_are_off(libexec: Path) -> Finding:
    if not any(
        value(f"{_keyword(starter)[1]}_{HOOKS['update']}", starter) == str(libexec / "update") for starter in starters()
    ):
        return Finding(OK, "hooks", "the hooks are off, by TETHER_HOOKS; the wrapper and the daemon do their work")
    text = f"the hooks are still on: {line_of('TETHER_HOOKS')} is set after our include"
    return Finding(NOTE, "hooks", text, "Move that line to a file that is read before our include.")


def _check_hook(libexec: Path, role: str, starter: str) -> Finding:
    source, keyword = _keyword(starter)
    knob = f"{keyword}_{HOOKS[role]}"
    if role == "prepare" and value(f"{knob}_BEFORE_TRANSFER", starter) == str(libexec / "prepare-early"):
        return Finding(OK, "hooks", f"the prepare hook is on, under the keyword {keyword}, before input transfer")
    joined = keyword.upper() == value("TETHER_HOOK_KEYWORD").upper()
    if role == "prepare" and joined and value(knob, starter) not in ("", str(libexec / role)):
        text = f"the prepare hook is off: {line_of(knob, starter)} has its place"
        fix = f"Set that knob with no prefix, before our include, and leave {knob}_BEFORE_TRANSFER to us."
        return Finding(NOTE, "hooks", text, fix)
    if value(knob, starter) == str(libexec / role):
        if role == "exit" and condor_config.version() >= EXIT_HOOK_BREAKS_TRANSFER_FROM:
            text = "the exit hook is on: from HTCondor 25.4.0 a job that transfers output then restarts for ever"
            return Finding(NOTE, "hooks", text, "Unset TETHER_EXIT_HOOK, unless no job here transfers files.")
        return Finding(OK, "hooks", f"the {role} hook is on, under the keyword {keyword}")
    if role == "exit" and not config.is_true("TETHER_EXIT_HOOK"):
        text = "the exit hook is off: it stops a starter from waiting for its shadow, and from 25.4.0 cuts off output"
        return Finding(NOTE, "hooks", text, "None is needed. TETHER_EXIT_HOOK = true turns it on.")
    for name in (knob, source):
        if (used := condor_config.definition(name, starter)[0]) != name:
            text = f"the {role} hook is off: {line_of(name, starter)} displaces it"
            return Finding(
                NOTE, "hooks", text, f"Drop the prefix `{used.partition('.')[0]}.`; our hook then runs yours."
            )
    if role == "exit" and value(f"STARTER.{keyword}_{HOOKS['update']}"):
        source = "TETHER_EXIT_HOOK"
    text = f"the {role} hook is off: {line_of(source, starter)} is set after our include"
    return Finding(NOTE, "hooks", text, "Move that line to a file that is read before our include.")
