"""What the daemon's parts need to know of the machine and its configuration."""

from __future__ import annotations

import asyncio
import fcntl
import os

from ..client.channel import RUN_DIR, switched_off
from ..condor.config import Config
from ..handles import CGROUP_PREFIX
from ..knobs import Settings
from ..linux import processes
from ..linux.cgroups import Tree, slot_above, within
from ..linux.network import Changes, Network, survey
from ..ownership.model.policy import Policy
from ..peers.wire import Identity
from ..tasks import Notifier, offload

LOCK = f"{RUN_DIR}/lock"


class Host:
    def __init__(self, config: Config, master: int) -> None:
        self.name = config.node
        self.master = master
        self.identity = Identity(self.name, processes.incarnation())
        self.network, self._changes, self._surveying = Network(), Changes(), asyncio.Lock()
        self._changes.missed = True
        self.tree = Tree.find(f"{RUN_DIR}/cgroup")
        # Outside HTCondor's service, whose stop would end what is set apart.
        self.apart_cgroup = f"{self.tree.mount}/condor-tether" if self.tree else ""
        self.reconfigured = Notifier()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config = config
        self._policies = policy_of(config, off=False), policy_of(config, off=True)

    async def refresh_network(self) -> Network:
        """Cheap while no address or route has changed."""
        async with self._surveying:
            if self._changes.any_since_asked():
                self._changes.missed = True  # unless the survey is completed
                self.network, self._changes.missed = await offload(survey), False
        return self.network

    @property
    def settings(self) -> Settings:
        return self.config.settings

    def policy(self) -> Policy:
        """With the switch as it is at this moment. Threads call it too."""
        return self._policies[switched_off()]

    def jobs_cgroup(self) -> str:
        """Where HTCondor puts its jobs' cgroups: beside the master's own. Ours go there too."""
        base = self.config.starter.base_cgroup.strip("/") or "htcondor"
        return self.tree.beside(self.master, base) if self.tree else ""

    def cgroup_path(self, number: int) -> str:
        return self.tree.path_of(number) if self.tree else ""

    def in_a_jobs_cgroup(self, number: int) -> bool:
        """In any slot's or annex's, whether or not we know whose, or in a suspect's."""
        path = self.cgroup_path(number)
        return within(path, self.jobs_cgroup()) or f"/{CGROUP_PREFIX}" in path or bool(slot_above(path))


def take_lock() -> None:
    """For as long as this process lives. Raises BlockingIOError if another daemon has it."""
    os.makedirs(RUN_DIR, exist_ok=True)
    fcntl.flock(os.open(LOCK, os.O_CREAT | os.O_WRONLY, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)


def policy_of(config: Config, off: bool) -> Policy:
    return Policy(config.settings, off, bool(config.errors), config.starter)
