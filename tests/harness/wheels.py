"""Builds the project's wheel, in a test root, so that its two compiled programs run there."""

from __future__ import annotations

import atexit
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import el9
from .cache import CHECKOUT
from .layers import run_in
from .rootfs import root_of

RELEASED = "dac47f5"
BUILD = "cd source; python3 -B -c \"from setuptools import build_meta as b; b.build_wheel('/mnt')\""
NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "tests")


@functools.cache
def wheel(suite: str = "trixie") -> Path:
    """Built once for each process with that suite's tools, from a copy of the checkout and with no network."""
    work = _work_directory()
    shutil.copytree(CHECKOUT, work / "source", ignore=NOT_SOURCE)
    return _build(suite, work)


@functools.cache
def el9_wheel() -> Path:
    """Built with EL9's Python, setuptools and compiler, against its glibc."""
    work = _work_directory()
    shutil.copytree(CHECKOUT, work / "source", ignore=NOT_SOURCE)
    done = run_in(Path(el9.layers()), el9.SUITE, work, f"chmod -R go+rX source; export CC={el9.COMPILER}; {BUILD}")
    if done.returncode:
        raise RuntimeError(f"EL9's tools cannot build the wheel:\n{done.stderr[-4000:]}")
    return next(work.glob("*.whl"))


@functools.cache
def released_wheel(suite: str) -> Path:
    """Of the commit that sites upgrade from, which must be in the checkout's history."""
    work = _work_directory()
    (work / "source").mkdir()
    subprocess.run(["tar", "-x"], cwd=work / "source", input=released_sources(), check=True)
    return _build(suite, work)


def released_sources() -> bytes:
    """A tar archive."""
    return subprocess.check_output(["git", "archive", RELEASED, ":!tests"], cwd=CHECKOUT)


def sources() -> bytes:
    """A tar archive of the checkout as it is now."""
    names = sorted(path.name for path in CHECKOUT.iterdir())
    wanted = sorted({*names} - NOT_SOURCE(str(CHECKOUT), names))
    return subprocess.check_output(["tar", "-c", "--exclude=__pycache__", *wanted], cwd=CHECKOUT)


@functools.cache
def installed_files(suite: str) -> bytes:
    """A tar archive of what pip makes of the wheel in that suite, for a host on which pip is too slow."""
    work = wheel(suite).parent
    install = "pip install --no-deps --no-index --no-cache-dir --prefix /usr --root files *.whl"
    _run_in(suite, work, f"{install}; tar -czf files.tgz -C files usr")
    return (work / "files.tgz").read_bytes()


def _work_directory() -> Path:
    work = Path(tempfile.mkdtemp(prefix="condor-tether-wheel-"))
    atexit.register(shutil.rmtree, work, ignore_errors=True)
    return work


def _build(suite: str, work: Path) -> Path:
    _run_in(suite, work, BUILD)
    return next(work.glob("*.whl"))


def _run_in(suite: str, work: Path, line: str) -> None:
    """A test host's tools do the work, so that our own interpreter needs nothing installed."""
    script = """mount --bind "$1" "$0/mnt"; umask 022; chmod -R go+rX "$1/source"
        exec chroot "$0" env -i -C /mnt PATH=/usr/bin TMPDIR=/mnt sh -ec "$2" """
    command = ["unshare", "--mount", "sh", "-ec", script, str(root_of(suite)), str(work), line]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{line} failed:\n{done.stdout[-4000:]}")
