"""A host under qemu, with a kernel, systemd and logind of its own. It has no link to any network."""

from __future__ import annotations

import socket
import subprocess
from pathlib import Path

from . import cgroups
from .agent_link import AgentLink
from .execute import Outcome
from .host import HEAD_DAEMONS, WORKER_DAEMONS, Host, HostDown
from .network import addresses, hosts_file
from .procfs import Process
from .rootfs import GUEST

KERNEL_OPTIONS = "root=/dev/nvme0n1 rootwait rootflags=noinit_itable rw console=ttyS0 quiet panic=-1"
# With random addresses, qemu would translate each program anew every time that it starts.
SPEED_OPTIONS = "norandmaps mitigations=off init_on_alloc=0 tsc=reliable cryptomgr.notests"
NO_LSM_OPTIONS, SELINUX_OPTIONS = "audit=0 lsm=capability", "lsm=selinux"
# systemd 257 is the last that can do this.
CGROUP_V1_OPTIONS = (
    "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"
)


class VmHost(Host):
    # By this machine's clock, and the VM may have a third of a core.
    patience = 480
    cores = 1

    def __init__(self, name: str) -> None:
        super().__init__(name, addresses(name)[""], HEAD_DAEMONS + WORKER_DAEMONS)
        self._qemu: subprocess.Popen[bytes] | None = None

    def boot(self, image: Path, state: Path, cgroup: Path, cgroup_v1: bool, selinux: bool) -> None:
        """Start the host and its services, without waiting for HTCondor. What it writes to its disk is not kept."""
        options = f"{SELINUX_OPTIONS if selinux else NO_LSM_OPTIONS} {CGROUP_V1_OPTIONS if cgroup_v1 else ''}"
        console = state / "console.log"
        self._line, far_end = socket.socketpair()
        cgroups.create(cgroup)
        with far_end, console.open("w") as log:
            self._qemu = subprocess.Popen(
                [*cgroups.entering(cgroup), *_qemu_command(image, far_end.fileno(), options, self.cores)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[far_end.fileno()],
                env={"PATH": "/usr/bin:/bin", "TMPDIR": str(state)},
                # Not a session, which the scheduler's autogroups would exempt from the stage's niceness.
                process_group=0,
            )
        self._agent = AgentLink(self._line)
        try:
            self._agent.call("read", "/proc/uptime", timeout=self.patience)
        except HostDown:
            raise HostDown(f"the VM did not boot:\n{console.read_text(errors='replace')[-4000:]}") from None
        self.write("/etc/hosts", hosts_file())
        config = self._condor_config(self.fqdn) + (GUEST / "condor-vm.conf").read_text()
        self.write("/etc/condor/config.d/00-pool.conf", config)
        self.run(
            f"""set -e; echo {self.fqdn} >/proc/sys/kernel/hostname; mkdir /run/harness
            ip link add eth0 up type dummy; ip address add {self.address}/24 dev eth0"""
        )
        self.start_condor()

    def power_off(self) -> None:
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._line.close()
            self._qemu = None

    def read_file(self, path: str) -> str | None:
        """The file's content, if it exists. Unlike `read` it starts no process, which is slow here."""
        return self._agent.call("read", path, timeout=self.patience)

    def processes(self) -> list[Process]:
        return [Process(*fields) for fields in self._agent.call("processes", timeout=self.patience)]

    def start_condor(self) -> None:
        self.run("systemctl start --no-block condor")

    def stop_condor(self) -> None:
        self.run("systemctl stop condor", timeout=self.patience)

    def _execute(self, arguments: list[str], stdin: str, timeout: float) -> Outcome:
        command = ["/usr/bin/env", *arguments]
        return Outcome(*self._agent.call("execute", command, stdin, timeout, timeout=timeout + self.patience))


def _qemu_command(image: Path, agent_descriptor: int, kernel_options: str, cores: int) -> list[str]:
    options = {
        "-accel": "tcg",
        # The guest's clock counts instructions (4 ns each), so a busy machine trips no timeout inside.
        "-icount": "shift=2,sleep=on",
        # Emulated vector instructions are slower than the plain code that libraries fall back to.
        "-cpu": "Nehalem",
        "-smp": str(cores),
        "-m": "2048",
        "-display": "none",
        "-serial": "stdio",
        "-kernel": str(image / "vmlinuz"),
        "-append": f"{KERNEL_OPTIONS} {SPEED_OPTIONS} {kernel_options}",
        "-drive": f"id=disk,if=none,format=raw,snapshot=on,file={image / 'disk'}",
        "-chardev": f"socket,id=agent,fd={agent_descriptor}",
    }
    devices = ("nvme,drive=disk,serial=disk", "virtio-serial-pci", "virtserialport,chardev=agent")
    pairs = [*options.items(), *(("-device", device) for device in devices)]
    qemu = ["setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64", "-nodefaults", "-no-reboot"]
    return [*qemu, *(word for pair in pairs for word in pair)]
