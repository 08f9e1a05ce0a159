"""What the daemon's parts need to know of the machine and its configuration."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import glob
import os

from ..client.channel import RUN_DIR, switched_off
from ..condor.config import Config
from ..handles import CGROUP_PREFIX, Cgroup
from ..knobs import Settings
from ..linux import processes
from ..linux.cgroups import USERS_SLICE, Tree, at, slot_above, within
from ..linux.network import Changes, Network, survey
from ..ownership.model.policy import Policy
from ..ownership.model.records import APART
from ..peers.wire import Identity
from ..tasks import Notifier, offload

LOCK = f"{RUN_DIR}/lock"
OWN_CGROUP = "condor-tether"


class Host:
    def __init__(self, config: Config, master: int) -> None:
        self.name = config.node
        self.master = master
        self.identity = Identity(self.name, processes.incarnation())
        self.network, self._changes, self._surveying = Network(), Changes(), asyncio.Lock()
        self._changes.missed = True
        self.tree = Tree.find(f"{RUN_DIR}/cgroup")
        self.mount = self.tree.mount if self.tree else ""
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
        """Where HTCondor puts its jobs' cgroups: beside the master's own."""
        base = self.config.starter.base_cgroup.strip("/") or "htcondor"
        own = self.cgroup_path(self.master) or self.cgroup_path(os.getpid())
        return f"{own if own == self.mount else os.path.dirname(own)}/{base}" if self.tree else ""

    def parent_for(self, name: str) -> str:
        """Where our cgroup of that name is to lie. Any but a run's holds logins, and its name ends with their uid.

        Logins stay under their user's limits, and out of HTCondor's service, whose stop kills all that is inside.
        """
        jobs, users = self.jobs_cgroup(), f"{self.mount}/{USERS_SLICE.format(name.rpartition('_')[2])}"
        if name.startswith("run_") or not self.tree:
            return jobs
        if os.path.isdir(users):
            # A level of our own keeps systemd from taking the controllers away when the user's last session ends.
            return f"{users}/{OWN_CGROUP}"
        return f"{self.mount}/{OWN_CGROUP}" if name.startswith(APART) or ".service/" in jobs else jobs

    def parents(self) -> list[str]:
        """Wherever cgroups of ours may lie."""
        users = glob.glob(f"{self.mount}/{USERS_SLICE.format('*')}/{OWN_CGROUP}")
        return [self.jobs_cgroup(), f"{self.mount}/{OWN_CGROUP}", *users] if self.tree else []

    def cgroup_path(self, number: int) -> str:
        return self.tree.path_of(number) if self.tree else ""

    def logind_scope(self, number: int) -> Cgroup | None:
        path = self.cgroup_path(number)
        with contextlib.suppress(FileNotFoundError):
            return at(path) if path.startswith(f"{self.mount}/user.slice/") and path.endswith(".scope") else None
        return None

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
