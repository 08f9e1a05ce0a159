"""A suite's kernel and disk for the VM, built once and cached."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from .cache import CACHE, HARNESS, digest, locked
from .rootfs import GUEST, SUITES, build_step, remove_tree, root_of
from .waiting import in_parallel

INPUTS = ("guest/build-image.sh", "guest/make-bootable.sh", "agent.py", "execute.py", "procfs.py")


def image_of(suite: str) -> Path:
    """The directory that holds the suite's `vmlinuz` and `disk`, which are built first if need be."""
    root = root_of(suite)
    stamps = sorted(stamp.name for stamp in root.glob(".*.sh-*"))
    images = CACHE / "images"
    image = images / f"{suite}-{digest(root.name, *stamps, *((HARNESS / name).read_text() for name in INPUTS))}"
    with locked(images / f"{suite}.lock", f"another build of {suite}'s VM"):
        if not image.exists():
            for outdated in images.glob(f"{suite}-*"):
                remove_tree(outdated)
            partial = images / f"{suite}-partial"
            build_step(suite, GUEST / "build-image.sh", root, partial)
            partial.rename(image)
    return image


def build_images(suites: Iterable[str] = SUITES) -> None:
    in_parallel(image_of, suites)
