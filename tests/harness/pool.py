"""A real HTCondor pool of one head and three workers, on this machine."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from . import el9
from .execute import decode
from .host import Host
from .network import HOSTS, Switch
from .pool_host import PoolHost
from .rootfs import root_of
from .site import start_site
from .testbed import Testbed
from .waiting import in_parallel
from .wheels import el9_wheel

# They mostly wait, so three fit on two cores.
MOST_POOLS = int(os.environ.get("TETHER_TEST_POOLS", "3"))


class Pool(Testbed):
    """`with Pool("trixie") as pool:` boots it with stock HTCondor. With `site`, that is configured like a site's.

    One suite's site also has EL9's stack.
    """

    def __init__(self, suite: str, site: bool = False) -> None:
        super().__init__(suite, *(f"pool-{number}" for number in range(MOST_POOLS)))
        self.site, self.el9 = site, site and suite == el9.SUITE

    def cut(self, host: str | Host) -> None:
        """Drop all traffic between the host and the others."""
        self._switch.cut(self.host(host).name)

    def block_port(self, host: str | Host, port: int) -> None:
        """Drop TCP from the other hosts to that port."""
        self._switch.block_port(self.host(host).name, port)

    def heal(self) -> None:
        self._switch.heal()

    def install(self, built: Path | None = None, on: Sequence[Host] | None = None) -> None:
        super().install(built or (el9_wheel() if self.el9 else None), on)

    def reset(self) -> None:
        self.heal()
        for host in self.hosts:
            host.end_started()
            if not host.up:
                host.reboot()
        super().reset()

    def outside(self, path: str) -> Path:
        return self.home / PurePosixPath(path).relative_to("/home")

    def read_home(self, path: str) -> str | None:
        try:
            return decode(self.outside(path).read_bytes())
        except FileNotFoundError:
            return None

    def _build(self) -> None:
        self._root = root_of(self.suite)
        self._files = f"{el9.layers()}:{self._root}" if self.el9 else str(self._root)

    def _boot(self, cgroup: Path, cleanup: ExitStack) -> None:
        self.home = self._state / "home"
        subprocess.run(["cp", "-a", str(self._root / "home"), str(self.home)], check=True)
        self._switch = Switch(self._root, cgroup / "switch")
        cleanup.callback(self._switch.close)
        self.hosts = [PoolHost(name, self._files, self._state, cgroup, self._switch, not self.site) for name in HOSTS]
        self.head, *self.workers = self.hosts
        self.n1, self.n2, self.n3 = self.workers
        cleanup.callback(in_parallel, PoolHost.power_off, self.hosts)
        in_parallel(PoolHost.boot, self.hosts)
        if self.site:
            start_site(self.head, self.workers)
        else:
            in_parallel(PoolHost.start_condor, self.hosts)
