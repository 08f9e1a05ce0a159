"""The ending sequence of one annex."""

from __future__ import annotations

import asyncio
import signal
import time
from itertools import islice
from typing import Callable

from ..linux import processes, sshd
from ..linux.holding import Holding
from ..linux.processes import Process
from ..ownership.records import Annex, Attempt
from ..tasks import offload, spawn
from ..text import count
from . import listing
from .annexes import Annexes
from .leftovers import Leftovers
from .listing import LISTED
from .meter import Meter
from .node import Node

SSHD_SECONDS = 0.5
LONGEST_RUSH = 2
UNKILLABLE_AFTER = 3
# Beyond this many, one cgroup.kill matters more than sshd's orderly exit.
MOST_KILLED_SINGLY = 500


class Endings:
    def __init__(self, node: Node, annexes: Annexes, meter: Meter) -> None:
        self._node, self._annexes, self._meter = node, annexes, meter
        self._under_way: set[str] = set()
        self._rushing: set[str] = set()
        annexes.on_late_arrival = lambda annex: self.begin(annex, news=True)

    def begin(self, annex: Annex, news: bool = False) -> None:
        """Safe to repeat. `news`: something has been added since the annex was last dealt with."""
        attempt = self._node.ledger.attempts[annex.attempt]
        if annex.id in self._under_way or (annex.fate == "closed" and not news):
            return
        self._under_way.add(annex.id)
        if self._node.enforcing(attempt.job):
            signalled = annex.fate in ("ending", "unkillable")
            # Logins share the attempt's one grace period. What is found or enforced later gets one of its own.
            start = attempt.ended_at if annex.logins and annex.fate != "left" else time.monotonic()
            annex.fate = annex.fate if signalled else "ending"
            self._rushing.add(annex.id)
            work = self._end(annex, attempt, start + self._node.grace(attempt.job), signalled)
        else:
            work = self._leave(annex, attempt, news)
        spawn(work).add_done_callback(lambda _: self._done(annex))

    async def rush_over(self, attempt: Attempt) -> None:
        """Until the kill signal is sent, and a crowd has had a moment to exit. A sweep would slow both down."""
        annexes = [annex.id for annex in self._node.ledger.annexes_of(attempt)]
        await self._node.changed.until(lambda: self._rushing.isdisjoint(annexes), LONGEST_RUSH)

    def _done(self, annex: Annex) -> None:
        self._under_way.discard(annex.id)
        self._rushing.discard(annex.id)
        self._node.changed.ring()

    async def _end(self, annex: Annex, attempt: Attempt, deadline: float, signalled: bool) -> None:
        node, holding = self._node, annex.holding
        leftovers = Leftovers(node, annex, attempt)
        first, sent = await offload(_users, holding, LISTED), 0
        described = await offload(listing.describe, first, 0.1)
        await offload(leftovers.note, holding.numbers)
        await self._annexes.regulate(annex, attempt)
        if first and not signalled:
            node.store.save(annex)
            number = attempt.job.kill_signal
            sent = await offload(holding.send_to_all, (number, signal.SIGCONT), sshd.is_its_own_number)
            node.journal.note("ended", attempt, count=max(sent, len(first)), signal=number, processes=described)
        if sent <= MOST_KILLED_SINGLY:
            self._rushing.discard(annex.id)
            node.changed.ring()
        # A login that arrives now may be a rank saving its state, so it is waited for even while it runs nothing.
        await _poll(lambda: not _users(holding, 1) and not self._is_starting(annex), deadline, self._is_off(attempt))
        if node.enforcing(attempt.job):
            await self._kill(annex, attempt)
        await self._meter.sample_annex(annex, attempt)
        while not await self._annexes.close(annex):
            if not node.enforcing(attempt.job):
                return await self._leave(annex, attempt, news=True)
            await offload(holding.kill)
            if not await _poll(lambda: not holding.populated(), time.monotonic() + UNKILLABLE_AFTER):
                await self._withhold(annex, attempt)
            await asyncio.sleep(0.01)
        node.alarms.clear("unkillable", annex.id)
        await leftovers.clear()

    def _is_starting(self, annex: Annex) -> bool:
        late = (login for login in annex.logins if login.after_end)
        return annex.id in self._annexes.arriving or any(processes.alive(login.root) for login in late)

    def _is_off(self, attempt: Attempt) -> Callable[[], bool]:
        return lambda: not self._node.enforcing(attempt.job)

    async def _kill(self, annex: Annex, attempt: Attempt) -> None:
        """The user's processes first, and then sshd's unprivileged half, so that sshd can close its PAM session."""
        holding = annex.holding
        crowd = len(await offload(holding.numbers))
        if crowd > MOST_KILLED_SINGLY and holding.cgroup and len(await offload(_users, holding, 1)) > 0:
            # To look at each of them would take as long as the kernel needs to end them all.
            self._node.journal.note("killed", attempt, count=crowd)
            await offload(holding.cgroup.kill)
            await _poll(lambda: not holding.populated(), time.monotonic() + SSHD_SECONDS)
            return
        if survivors := await offload(_users, holding):
            self._node.journal.note("killed", attempt, count=len(survivors))
            if len(survivors) > MOST_KILLED_SINGLY:
                return
            await offload(holding.send_to_all, [signal.SIGKILL], sshd.is_its_own_number)
        if not await _poll(lambda: not holding.populated(), time.monotonic() + SSHD_SECONDS):
            await offload(holding.send_to_all, [signal.SIGKILL], _is_privileged)
            await _poll(lambda: not holding.populated(), time.monotonic() + SSHD_SECONDS)

    async def _withhold(self, annex: Annex, attempt: Attempt) -> None:
        stuck = await offload(annex.holding.members)
        text = f"job {attempt.job.id} left {count(len(stuck), 'process')} that cannot be killed"
        self._node.alarms.set("unkillable", annex.id, f"{text} ({listing.states(stuck)})")
        if annex.fate != "unkillable":
            annex.fate = "unkillable"
            self._node.store.save(annex)
            self._node.changed.ring()
            described = await offload(listing.describe, stuck[:LISTED])
            self._node.journal.note("unkillable", attempt, count=len(stuck), processes=described)

    async def _leave(self, annex: Annex, attempt: Attempt, news: bool) -> None:
        """Name what enforcing would have ended, and go on counting what it uses."""
        await self._annexes.regulate(annex, attempt)
        if annex.fate != "left" or news:
            users = await offload(_users, annex.holding)
            annex.cpu_at_end = annex.cpu_at_end or annex.holding.cpu_seconds()
            for first in range(0, len(users), LISTED):
                part = await offload(listing.describe, users[first : first + LISTED])
                self._node.journal.note("would-end", attempt, count=len(part), total=len(users), processes=part)
            annex.fate = "left"
            self._node.store.save(annex)
            self._node.changed.ring()
        burnt = annex.holding.cpu_seconds() - annex.cpu_at_end
        closed = await self._annexes.close(annex)
        if burnt - annex.cpu_leaked > (0.5 if closed else max(0.5, annex.cpu_leaked / 20)):
            annex.cpu_leaked = burnt
            self._node.store.save(annex)
            self._node.journal.note("leak", attempt, cpu_seconds=round(burnt, 1))


def _users(holding: Holding, most: int | None = None) -> list[Process]:
    """For telling and waiting, not for signalling. To stop early matters when there are thousands."""
    holding.trace()
    seen = filter(None, map(processes.look, dict.fromkeys(holding.numbers())))
    return list(islice((process for process in seen if not (process.dead or sshd.is_its_own(process))), most))


def _is_privileged(number: int) -> bool:
    process = processes.look(number)
    return bool(process and sshd.is_privileged(process))


async def _poll(done: Callable[[], bool], deadline: float, give_up: Callable[[], bool] = lambda: False) -> bool:
    pause = 0.003
    while True:
        began = time.monotonic()
        if await offload(done):
            return True
        now = time.monotonic()
        if now >= deadline or give_up():
            return False
        # A look at a crowd is slow, and takes a core from its exit.
        pause = min(max(1.5 * pause, 4 * (now - began)), 0.2)
        await asyncio.sleep(min(pause, deadline - now))
