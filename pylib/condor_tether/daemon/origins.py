"""The source's side of a login: which attempt on this node opened a connection."""

from __future__ import annotations

from functools import partial
from typing import Union

from ..condor import starters
from ..linux import namespaces, processes, sockets
from ..linux.processes import Process
from ..linux.sockets import Connection, Socket
from ..ownership.logins import Finding, Origin
from ..ownership.records import Annex, Limits, Run
from ..tasks import Shared, offload
from .node import Node
from .runs import Runs

Holder = Union[Run, Annex]


class Origins:
    def __init__(self, node: Node, runs: Runs) -> None:
        self._node, self._runs = node, runs
        self._everyone = Shared(partial(offload, processes.numbers))

    def holders(self) -> list[Holder]:
        """An ended run comes last, since HTCondor may have put the next one in the same cgroup."""
        ledger = self._node.ledger
        annexes = [annex for annex in ledger.annexes.values() if annex.fate != "closed"]
        return [*annexes, *sorted(ledger.runs.values(), key=lambda run: (bool(run.ended), -run.since))]

    def holder_of(self, process: Process, holders: list[Holder]) -> Holder | None:
        path = self._node.tree.path_of(process.pid.number) if self._node.tree else ""
        return next((holder for holder in holders if holder.holding.holds(process, path)), None)

    async def whose(self, connection: Connection, among: list[int] | None = None) -> Finding:
        """A user's own namespace can hold any address, so the host's is searched first. `among` narrows the others."""
        socket, foreign = sockets.client_end(connection), False
        if not socket:
            numbers = await self._everyone() if among is None else among
            socket, foreign = await offload(_in_other_namespaces, connection, numbers), True
        if not socket:
            return Finding(f"{self._node.name} has no such connection", certain=False)
        holder, evidence = await self._holder_of_socket(socket)
        if not holder or (foreign and holder.uid != socket.uid):
            return Finding(f"its socket on {self._node.name} is outside every job")
        origin = await self._origin(holder)
        if not origin:
            return Finding(f"the startd on {self._node.name} did not say whose slot it came from", certain=False)
        return Finding(f"its socket on {self._node.name} {evidence}", origin)

    async def _holder_of_socket(self, socket: Socket) -> tuple[Holder | None, str]:
        by_cgroup = self._holder_of_cgroup(socket.cgroup_id)
        if isinstance(by_cgroup, Run) and by_cgroup.starter_gone:
            await self._runs.discover_all()  # the slot's next job may be in that cgroup by now
            by_cgroup = self._holder_of_cgroup(socket.cgroup_id)
        if by_cgroup and not (isinstance(by_cgroup, Run) and by_cgroup.ended):
            return by_cgroup, f"is in the cgroup of {_name(by_cgroup)}"
        # A nested cgroup, no cgroup, or a run that we have not met: go by the process that holds the socket.
        process = await offload(_process_holding, socket)
        starter = await offload(starters.starter_above, process, self._node.master) if process else None
        if process and starter:
            return await self._run_under(starter, process), f"is held by process {process.pid.number}, under a starter"
        if process and not by_cgroup and self._node.in_a_jobs_cgroup(process.pid.number):
            await self._runs.discover_all()  # it has left its parent, as `ssh -f` does, in a run that we have not met
        if process and (holder := await offload(self.holder_of, process, self.holders())):
            return holder, f"is held by process {process.pid.number} of {_name(holder)}"
        return by_cgroup, "is in the cgroup of a run that has ended"

    def _holder_of_cgroup(self, inode: int) -> Holder | None:
        cgroups = ((holder, holder.holding.cgroup) for holder in self.holders())
        return next((holder for holder, cgroup in cgroups if cgroup and cgroup.inode == inode), None)

    async def _run_under(self, starter: Process, process: Process) -> Run | None:
        run = self._runs.of_starter(starter.pid)
        if run and run.ended not in ("", "unobserved"):
            return None  # PostCmd, a hook or a transfer plugin: HTCondor's own work, after the job's
        run = await self._runs.discover(starter)
        if not run.mains:
            line = [process, *processes.ancestors(process)]
            self._runs.adopt_children(run, [above for above in line if above.parent == starter.pid.number])
        return run

    async def _origin(self, holder: Holder) -> Origin | None:
        node, is_run = self._node, isinstance(holder, Run)
        attempt = await self._runs.attempt_to_claim_for(holder)
        if not attempt:
            return None
        return Origin(
            attempt=attempt.id,
            job=attempt.job,
            lead=attempt.lead,
            uid=holder.uid,
            route=holder.route if isinstance(holder, Annex) else [node.name],
            limits=holder.limits or Limits(),
            lead_address=attempt.lead_address,
            lead_incarnation=node.identity.incarnation if node.ledger.leads(attempt) else attempt.lead_incarnation,
            ended=attempt.ended,
            run=holder.id if is_run else "",
        )


def _name(holder: Holder) -> str:
    return holder.slot or "the slot" if isinstance(holder, Run) else "the job's annex"


def _in_other_namespaces(connection: Connection, numbers: list[int]) -> Socket | None:
    for members in namespaces.foreign(numbers).values():
        if socket := namespaces.inside(members[0], partial(sockets.client_end, connection)):
            return socket
    return None


def _process_holding(socket: Socket) -> Process | None:
    """An ssh client is nearly always one of the newest processes."""
    for number in sorted(processes.numbers(), reverse=True) if socket.inode else []:
        if processes.real_uid(number) == socket.uid and socket.held_by(number):
            return processes.look(number)
    return None
