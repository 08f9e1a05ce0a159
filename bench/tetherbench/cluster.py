"""The test pool, with Slurm and an sshd for each system on the same hosts."""

import subprocess
from pathlib import Path

from harness import Host, Pool, cgroups, in_parallel, wait_for
from harness.cache import HARNESS
from scenes import wait_daemon

from .root import SUITE, root_with_slurm

GUEST = Path(__file__).resolve().parent.parent / "guest"
TOOLS = "/opt/bench"
PORTS = {"stock": 2201, "tether": 22, "slurm": 2202}
SLOTS = 8
DORMANT = "/etc/condor/config.d/30-dormant.conf"
# Slurm does not support cgroups on a kernel that also has v1 hierarchies. Without cgroups pam_slurm_adopt still finds a
# login's job, but nothing holds the login. That gives a floor for Slurm's cost, and no fair outcome.
SLURM_CONTAINS = Path("/proc/self/cgroup").read_text().startswith("0::")
# The tests' pool reports every second or two, which would be noise here. These are HTCondor's defaults.
CALM = """
UPDATE_INTERVAL = 300
POLLING_INTERVAL = 5
STARTER_INITIAL_UPDATE_INTERVAL = 8
STARTER_UPDATE_INTERVAL = 300
SHADOW_QUEUE_UPDATE_INTERVAL = 900
PERIODIC_EXPR_INTERVAL = 60
"""


class Cluster(Pool):
    emulated = False
    slowness = 1

    def __init__(self):
        super().__init__(SUITE)
        self.cgroup = cgroups.own("pool")
        self._tethered = False
        Host.patience = 60 * self.slowness

    def _build(self):
        self._root = root_with_slurm()

    def prepare(self):
        self.install()
        in_parallel(self.resize, self.hosts)
        self._start_slurm()

    def _start_slurm(self):
        in_parallel(self._prepare, self.hosts)
        idle = "sinfo --noheader --states idle --format %D"
        wait_for(lambda: self.head.run(idle, check=False).stdout.strip() == "3", "Slurm's nodes", self.patience)

    def resize(self, host, slots=SLOTS):
        sizes = f"NUM_CPUS = {slots}\nNUM_SLOTS_TYPE_1 = {slots}\nMEMORY = {slots * 1024}\n"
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
        self._reset_condor()
        wait_for(lambda: not self.head.run("squeue --noheader").stdout, "Slurm's queue to empty", self.patience)

    def _reset_condor(self):
        super().reset()

    def new_directory(self):
        """One of alice's, as the hosts name it."""
        directory = f"/home/alice/bench{next(self._job_numbers)}"
        self.outside(directory).mkdir()
        self.outside(directory).chmod(0o777)
        return directory

    def _prepare(self, host):
        archive = subprocess.run(["tar", "-C", GUEST, "-c", "."], capture_output=True, check=True).stdout
        host.run(f"mkdir {TOOLS} && cd {TOOLS} && tar -x && gcc -O -o crowd crowd.c && chmod -R 755 .", input=archive)
        nodes = "".join(f"NodeName={worker.name} CPUs={SLOTS}\n" for worker in self.workers)
        tracker, plugin = ("cgroup", "cgroup/v2") if SLURM_CONTAINS else ("linuxproc", "disabled")
        host.write(
            "/etc/slurm/slurm.conf", f"{(GUEST / 'slurm.conf').read_text()}ProctrackType=proctrack/{tracker}\n{nodes}"
        )
        host.write("/etc/slurm/cgroup.conf", f"CgroupPlugin={plugin}\nIgnoreSystemd=yes\n")
        host.run(f"{TOOLS}/start-sshds.sh {PORTS['stock']} {PORTS['slurm']}")
        host.run(f"{TOOLS}/start-slurm.sh {'slurmctld' if host is self.head else 'slurmd'}")


class EmulatedCluster(Cluster):
    """Inside the VM, on the VM's own root. HTCondor is costly there, so it starts only when it is first needed."""

    emulated = True
    slowness = 5

    def _build(self):
        self._root = Path("/")
        Path(DORMANT).write_text("DAEMON_LIST = MASTER\n")
        Path(DORMANT).with_name("05-vm.conf").write_text((HARNESS / "guest/condor-vm.conf").read_text())

    def _boot(self, cgroup, cleanup):
        super()._boot(cgroup, cleanup)
        self._dormant = {host: host.daemons for host in self.hosts}
        for host in self.hosts:
            host.daemons = ()

    def prepare(self):
        self._start_slurm()

    def tether(self, wanted):
        while wanted and self._dormant:
            host = next(iter(self._dormant))
            host.daemons = self._dormant.pop(host)
            host.write(DORMANT, "")
            self.resize(host)
        super().tether(wanted)

    def _reset_condor(self):
        if self._dormant:
            in_parallel(self._kill_users, self.hosts)
        else:
            super()._reset_condor()
