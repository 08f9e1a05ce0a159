"""Runs measures again under an emulated kernel that has only cgroup v2, where Slurm can contain a job."""

import json
import subprocess

from harness import VirtualMachine
from harness.cache import CHECKOUT, locked, progress
from harness.rootfs import GUEST, build_step

from .root import SUITE, root_with_slurm

# The others need no cgroups of Slurm's, or are too large to emulate.
MEASURES = ("cases", "burst", "ending")
# The test hosts' disks lie over the VM's own root, so their changes must be on another file system.
INSIDE = """mkdir -p /srv/state && mount -t tmpfs tmpfs /srv/state && cd /srv &&
    TETHER_TEST_DIR=/srv/state PYTHONPATH=/srv/bench:/srv/tests \
    python3 -m harness.isolate python3 -m tetherbench --inside-vm --quick --output /srv/results.json"""


class Machine(VirtualMachine):
    def __init__(self):
        super().__init__("bench")  # a name and a lock of its own
        self.suite = SUITE

    def _build(self):
        root = root_with_slurm()
        self._image = root.with_name(f"{root.name}-vm")
        with locked(root.parent / "lock", "another build of the VM with Slurm"):
            if not self._image.exists():
                partial = root.with_name("partial-vm")
                subprocess.run(["rm", "-rf", "--one-file-system", partial], check=True)
                build_step("bench", GUEST / "build-image.sh", root, partial)
                partial.rename(self._image)

    def _boot(self, cgroup, cleanup):
        super()._boot(cgroup, cleanup)
        # It only carries the test hosts.
        self.n1.stop_condor()
        self.hosts = []


def run(names):
    """The results, in the form of a whole run's."""
    progress(f"Slurm supports no cgroups on this kernel, so an emulated one repeats: {', '.join(names)}")
    with Machine() as machine:
        machine.install()
        sources = ["tar", "-C", CHECKOUT, "-cz", "--exclude=__pycache__", "bench", "tests/harness", "tests/scenes.py"]
        machine.n1.run("tar -xz -C /srv", input=subprocess.run(sources, capture_output=True, check=True).stdout)
        machine.n1.run("modprobe -a overlay veth bridge")
        done = machine.n1.run(f"{INSIDE} {' '.join(names)}", timeout=1800, check=False)
        if done.returncode:
            progress(done.stderr)
        return json.loads(machine.n1.read("/srv/results.json"))
