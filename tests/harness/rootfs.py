"""Debian root file systems with HTCondor, sshd and MPI, built once and cached."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .cache import CACHE, HARNESS, digest, locked, progress

SUITES = ("trixie", "forky")  # HTCondor 23.9 and 25
MIRROR = os.environ.get("TETHER_TEST_MIRROR") or "http://deb.debian.org/debian"
GUEST = HARNESS / "guest"

PACKAGES = """
    condor openssh-server openssh-client sshpass openmpi-bin mpich gcc libc6-dev
    python3 python3-psutil python3-pyroute2 python3-pip python3-setuptools python3-wheel python3-pyfuse3 fuse3
    libpam0g-dev git tmux rsync at nftables iproute2 procps util-linux tini strace xz-utils
"""
SUITE_PACKAGES = {"trixie": "rpm rpmlint file python3-build python3-installer"}


def root_of(suite: str) -> Path:
    """The suite's root file system, which is built first if need be."""
    if suite not in SUITES:
        raise ValueError(f"no suite {suite!r}; choose from {', '.join(SUITES)}")
    packages = f"{PACKAGES} {SUITE_PACKAGES.get(suite, '')}".split()
    root = CACHE / "roots" / f"{suite}-{digest(*packages)}"
    with locked(root.parent / f"{suite}.lock", f"another build of {suite}"):
        if not root.exists():
            _install(suite, root, packages)
        _finish(suite, root, "finish-root.sh", "rank.c")
        _finish(suite, root, "add-accounts.sh")
    return root


def build_all(suites: Iterable[str] = SUITES) -> None:
    with ThreadPoolExecutor() as executor:
        list(executor.map(root_of, suites))


def build_step(suite: str, script: Path, *arguments: object) -> None:
    """Run a script, showing its "## " lines. Its mounts and processes end with it, and it ends with us."""
    log = CACHE / f"build-{suite}.log"
    contained = ["setpriv", "--pdeathsig", "KILL", "unshare", "--mount", "--uts", "--pid", "--kill-child"]
    command = [*contained, "--mount-proc", "bash", str(script), *map(str, arguments)]
    started = time.monotonic()
    with (
        log.open("a", buffering=1) as file,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        ) as step,
    ):
        for line in step.stdout:
            file.write(line)
            if line.startswith("## "):
                progress(f"{suite}: {line[3:].strip()}")
        print(f"{script.name} took {time.monotonic() - started:.0f} s", file=file)
    if step.returncode:
        tail = "\n".join(log.read_text().splitlines()[-20:])
        raise RuntimeError(f"building {suite} failed; {log} ends with:\n{tail}")


def remove_tree(path: Path) -> None:
    subprocess.run(["rm", "-rf", "--one-file-system", str(path)], check=True)


def _install(suite: str, root: Path, packages: list[str]) -> None:
    progress(f"{suite}: building a root file system, once (a few minutes)")
    partial = root.parent / f"{suite}.partial"
    remove_tree(partial)
    build_step(suite, GUEST / "bootstrap-root.sh", partial, suite, MIRROR)
    build_step(suite, GUEST / "in-root.sh", partial, "bash", "/mnt/install-packages.sh", *packages)
    partial.rename(root)


def _finish(suite: str, root: Path, script: str, *inputs: str) -> None:
    """Run a script that is safe to repeat, unless it ran to its end as it is now."""
    stamp = root / f".{script}-{digest(*((GUEST / name).read_text() for name in (script, *inputs)))}"
    if not stamp.exists():
        build_step(suite, GUEST / "in-root.sh", root, "bash", f"/mnt/{script}", suite, MIRROR)
        stamp.touch()
