"""Tools that only some tests need, each set in an overlay on a suite's root file system."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

from .cache import CACHE, digest, locked, progress
from .rootfs import GUEST, build_step, remove_tree, root_of

LAYERS = {
    "firewalld": "firewalld dbus",
    "terminals": "xauth screen socat python3-asyncssh",
    "dask": "python3-distributed python3-asyncssh",
    "builders": "debhelper dh-python pybuild-plugin-pyproject lintian",
    "managers": "ansible-core python3-apt puppet-agent",
}


def layer_of(name: str, suite: str = "trixie") -> Path:
    """The files that the layer adds to the suite's root. It is built first if need be."""
    return _built(name, suite, LAYERS[name], "install-packages.sh", *LAYERS[name].split())


def old_openssh(suite: str) -> Path:
    """OpenSSH 8.4, which is just older than EL9's."""
    script = "fetch-old-openssh.sh"
    return _built("openssh", suite, (GUEST / script).read_text(), script) / "layer"


def _built(name: str, suite: str, recipe: str, *command: str) -> Path:
    root = root_of(suite)
    layer = CACHE / "layers" / f"{name}-{suite}-{digest(root.name, recipe)}"
    with locked(layer.parent / f"{name}-{suite}.lock", f"another build of the {name}"):
        if not layer.exists():
            progress(f"{suite}: building the layer {name}, once")
            partial = layer.parent / f"{name}-{suite}.partial"
            remove_tree(partial)
            build_step(suite, GUEST / "add-layer.sh", root, partial, *command)
            partial.rename(layer)
    return layer / "upper"


def run_in(layer: Path, suite: str, work: Path, line: str) -> subprocess.CompletedProcess[str]:
    """Run a bash line in `work`, which it sees as /mnt. It has no network, and what it writes elsewhere is dropped."""
    script = """mount -t tmpfs tmpfs "$0"; cd "$0"; mkdir upper work root
        mount -t overlay -o "lowerdir=$1:$2,upperdir=upper,workdir=work" overlay root
        mount --bind "$3" root/mnt; mount -t proc proc root/proc; umask 022
        exec chroot root env -i -C /mnt PATH=/usr/sbin:/usr/bin HOME=/root LC_ALL=C.UTF-8 bash -ec "$4" """
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [scratch, str(layer), str(root_of(suite)), str(work), line]
        command = ["unshare", "--mount", "--net", "--pid", "--kill-child", "sh", "-ec", script, *arguments]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)


if __name__ == "__main__":
    for layer_name in sorted(LAYERS.keys() - {"firewalld"}):  # harness.el9 builds that one, on its own suite
        layer_of(layer_name)
