"""What the packages' scripts run: `python3 -m condor_tether.install.scriptlets upgraded|removing`."""

from __future__ import annotations

import shutil
import sys

from ..cli.main import main as command
from ..errors import TetherError
from . import condor_config, libexec, running, wire

KEPT = libexec.PACKAGED.with_suffix(".kept")


def upgraded() -> int:
    """Restart a daemon that runs from the package. No file is edited: Puppet may own them."""
    if running.daemon_process() and condor_config.value("TETHER_LIBEXEC") == str(libexec.PACKAGED):
        condor_config.files()  # HTCondor exits if it is told to reread a broken configuration
        wire.activate(mode=None, restart=True)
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
