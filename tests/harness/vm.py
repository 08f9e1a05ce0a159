"""A real HTCondor pool of one emulated host, for what needs systemd, logind or cgroup controllers."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from .image import OLD_SUITE, image_of, selinux_image_of
from .testbed import Testbed
from .vm_host import VmHost
from .wheels import installed_files


class VirtualMachine(Testbed):
    """`with VirtualMachine("trixie") as vm:` boots it with stock HTCondor. `vm.n1` is both head and worker."""

    def __init__(self, suite: str, cgroup_v1: bool = False, selinux: bool = False) -> None:
        super().__init__(suite, f"vm-{suite}{'-v1' if cgroup_v1 else ''}{'-selinux' if selinux else ''}")
        self.cgroup_v1, self.selinux = cgroup_v1, selinux
        self.old = suite == OLD_SUITE and not (cgroup_v1 or selinux)
        self.head = self.n1 = VmHost("n1")
        self.hosts = self.workers = [self.n1]

    def install(self) -> None:
        self.n1.run("tar -xz -C /", input=installed_files(self.suite))

    def outside(self, path: str) -> Path:
        raise NotImplementedError("the VM shares no files with this machine; use its host's read and write")

    def read_home(self, path: str) -> str | None:
        return self.n1.read_file(path)

    def _build(self) -> None:
        self._image = selinux_image_of(self.suite) if self.selinux else image_of(self.suite, self.old)

    def _boot(self, cgroup: Path, cleanup: ExitStack) -> None:
        cleanup.callback(self.n1.power_off)
        self.n1.boot(self._image, self._state, cgroup, self.cgroup_v1, self.selinux)
