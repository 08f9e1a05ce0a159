"""Choose the file for our include: the first place where no later line of the site's undoes what it sets."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import Path

from ..errors import TetherError
from . import assignments, condor_config, include, wiring
from .assignments import Assignment
from .edits import Edit, content_of, edits_for

ETC = Path("/etc")


def edits(libexec: Path, mode: str | None) -> list[Edit]:
    contents = {file: file.read_bytes() for file in condor_config.files()}
    ours = next((file for file, content in contents.items() if include.written_by_setup(content)), None)
    theirs = next((file for file, content in contents.items() if file != ours and include.includes_ours(content)), None)
    if ours and theirs:
        raise TetherError(f"both {ours} and {theirs} include tether.conf. Remove one of the includes.")
    if theirs or (not ours and wiring.included()):
        if mode and mode != condor_config.mode():
            raise TetherError(
                f"{theirs or 'the site'} includes tether.conf, and setup did not write that. "
                f"Set TETHER_MODE = {mode} there, and run condor_reconfig."
            )
        return []
    lines, files = assignments.read(), list(contents)
    usual = ours or new_file(include.FILE_NAME) or _editable(files[-1])
    if not usual:
        raise TetherError(
            f"HTCondor would not read a {include.FILE_NAME}, given its LOCAL_CONFIG_DIR and its "
            "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP. Change those, or add our include to a file yourself."
        )
    later_files = [] if ours else [file for file in files if _read_after(file, usual, files)]
    later = assignments.after_include(lines) if ours else [line for line in lines if line.top in later_files]
    # Wherever our lines go, a later line of the site's keeps the last word on the mode.
    site_sets_mode = condor_config.place("TETHER_MODE") in [line.place for line in later if line.name == "TETHER_MODE"]
    if site_sets_mode and mode not in (None, condor_config.mode()):
        raise TetherError(mode_overridden())
    # Where our lines are in effect already, HTCondor itself tells which of them are undone.
    at_risk = [name for name in wiring.EXTENDED if not (ours and wiring.included() and wiring.has_ours(name))]
    file = _later_place(later, at_risk)
    if not file:
        return edits_for(usual, include.with_ours(usual, content_of(usual) or b"", libexec, mode))
    mode = None if site_sets_mode else mode or include.mode_in(content_of(usual) or b"")
    moved = edits_for(file, include.with_ours(file, include.without_ours(content_of(file) or b""), libexec, mode))
    return moved + (edits_for(ours, include.without_ours(contents[ours]) or None) if ours and ours != file else [])


def mode_overridden() -> str:
    return f"{condor_config.line_of('TETHER_MODE')} overrides ours. Change or remove that line."


def _later_place(later: list[Assignment], names: Collection[str]) -> Path | None:
    """A file of our own if one is late enough. The site's own file is edited only where nothing else works."""
    culprits = assignments.resets(later, names)
    beyond = [line for line in culprits if not _file_after(line.top)]
    needed = [line.top for line in beyond if line.name == "DAEMON_LIST"]
    if needed and _editable(needed[-1]):
        return needed[-1]
    return next((_file_after(line.top) for line in reversed(culprits) if line not in beyond), None)


def _editable(file: Path) -> Path | None:
    """Outside /etc, a file may be a package's, or be shared with other nodes."""
    return file if file.resolve().is_relative_to(ETC) else None


def _folders() -> list[Path]:
    folders = [Path(name) for name in condor_config.words("LOCAL_CONFIG_DIR") if os.path.isdir(name)]
    return [path for path in folders if path.is_relative_to(ETC)] or folders


def new_file(*names: str) -> Path | None:
    """The first of these that HTCondor would read, in the folder that it reads last."""
    excluded = condor_config.value("LOCAL_CONFIG_DIR_EXCLUDE_REGEXP")
    with contextlib.suppress(re.error):  # HTCondor's dialect is richer; what is written is checked anyway
        names = tuple(name for name in names if not (excluded and re.search(excluded, name)))
    return folders[-1] / names[0] if names and (folders := _folders()) else None


def _file_after(theirs: Path) -> Path | None:
    if theirs.parent not in _folders()[-1:]:
        return None
    names = ("zz-tether.conf", f"{theirs.name}-tether{theirs.suffix}")
    return new_file(*(name for name in names if os.fsencode(name) > os.fsencode(theirs.name)))


def _read_after(file: Path, ours: Path, files: list[Path]) -> bool:
    """HTCondor reads its root file, then each folder's files by name, then the local files."""
    folders = [Path(name) for name in condor_config.words("LOCAL_CONFIG_DIR")]
    if file == files[0] or ours == files[-1]:
        return False
    if file.parent not in folders:
        return True
    return (folders.index(file.parent), os.fsencode(file.name)) > (folders.index(ours.parent), os.fsencode(ours.name))
