"""What the pool and the VM have in common: some hosts with HTCondor, and the jobs on them."""

from __future__ import annotations

import itertools
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from shlex import quote

from . import cgroups
from .cache import CACHE, first_free
from .host import USERS, Host
from .job import Job, submit_description
from .rootfs import remove_tree
from .waiting import in_parallel, wait_for
from .wheels import wheel

# Not in the cache, which can be moved: a testbed's cgroup is one for the whole machine.
LOCKS = Path("/run/lock/condor-tether-tests")


class Testbed(ABC):
    __test__ = False
    head: Host
    workers: Sequence[Host]
    hosts: Sequence[Host]

    def __init__(self, suite: str, *names: str) -> None:
        """It takes the first of the names that no running testbed has."""
        self.suite = suite
        self._names = names
        self._job_numbers = itertools.count(1)
        self._cleanup = ExitStack()

    def __enter__(self):
        self._build()
        with ExitStack() as cleanup:
            self._name = cleanup.enter_context(first_free(LOCKS, self._names))
            self._state = CACHE / "running" / self._name
            self._clear()
            cleanup.callback(self._clear)
            self._state.mkdir(mode=0o700, parents=True)
            self._boot(cgroups.own(self._name), cleanup)
            in_parallel(lambda host: host.wait_condor(), self.hosts)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @abstractmethod
    def _build(self) -> None:
        """Prepare what is cached. This needs no turn at the machine."""

    @abstractmethod
    def _boot(self, cgroup: Path, cleanup: ExitStack) -> None: ...

    @abstractmethod
    def outside(self, path: str) -> Path:
        """Where a path under the hosts' /home is on this machine."""

    @abstractmethod
    def read_home(self, path: str) -> str | None:
        """The content of a file under /home, if it exists."""

    @property
    def patience(self) -> float:
        return self.head.patience

    def host(self, name: str | Host) -> Host:
        """The host of "n2", "n2.pool.test" or "slot1@n2.pool.test"."""
        if isinstance(name, Host):
            return name
        return {host.name: host for host in self.hosts}[name.strip().rpartition("@")[2].partition(".")[0]]

    def each(self, line: str, **options) -> list[subprocess.CompletedProcess[str]]:
        """Run the line on all workers at once. The results are in the order of `workers`."""
        return in_parallel(lambda host: host.run(line, **options), self.workers)

    def install(self, built: Path | None = None, on: Sequence[Host] | None = None) -> None:
        """Install a wheel, and leave it in /var/tmp. By default it is the checkout's, on every host."""
        built = built or wheel(self.suite)
        path, content = f"/var/tmp/{built.name}", built.read_bytes()

        def install_on(host: Host) -> None:
            host.write(path, content)
            host.run(f"pip install --no-deps --no-index --force-reinstall {path}", timeout=4 * self.patience)

        in_parallel(install_on, on or self.hosts)

    def submit(
        self,
        script: str,
        user: str = "alice",
        nodes: Sequence[str | Host] | None = None,
        on: str | Host | None = None,
        **commands: object,
    ) -> Job:
        """Submit a script. With `nodes` or `machine_count` it is a parallel job. A command set to None is left out."""
        if nodes:
            commands = {"machine_count": 1, **commands}
        if "machine_count" in commands:
            commands = {"universe": "parallel", **commands}
        machines = [self.host(name).fqdn for name in nodes or ([on] if on else [])]
        directory = f"/home/{user}/job{next(self._job_numbers)}"
        description = submit_description(directory, user, machines, commands)
        answer = self.head.run(
            f"mkdir {directory} && cd {directory} && cat >job && chmod +x job && "
            f"printf %s {quote(description)} >job.sub && condor_submit -terse job.sub",
            user=user,
            input=script if script.startswith("#!") else f"#!/bin/bash\n{script}\n",
        )
        node_count = max(len(machines), 1) * int(commands.get("machine_count", 1))
        return Job(self, int(answer.stdout.partition(".")[0]), user, directory, node_count)

    def reset(self) -> None:
        """End all jobs and all processes of the users, and wait until every slot is free."""
        in_parallel(self._revive, self.hosts)
        self.head.run("condor_rm -all", check=False)
        in_parallel(self._kill_users, self.hosts)
        wait_for(self._queue_is_empty, "the queue to empty", self.patience)
        in_parallel(self._free_slots, self.workers)

    def _revive(self, host: Host) -> None:
        if not host.condor_pids("condor_master"):
            host.restart_condor()

    def _kill_users(self, host: Host) -> None:
        def none_left() -> bool:
            uids = {process.uid for process in host.processes() if process.state != "Z"} & set(USERS.values())
            for uid in uids:
                # One call reaches all of the user's processes on this host, however fast they fork.
                host.run(f"setpriv --reuid {uid} bash -c 'kill -KILL -1'", check=False)
            return not uids

        wait_for(none_left, f"the users' processes on {host.name} to end", self.patience)

    def _queue_is_empty(self) -> bool:
        answer = self.head.run("condor_q -allusers -af ClusterId", check=False)
        if answer.stdout:
            # A shadow whose worker has gone would wait for the whole lease.
            # Root is no superuser of the queue under every security setting.
            for user in ("root", *USERS):
                self.head.run("condor_rm -all; condor_rm -all -forcex", user=user, check=False)
        return answer.returncode == 0 and not answer.stdout

    def _free_slots(self, host: Host) -> None:
        kill_starters = "pkill -KILL -f '^condor_starter -f'"
        overdue = time.monotonic() + self.patience / 15

        def free() -> bool:
            slots = host.slots()
            states = {state for _, state, *_ in slots}
            if states & {"Claimed", "Matched"}:
                # The dedicated scheduler keeps its claims for a while after a job.
                host.run("condor_vacate -fast", check=False)
            if states != {"Unclaimed"} and time.monotonic() > overdue:
                # A starter that could not start its job lingers for half a minute.
                host.run(kill_starters, check=False)
            return states == {"Unclaimed"} and host.advertises(slots)

        wait_for(free, f"the slots of {host.name} to be free", 2 * self.patience)
        # A starter can outlive its claim, and a job that was just starting may have been missed.
        host.run(kill_starters, check=False)
        self._kill_users(host)

    def _clear(self) -> None:
        """Remove this testbed's traces, also those of one whose owner was killed."""
        cgroups.destroy(cgroups.own(self._name))
        remove_tree(self._state)
