"""Runs packaging/build on a copy of the checkout, and keeps the result until the checkout changes."""

from __future__ import annotations

import contextlib
import hashlib
import io
import subprocess
import tarfile
import time
from pathlib import Path

from .cache import CACHE, digest, locked
from .layers import layer_of, run_in
from .rootfs import remove_tree
from .wheels import released_sources, sources

SUITE = "trixie"
LATER = "99.0.1"
MAKE_LATER = f"""sed -i 's/^__version__ = .*/__version__ = "{LATER}"/' pylib/*/__init__.py"""
KEPT_SECONDS = 24 * 3600


def this_release() -> Path:
    """A checkout whose dist/ has the Debian package."""
    return _built(sources(), "packaging/build deb")


def last_release() -> Path:
    """The same, of the commit that sites upgrade from."""
    return _built(released_sources(), "packaging/build deb")


def later_release() -> Path:
    """A checkout in which only the version was changed, to LATER, and whose dist/ has every package."""
    return _built(sources(), f"{MAKE_LATER}; packaging/build")


def with_builders(checkout: Path, line: str) -> subprocess.CompletedProcess[str]:
    return run_in(layer_of("builders", SUITE), SUITE, checkout, line)


def files_of(archive: bytes) -> dict[str, str]:
    """The digest of each file's mode and content, by its name."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {
            member.name: hashlib.sha256(b"%o" % member.mode + tar.extractfile(member).read()).hexdigest()
            for member in tar
            if member.isfile()
        }


def _built(archive: bytes, line: str) -> Path:
    folder = CACHE / "packages"
    checkout = folder / digest(line, str(layer_of("builders", SUITE)), str(sorted(files_of(archive).items())))
    with locked(folder / f"{checkout.name}.lock", "another build of the packages"):
        if not checkout.exists():
            for old in folder.glob("*/"):
                with contextlib.suppress(FileNotFoundError):  # another build has just moved it
                    if old.is_dir() and old.stat().st_mtime < time.time() - KEPT_SECONDS:
                        remove_tree(old)
            partial = checkout.with_suffix(".partial")
            remove_tree(partial)
            partial.mkdir()
            # As in a clone by someone whose umask lets nobody else read.
            subprocess.run(["tar", "-x", "--no-same-permissions"], cwd=partial, input=archive, umask=0o077, check=True)
            done = with_builders(partial, f"umask 077; {line}")
            if done.returncode:
                raise RuntimeError(f"{line} failed:\n{done.stdout}{done.stderr[-4000:]}")
            partial.rename(checkout)
    return checkout
