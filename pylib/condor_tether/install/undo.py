"""Take our lines out of a worker, and stop the daemon."""

from __future__ import annotations

from pathlib import Path

from ..condor import site_programs
from ..daemon.release import release_all
from ..errors import TetherError
from . import accounting, condor_config, include, job_folder, libexec, pam, running, sessions, wiring
from .edits import Edit, applied, edits_for


def plan() -> list[Edit]:
    edits = sessions.undo() + edits_for(sessions.DECLINED, None)
    stack = pam.SshdStack()
    for file in stack.files_with_ours():
        own = file == stack.file.resolve()
        edits += edits_for(file, stack.removed(stack.read()) if own else pam.without_ours(file.read_bytes()))
    for file in _config_files():
        content = file.read_bytes()
        if file.name == accounting.FILE_NAME:
            edits += edits_for(file, None)
        elif (rest := include.without_ours(content)) != content:
            edits += edits_for(file, rest or (None if include.written_by_setup(content) else b""))
    return edits


def _config_files() -> list[Path]:
    try:
        return condor_config.files()
    except TetherError:  # HTCondor may be gone, or choke on one of the lines that are to go
        return [file for file in sorted(Path("/etc/condor").rglob("*")) if file.is_file()]


def _check_that_htcondor_can_reconfigure() -> None:
    condor_config.files()
    if wiring.daemon_listed():
        place = condor_config.place("DAEMON_LIST", "MASTER")
        raise TetherError(f"DAEMON_LIST in {place} would still name TETHER. Take that out, and run this again.")


def carry_out(edits: list[Edit]) -> int:
    """Return how many starters may still run our wrapper or hooks."""
    daemon = running.daemon_process()
    with applied(edits):
        if running.processes("condor_master"):
            _check_that_htcondor_can_reconfigure()
    # Any starter from here on reads the files as they are now.
    starters = running.job_starters()
    release_all()
    if edits or daemon:
        running.reconfigure()
        running.wait_for_startd()
    if daemon:
        running.stop_for_good(daemon)
        release_all()  # what it froze or limited in its last moments
    left = sum(starter.is_running() for starter in starters)
    libexec.remove(libexec.LOCAL, starters_live=bool(left))
    if not left:  # a starter that has seen the folder fails if it then cannot mount on it
        site_programs.FILE.unlink(missing_ok=True)
        job_folder.remove()
    return left
