"""Builds the project's wheel."""

from __future__ import annotations

import atexit
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from .cache import CHECKOUT
from .rootfs import root_of

NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "tests")


@functools.cache
def wheel(suite: str = "trixie") -> Path:
    """Built once for each process with that suite's tools, from a copy of the checkout and with no network."""
    work = Path(tempfile.mkdtemp(prefix="condor-tether-wheel-"))
    atexit.register(shutil.rmtree, work, ignore_errors=True)
    shutil.copytree(CHECKOUT, work / "source", ignore=NOT_SOURCE)
    # A test host's setuptools does the work, so that our own interpreter needs nothing installed.
    script = """mount --bind "$1" "$0/mnt"; umask 022; chmod -R go+rX "$1/source"
        exec chroot "$0" env -i -C /mnt/source PATH=/usr/bin TMPDIR=/mnt python3 -B -c "$2" """
    build = "from setuptools import build_meta; build_meta.build_wheel('/mnt')"
    command = ["unshare", "--mount", "sh", "-ec", script, str(root_of(suite)), str(work), build]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"the wheel did not build:\n{done.stdout[-4000:]}")
    return next(work.glob("*.whl"))
