"""Whether each line that sets a knob of ours does what it says."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .. import __version__
from ..condor import config
from ..daemon import settings as daemon_settings
from ..knobs import KNOBS, Knob, Settings
from . import assignments, condor_config, include, running
from .assignments import Assignment
from .condor_config import line_of
from .findings import NOTE, PROBLEM, Finding, from_message


def check_settings() -> Iterator[Finding]:
    loaded = config.load()
    for error in loaded.errors:
        yield from_message("settings", error)
    settings = loaded.settings
    if not loaded.errors:
        yield from check_meaning(settings)
        yield from _check_taken_up(settings)
    if settings.site_wrapper and not os.access(settings.site_wrapper, os.X_OK):
        text = f"the site's wrapper {settings.site_wrapper} cannot be executed"
        yield Finding(PROBLEM, "settings", text, "Correct USER_JOB_WRAPPER or TETHER_SITE_WRAPPER.")


def check_meaning(settings: Settings) -> Iterator[Finding]:
    """Lines that are valid, and still have no effect."""
    from ..condor import conditions

    lines, domain = assignments.read(), condor_config.value("UID_DOMAIN")
    for file in condor_config.files():
        yield from unseen(file)
    for knob in KNOBS:
        yield from overridden(knob, [line for line in lines if line.name == knob.name], settings)
    for user in settings.exempt_users:
        names = config.with_accounts((user,), domain)
        if not any(_known_as(name, pwd.getpwnam, pwd.getpwuid) & {*settings.exempt_users} for name in names):
            yield _nobody("TETHER_EXEMPT_USERS", user, "passwd", lines)
    for group in settings.exempt_groups:
        if not _known_as(group, grp.getgrnam, grp.getgrgid):
            yield _nobody("TETHER_EXEMPT_GROUPS", group, "group", lines)
    if settings.enforce_if and conditions.never_true(settings.enforce_if, domain):
        text = f"{line_of('TETHER_ENFORCE_IF')} is true for no job, so none is enforced: {settings.enforce_if}"
        fix = 'Write it like `Owner == "alice"`, with no quotes around the whole. To enforce no job, use audit mode.'
        yield Finding(PROBLEM, "settings", text, fix)


def unseen(file: Path) -> Iterator[Finding]:
    """To HTCondor a carriage return does not end a line, so a comment can swallow a whole file."""
    content = file.read_bytes()
    if found := re.search(rb"\r[ \t]*TETHER_", content, re.IGNORECASE):
        number = content.count(b"\n", 0, found.start()) + 1
        text = f"HTCondor does not see the TETHER_ knobs in {file}, line {number}: they follow a carriage return"
        yield Finding(PROBLEM, "settings", text, "Give the file Unix line ends.")


def overridden(knob: Knob, lines: list[Assignment], settings: Settings) -> Iterator[Finding]:
    """`lines` are those that set this knob. The mode in `settings` may be one that setup is about to write."""
    from ..condor.bindings import evaluate

    if not lines:
        return
    value, place = getattr(settings, knob.attribute), condor_config.place(knob.name)
    if knob.attribute == "mode" and value != condor_config.mode():
        ours = {line.file for line in lines if include.written_by_setup(line.file.read_bytes())}
        lines, place = [line for line in lines if line.file not in ours], "the line that setup writes"
    # A line after the one that HTCondor names stands in an `if` that is false.
    last = next((number for number, line in enumerate(lines) if line.place == place), len(lines))
    for number, line in enumerate(lines[:last]):
        resets = assignments.resets(lines[number + 1 : last + 1], {knob.name})
        if (not resets and last < len(lines)) or not line.own_text.strip():
            continue
        by = next((reset for reset in reversed(resets) if not reset.conditional), resets[-1] if resets else None)
        if by and by.conditional and line.conditional:
            continue  # they may be two branches
        try:
            meant = knob.read(condor_config.expanded(line.own_text), evaluate)
        except ValueError:
            meant = None
        if meant == value or (isinstance(meant, tuple) and {*meant} <= {*value}):
            continue
        text = f"{knob.name} = {line.text} in {line.place} is overridden by {by.place if by else place}"
        fix = "Remove the line that should not count."
        if isinstance(value, tuple):
            fix = f"Have the later line build on $({knob.name}), or remove one of them."
        # An `if` around the later line shows that its writer knew of the earlier one.
        harmful = _spares_more(knob, meant, value) and not (by and by.conditional)
        yield Finding(PROBLEM if harmful else NOTE, "settings", text, fix)


def _spares_more(knob: Knob, one: Any, other: Any) -> bool:
    """Whether the one value, which is None if it is wrong, may spare a process that the other does not."""
    if one is None or not knob.spares:
        return knob.spares
    if knob.attribute == "mode":
        return bool(one == "audit" != other)
    if knob.attribute == "min_uid":
        return bool(one > other)
    return not {*one} <= {*other} if isinstance(one, tuple) else one not in ("", other)


def _known_as(name: str, by_name: Callable[[str], Any], by_number: Callable[[int], Any]) -> set[str]:
    """A user's or group's name and number. A directory service may answer to Alice, and give the name as alice."""
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        own_name, _, number, *_ = by_number(int(name)) if name.isdigit() else by_name(name)
        return {own_name, str(number)}
    return set()


def _nobody(knob: str, name: str, database: str, lines: list[Assignment]) -> Finding:
    word = rf"(?<![\w.-]){re.escape(name)}(?![\w.-])"
    naming = [line.place for line in lines if line.name == knob and re.search(word, line.text)]
    text = f"{knob} in {naming[-1] if naming else condor_config.place(knob)} names {name}, who is not known here"
    return Finding(PROBLEM, "settings", text, f"Write it as `getent {database}` prints it, or take it out.")


def _check_taken_up(settings: Settings) -> Iterator[Finding]:
    """The daemon's own checks cover the mode, and settings that it has refused."""
    status, saved = running.daemon_status(), daemon_settings.saved()
    if not (status and saved) or status["settings_errors"] or status["version"] != __version__:
        return
    for knob in KNOBS:
        written, used = getattr(settings, knob.attribute), getattr(saved.settings, knob.attribute)
        if written != used and knob.attribute != "mode":
            subject = line_of(knob.name) if condor_config.value(knob.name) else f"the default of {knob.name}"
            level = PROBLEM if _spares_more(knob, written, used) else NOTE
            yield Finding(level, "settings", f"the daemon has not taken up {subject}", "Run condor_reconfig.")
