"""Whether HTCondor's configuration, read to its end, still says what tether.conf set."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from . import assignments, condor_config
from .condor_config import line_of, value, words
from .findings import NOTE, PROBLEM, Finding

HOOKS = {"prepare": "HOOK_PREPARE_JOB", "update": "HOOK_UPDATE_JOB_INFO", "exit": "HOOK_JOB_EXIT"}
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
    source, keyword = hook_keyword(starter)
    if keyword.upper() != value("TETHER_HOOK_KEYWORD").upper():
        knobs = {role: f"{keyword}_{suffix}" for role, suffix in HOOKS.items()}
        if lost := [
            knob for role, knob in knobs.items() if value(knob) and value(knob, starter) == str(libexec / role)
        ]:
            text = f"{line_of(source, starter)} is not the whole node's keyword, so our hook does not run {lost[0]}"
            yield Finding(PROBLEM, "hooks", text, "Drop its prefix, or move that line after our include.")


def hook_keyword(starter: str) -> tuple[str, str]:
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
