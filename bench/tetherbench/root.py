"""The test hosts' root file system with Slurm added. It is a copy, so that the tests never build or boot Slurm."""

import subprocess

from harness.cache import CACHE, digest, locked, progress
from harness.rootfs import GUEST, build_step, remove_tree, root_of

PACKAGES = ("slurmctld", "slurmd", "slurm-client", "libpam-slurm-adopt", "munge")


def root_with_slurm(suite):
    base = root_of(suite)
    stamps = sorted(path.name for path in base.glob(".*.sh-*"))
    root = CACHE / "bench" / suite / f"root-{digest(base.name, *stamps, *PACKAGES)}"
    with locked(root.parent / "lock", "another build of the root with Slurm"):
        if not root.exists():
            progress("adding Slurm to a copy of the root file system, once")
            partial = root.parent / "partial"
            for old in (partial, *root.parent.glob("root-*")):
                remove_tree(old)
            subprocess.run(["cp", "-a", "--reflink=auto", str(base), str(partial)], check=True)
            build_step("bench", GUEST / "in-root.sh", partial, "bash", "/mnt/install-packages.sh", *PACKAGES)
            partial.rename(root)
    return root
