"""What an EL9 worker has that Debian's roots do not: its Python, libraries, compiler, glibc, PAM stack and old OpenSSH.

The hosts see these files above their root. Linux-PAM, HTCondor and the C library that runs stay Debian's.
"""

from __future__ import annotations

import shutil

from .cache import CACHE, digest, locked
from .layers import layer_of, old_openssh
from .rootfs import GUEST, build_step, remove_tree, root_of

SUITE = "forky"
COMPILER = "/opt/el9/bin/x86_64-conda-linux-gnu-gcc"
SCRIPT = GUEST / "add-el9.sh"


def layers() -> str:
    """As overlayfs takes them. They are built first if need be."""
    root, firewalld = root_of(SUITE), layer_of("firewalld", SUITE)
    layer = CACHE / "layers" / f"el9-{digest(str(firewalld), SCRIPT.read_text())}"
    with locked(layer.parent / "el9.lock", "another build of EL9's stack"):
        if not layer.exists():
            if not shutil.which("micromamba"):
                raise RuntimeError("EL9's Python, compiler and glibc come from conda-forge. Install micromamba.")
            partial = layer.parent / "el9.partial"
            remove_tree(partial)
            build_step("el9", SCRIPT, root, firewalld, partial)
            partial.rename(layer)
    return f"{layer}:{old_openssh(SUITE)}:{firewalld}"
