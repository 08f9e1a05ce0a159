"""What the packages' scripts run: `python3 -m condor_tether.cli.scriptlets upgraded|removing`."""

from __future__ import annotations

import contextlib
import shutil
import sys

from ..condor import site_programs
from ..errors import TetherError
from ..install import condor_config, include, libexec, running
from .main import main as command

KEPT = libexec.PACKAGED.with_suffix(".kept")


def upgraded() -> int:
    """Bring a node that was set up from the package to what this release needs, and restart its daemon."""
    if condor_config.value("TETHER_LIBEXEC") != str(libexec.PACKAGED):
        return 0
    files = condor_config.files()  # HTCondor exits if it is told to reread a broken configuration
    with contextlib.suppress(OSError):  # `setup` says why
        site_programs.record(site_programs.configured())
    if running.daemon_process():
        running.activate(mode=None, restart=True)
    # Where the site ships our lines itself, Puppet may own the files.
    by_setup = any(include.written_by_setup(file.read_bytes()) for file in files)
    if command(["setup"] if by_setup else ["setup", "--check"]):
        print("condor-tether: this node is not fully set up for this release. See above, and `condor-tether doctor`.")
    return 0


def removing() -> int:
    """Undo the set-up, and copy aside what running starters may still execute. The package moves it back."""
    used = condor_config.value("TETHER_LIBEXEC")
    if used == str(libexec.LOCAL):
        return 0  # set up from a pip installation, which stays
    status = command(["setup", "--undo"])
    if used and running.job_starters():
        shutil.copytree(libexec.PACKAGED, KEPT, dirs_exist_ok=True)
        libexec.remove(KEPT, starters_live=True)
        print(f"Kept the wrapper and hooks for the jobs that run now. Remove {libexec.PACKAGED} when those have ended.")
    return status


if __name__ == "__main__":
    try:
        sys.exit({"upgraded": upgraded, "removing": removing}[sys.argv[1]]())
    except TetherError as error:
        sys.exit(f"condor-tether: {error}")
