"""Submitting a job, and following it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .host import PATH
from .waiting import SceneNotReached, wait_for

if TYPE_CHECKING:
    from .testbed import Testbed

IDLE, RUNNING, REMOVED, COMPLETED, HELD = 1, 2, 3, 4, 5


def submit_description(directory: str, user: str, machines: Sequence[str], commands: dict[str, object]) -> str:
    """One proc for each of the machines, or a single one that runs anywhere."""
    node = "$(Node)" if commands.get("universe") == "parallel" else "0"
    settings = {
        "executable": f"{directory}/job",
        "initialdir": directory,
        "output": f"out.{node}",
        "error": f"err.{node}",
        "log": "job.log",
        "should_transfer_files": "NO",
        # HTCondor sets no PATH, and mpirun needs one to find ssh.
        "environment": f'"PATH={PATH} HOME=/home/{user}"',
        **commands,
    }
    if len(machines) > 1:
        # The first proc to leave takes the others along, and only it enters the history. Left alone, they race.
        settings.setdefault("leave_in_queue", "ProcId != 0")
    requirements = settings.pop("requirements", "true")
    lines = [f"{name} = {value}" for name, value in settings.items() if value is not None]
    if machines:
        # HTCondor 25 accepts only one queue statement. Both versions put node 0 on the last proc's machine.
        pins = " ".join(reversed(machines))
        lines += [f'requirements = Machine == "$(pinned)" && ({requirements})', f"queue pinned in {pins}"]
    else:
        lines += [f"requirements = {requirements}", "queue"]
    return "\n".join(lines) + "\n"


class Job:
    def __init__(self, testbed: Testbed, cluster: int, user: str, directory: str, nodes: int) -> None:
        self.cluster = cluster
        self.id = f"{cluster}.0"
        self.user = user
        self.dir = directory
        self._nodes = nodes
        self._testbed = testbed

    def __repr__(self) -> str:
        return f"<job {self.id} of {self.user} in {self.dir}>"

    @property
    def path(self) -> Path:
        """The job's directory as seen from outside the pool."""
        return self._testbed.outside(self.dir)

    def ad(self) -> dict[str, Any]:
        """Proc 0's ad, from the queue or else the history. An expression comes as the text "/Expr(...)/"."""
        return wait_for(lambda: self._queued() or self._finished(), f"the ad of job {self.id}", self._testbed.patience)

    def wait_running(self, timeout: float | None = None) -> dict[str, Any]:
        """Wait until the job's latest attempt has begun to execute, and return its ad."""

        def executing() -> dict[str, Any] | None:
            ad = self.ad()
            if ad["JobStatus"] in (REMOVED, COMPLETED, HELD):
                raise AssertionError(f"job {self.id} is not going to run\n{self._story()}")
            return ad if ad["JobStatus"] == RUNNING and self._executing() else None

        return self._wait(executing, "to run", timeout)

    def wait_done(self, timeout: float | None = None) -> dict[str, Any]:
        """Wait until the job has left the queue, and return its last ad."""
        return self._wait(lambda: not self._queued() and self._finished(), "to leave the queue", timeout)

    def wait_file(self, name: str, timeout: float | None = None) -> str:
        """Wait until the file exists in the job's directory, and return what it holds by then."""
        self._wait(lambda: self._file(name) is not None, f"to write {name}", timeout)
        return self.read(name)

    def read(self, name: str) -> str:
        """A file in the job's directory, or "" if there is none."""
        return self._file(name) or ""

    def output(self, node: int = 0) -> str:
        return self.read(f"out.{node}")

    def error(self, node: int = 0) -> str:
        return self.read(f"err.{node}")

    def log(self) -> str:
        return self.read("job.log")

    def remove(self) -> None:
        self._act("condor_rm")

    def hold(self) -> None:
        self._act("condor_hold")

    def release(self) -> None:
        self._act("condor_release")

    def vacate(self) -> None:
        self._act("condor_vacate_job")

    def _act(self, tool: str) -> None:
        self._testbed.head.run(f"{tool} {self.cluster}", user=self.user)

    def _file(self, name: str) -> str | None:
        return self._testbed.read_home(f"{self.dir}/{name}")

    def _executing(self) -> bool:
        """JobStatus turns to running well before the starter is there, so ask the log."""
        executing = False
        for line in self.log().splitlines():
            if line.startswith("001 ("):
                executing = True
            elif line.startswith(("004 (", "007 (", "012 (", "024 (")):  # evicted, exception, held, lost
                executing = False
        return executing

    def _queued(self) -> dict[str, Any] | None:
        return self._query(f"condor_q {self.id}")

    def _finished(self) -> dict[str, Any] | None:
        """Or another proc's, if the test keeps proc 0 out of the history."""
        latest = "condor_history -limit 1"
        return self._query(f"{latest} {self.id}") or self._query(f"{latest} {self.cluster}")

    def _query(self, line: str) -> dict[str, Any] | None:
        # The schedd may be down on purpose.
        ads = json.loads(self._testbed.head.run(f"{line} -json", check=False).stdout.strip() or "[]")
        return ads[0] if ads else None

    def _wait(self, condition: Any, what: str, timeout: float | None) -> Any:
        try:
            return wait_for(condition, f"job {self.id} {what}", timeout or self._testbed.patience)
        except TimeoutError as error:
            raise SceneNotReached(f"{error}\n{self._story()}") from None

    def _story(self) -> str:
        events = [line for line in self.log().splitlines() if line[:1].isdigit() or line.startswith("\t")]
        errors = [f"node {node}: {text[-1500:]}" for node in range(self._nodes) if (text := self.error(node))]
        return "\n".join([*events[-20:], *errors])
