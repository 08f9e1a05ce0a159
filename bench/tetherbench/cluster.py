"""The test pool, with Slurm and an sshd for each system on the same hosts."""

import subprocess
from pathlib import Path

from harness import Host, Pool, cgroups, in_parallel, wait_for
from scenes import wait_daemon

from .root import root_with_slurm

GUEST = Path(__file__).resolve().parent.parent / "guest"
TOOLS = "/opt/bench"
PORTS = {"stock": 2201, "tether": 22, "slurm": 2202}
SLOTS = 8
# The tests' pool reports every second or two, which would be noise here. These are HTCondor's defaults.
CALM = """
UPDATE_INTERVAL = 300
POLLING_INTERVAL = 5
STARTER_INITIAL_UPDATE_INTERVAL = 8
STARTER_UPDATE_INTERVAL = 300
SHADOW_QUEUE_UPDATE_INTERVAL = 900
PERIODIC_EXPR_INTERVAL = 60
"""
PARTITIONABLE = "NUM_SLOTS_TYPE_1 = 1\nSLOT_TYPE_1 = 100%\nSLOT_TYPE_1_PARTITIONABLE = true\n"


class Cluster(Pool):
    def __init__(self, suite):
        super().__init__(suite)
        self._tethered = False
        Host.patience = 60

    def _build(self):
        self._root = root_with_slurm(self.suite)
        self._files = str(self._root)

    def prepare(self):
        self.cgroup = cgroups.own(self._name)
        self.install()
        in_parallel(self.resize, self.hosts)
        in_parallel(self._prepare, self.hosts)
        idle = "sinfo --noheader --states idle --format %D"
        wait_for(lambda: self.head.run(idle, check=False).stdout.strip() == "3", "Slurm's nodes", self.patience)

    def resize(self, host, slots=SLOTS, dynamic=False):
        sizes = f"NUM_CPUS = {slots}\nMEMORY = {slots * 1024}\n"
        sizes += PARTITIONABLE if dynamic else f"NUM_SLOTS_TYPE_1 = {slots}\n"
        host.write("/etc/condor/config.d/10-bench.conf", CALM + sizes)
        host.restart_condor()
        if self._tethered and host in self.workers:
            wait_daemon(host)

    def tether(self, wanted):
        """Set condor-tether up on the workers, or take it out."""
        if wanted != self._tethered:
            self.each(f"condor-tether setup {'--mode enforce' if wanted else '--undo'}", timeout=self.patience)
            self._tethered = wanted

    def reset(self):
        self.head.run("scancel --user alice")
        super().reset()
        wait_for(lambda: not self.head.run("squeue --noheader").stdout, "Slurm's queue to empty", self.patience)

    def new_directory(self):
        """One of alice's, as the hosts name it."""
        directory = f"/home/alice/bench{next(self._job_numbers)}"
        self.outside(directory).mkdir()
        self.outside(directory).chmod(0o777)
        return directory

    def _prepare(self, host):
        archive = subprocess.run(["tar", "-C", GUEST, "-c", "."], capture_output=True, check=True).stdout
        build = "gcc -O -o crowd crowd.c && gcc -O -shared -fPIC -o only-v2.so only-v2.c"
        host.run(f"mkdir {TOOLS} && cd {TOOLS} && tar -x && {build} && chmod -R 755 .", input=archive)
        nodes = "".join(f"NodeName={worker.name} CPUs={SLOTS}\n" for worker in self.workers)
        host.write("/etc/slurm/slurm.conf", (GUEST / "slurm.conf").read_text() + nodes)
        host.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n")
        host.run(f"{TOOLS}/start-sshds.sh {PORTS['stock']} {PORTS['slurm']}")
        host.run(f"{TOOLS}/start-slurm.sh {'slurmctld' if host is self.head else 'slurmd'}")
