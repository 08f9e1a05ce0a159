"""A suite's kernel and disk for the VM, built once and cached."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from .cache import CACHE, CHECKOUT, HARNESS, digest, locked
from .rootfs import GUEST, SUITES, build_step, remove_tree, root_of
from .waiting import in_parallel

INPUTS = ("guest/build-image.sh", "guest/make-bootable.sh", "agent.py", "execute.py", "procfs.py")
SELINUX_MODULE = CHECKOUT / "packaging/selinux/condor_tether.cil"
# Its main VM is the old one. Its other VMs, and the other suite's, have the suite's own kernel and systemd.
OLD_SUITE = "trixie"


def image_of(suite: str, old: bool = False) -> Path:
    """The directory that holds the suite's `vmlinuz` and `disk`, which are built first if need be.

    An old one has Linux 5.10, systemd 252 and Docker.
    """
    root = root_of(suite)
    stamps = sorted(stamp.name for stamp in root.glob(".*.sh-*"))
    version = digest(root.name, *stamps, *((HARNESS / name).read_text() for name in INPUTS))
    age = "old" if old else "own"
    return _built(f"{age}-{suite}", version, GUEST / "build-image.sh", root, age)


def selinux_image_of(suite: str) -> Path:
    """The same with Debian's policy enforcing. The policy with our module is on its disk too."""
    plain, script = image_of(suite), GUEST / "build-selinux-image.sh"
    version = digest(plain.name, *(file.read_text() for file in (script, GUEST / "add-selinux.sh", SELINUX_MODULE)))
    return _built(f"selinux-{suite}", version, script, plain, SELINUX_MODULE)


def _built(name: str, version: str, script: Path, source: Path, *more: object) -> Path:
    images = CACHE / "images"
    image = images / f"{name}-{version}"
    with locked(images / f"{name}.lock", f"another build of {name}'s VM"):
        if not image.exists():
            for outdated in images.glob(f"{name}-*"):
                remove_tree(outdated)
            partial = images / f"{name}-partial"
            build_step(name, script, source, partial, *more)
            partial.rename(image)
    return image


def build_images(suites: Iterable[str] = SUITES) -> None:
    """Those of the main VMs. The others are built by the tests that boot them, while the main VMs already run."""
    in_parallel(lambda suite: image_of(suite, old=suite == OLD_SUITE), suites)
