"""Notice stalls, zombies and ghost slots. They are reported, and never acted on."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterable

from ...errors import TetherError
from ...handles import Pid
from ...linux import holdings, listing, processes, sockets, ssh_clients, sshd
from ...linux.processes import Process
from ...ownership.lifetime.leases import why_not_running
from ...ownership.model.actions import AskSchedd
from ...ownership.model.events import Measured
from ...ownership.model.facts import Program
from ...ownership.model.records import Annex, Attempt, Record, Run
from ...tasks import Supervisor, offload
from ..driver import Driver
from ..host import Host
from ..journal import Journal
from ..sensors.schedds import Schedds
from .progress import Progress
from .sampler import UsageSampler

LONGEST_PERIOD = 300
# A starter's own chatter and logging stay below this many bytes a second. An output transfer does not.
TRANSFER_RATE = 20_000


class Health:
    def __init__(
        self, host: Host, driver: Driver, journal: Journal, sampler: UsageSampler, schedds: Schedds, tasks: Supervisor
    ) -> None:
        self._host, self._driver, self._node, self._tasks = host, driver, driver.node, tasks
        self._journal, self._sampler, self._schedds = journal, sampler, schedds
        self._zombies: set[Pid] = set()
        self._stalled: set[str] = set()
        self._starter_io: dict[str, int] = {}
        self.ghosts: dict[str, str] = {}  # the reason, by run

    @property
    def _period(self) -> float:
        return min(self._host.settings.stall_after / 3, LONGEST_PERIOD)

    async def keep_checking(self) -> None:
        while True:
            await self._host.reconfigured.wait(self._period)
            with contextlib.suppress(OSError):  # what was found last time stands
                await self._check()

    async def _check(self) -> None:
        attempts = [attempt for attempt in self._node.attempts.values() if not attempt.ended]
        runs = [run for run in self._node.latest.values() if run.attempt]
        parts = {attempt.id: self._live_parts(attempt) for attempt in attempts}
        held = {part.id: holdings.as_counted(part.holding) for each in parts.values() for part in each}
        listed = await offload(lambda: {name: holdings.numbers(holding) for name, holding in held.items()})
        table = await offload(_all_but, listed.values()) if attempts or runs else []
        dead = [process for process in table if process.dead]
        # One that was a zombie at the last check too is not just waiting its turn.
        unreaped = Counter(process.parent for process in dead if process.pid in self._zombies)
        for attempt in attempts:
            for part in parts[attempt.id]:
                self._note_zombies(attempt, part, sum(unreaped[n] for n in unreaped.keys() & listed[part.id]))
            await self._check_progress(attempt, parts[attempt.id], [n for p in parts[attempt.id] for n in listed[p.id]])
        self._zombies = {process.pid for process in dead}
        connected = await offload(sockets.established) if runs else set()
        ghosts = {run.id: reason for run in runs if (reason := await self._ghost(run, table, connected))}
        for run in runs:
            if run.id in ghosts and run.id not in self.ghosts:
                haunted = self._node.attempts.get(run.attempt)
                self._journal.note("ghost", haunted, slot=run.slot_name, evidence=ghosts[run.id])
        self.ghosts = ghosts
        self._starter_io = {run.id: processes.io_bytes(run.starter.number) for run in runs if run.ended}

    def _live_parts(self, attempt: Attempt) -> list[Run | Annex]:
        return [part for part in self._node.parts.get(attempt.id, ()) if not (isinstance(part, Run) and part.ended)]

    def _note_zombies(self, attempt: Attempt, part: Run | Annex, zombies: int) -> None:
        if zombies and not part.usage.zombies:
            self._journal.note("zombies", attempt, count=zombies)
        if zombies != part.usage.zombies:
            self._driver.feed(Measured(part.id, {"zombies": zombies}))
            self._sampler.attend(attempt)

    async def _check_progress(self, attempt: Attempt, parts: list[Run | Annex], numbers: list[int]) -> None:
        for part in parts:
            self._sampler.read_cpu(part)
        now, cpu_seconds = time.monotonic(), self._node.usage_here(attempt).cpu_seconds
        progress = self._sampler.progress.setdefault(attempt.id, Progress(now, now))
        if attempt.suspended or self._node.suspects_of(attempt) or any(map(_may_work_unseen, parts)):
            progress.worked = now
        exact = not any(part.holding.by_lineage for part in parts)
        in_doubt = progress.depends_on_io(cpu_seconds, exact, now)
        progress.note(cpu_seconds, await offload(_io_bytes, numbers) if in_doubt else None, now)
        is_quiet = progress.quiet_seconds >= self._host.settings.stall_after
        progress.ssh_balance = await offload(_ssh_balance, numbers) if is_quiet else 0
        if attempt.stalled != is_quiet or not self._node.leads(attempt):
            self._sampler.attend(attempt)

    def changed(self, record: Record) -> None:
        """A policy may end a stalled job well before the next check."""
        if isinstance(record, Attempt) and not record.stalled:
            self._stalled.discard(record.id)
        elif isinstance(record, Attempt) and record.id not in self._stalled:
            self._stalled.add(record.id)
            self._tasks.start(self._note_stall(record), OSError)

    async def _note_stall(self, attempt: Attempt) -> None:
        held = [holdings.as_counted(part.holding) for part in self._live_parts(attempt)]
        progress = self._sampler.progress.get(attempt.id)
        if members := await offload(lambda: [process for holding in held for process in holdings.members(holding)]):
            described = await offload(listing.describe, members[: listing.LISTED])
            seconds = round(progress.quiet_seconds) if progress else self._host.settings.stall_after
            self._journal.note("stalled", attempt, seconds=seconds, states=listing.states(members), processes=described)

    async def _ghost(self, run: Run, table: list[Process], connected: set[str]) -> str:
        attempt, starter = self._node.attempts.get(run.attempt), run.starter.number
        if run.ended and time.monotonic() - run.ended_at > self._period:
            if any(process.pid in run.mains and process.dead for process in table):
                return "the job's main process is a zombie that its starter does not reap"
            moved = processes.io_bytes(starter) - self._starter_io.get(run.id, 0)
            busy = moved > TRANSFER_RATE * self._period or any(p.parent == starter and not p.dead for p in table)
            if not busy and time.monotonic() - run.ended_at > self._host.settings.stall_after:
                return "the job's processes are gone, and its starter is doing nothing"
        # A starter keeps a connection to its shadow, so the schedd is spared the question while all is well.
        if attempt and (attempt.stalled or connected.isdisjoint(processes.open_files(starter))):
            with contextlib.suppress(TetherError):
                if why_not_running(attempt.job, await self._schedds.ask(AskSchedd(attempt.job))):
                    return "the schedd no longer counts this run as running"
        return ""


def _may_work_unseen(part: Run | Annex) -> bool:
    """Before the job has begun, or without its container: it is being loaded or unloaded, or was not found."""
    return isinstance(part, Run) and (not part.uid or (part.contained and not holdings.populated(part.holding)))


def _all_but(listed: Iterable[list[int]]) -> list[Process]:
    """Zombies are in no job's list, so the many that are need no look."""
    return processes.look_at(set(processes.numbers()).difference(*listed))


def _ssh_balance(numbers: list[int]) -> int:
    """The job's ssh clients on this node, less its logins and sessions here."""
    members, inside, to_sshd = processes.look_at(numbers), set(numbers), sockets.established(to_port=22)
    balance = 0
    for process in members:
        number = process.pid.number
        if (program := ssh_clients.program_of(number)) is Program.SSH:
            balance += ssh_clients.has_command(number)
        elif program is Program.OTHER and not any(it.name == "ssh" for it in processes.ancestors(process)):
            balance += len(to_sshd.intersection(processes.open_files(number))) if to_sshd else 0
        parent = processes.look(process.parent) if process.parent not in inside else None
        balance -= sshd.is_privileged(process) or bool(parent and sshd.login_above(parent))
    return balance


def _io_bytes(numbers: list[int]) -> int:
    return sum(processes.io_bytes(number) for number in numbers if not sshd.is_its_own_number(number))
