"""Who else is on this node: the users' processes outside a job, and each start of ssh, tmux or screen."""

from __future__ import annotations

import asyncio
import contextlib
import os
import select
import threading
import time
from typing import NamedTuple

from ...client.channel import SSHD_DROP_IN
from ...condor import starters
from ...handles import Holding, Pid
from ...linux import cgroups, doors, holdings, processes
from ...linux.exec_watch import ExecWatch
from ...linux.processes import Process
from ...ownership.actions import FindMasters, TakeCensus
from ...ownership.events import ClientStarted
from ...ownership.facts import Client, Unknown
from ...tasks import log, offload
from ..driver import Driver
from ..host import Host
from .past_clients import PastClient, PastClients

PROGRAMS = [f"{folder}/{name}" for folder in ("/usr/bin", "/usr/local/bin") for name in ("ssh", "tmux", "screen")]
RENEW_EVERY = 10
# What has exited before the watch could look at it is anybody's, so the watch must get a core at once.
NICENESS = -20


class _Start(NamedTuple):
    process: Process
    uid: int
    cgroup_path: str
    client: PastClient | None  # tmux and screen have none


class Company:
    def __init__(self, host: Host, driver: Driver) -> None:
        self._host, self._driver, self._loop = host, driver, asyncio.get_running_loop()
        self._watch: ExecWatch | None = None
        self._has_missed_some = True
        self._reading, self._past = threading.Lock(), PastClients()

    def start(self) -> None:
        try:
            watch = ExecWatch()
            watch.cover(PROGRAMS)
        except OSError as error:
            log.warning("fanotify fails (%s), so no connection that others can share counts as proof", error.strerror)
        else:
            self._watch = watch
            threading.Thread(target=self._keep_reading, args=[watch], daemon=True).start()

    async def find_masters(self, asked: FindMasters) -> bool:
        return await offload(doors.any_master_in, asked.holding)

    async def take_census(self, asked: TakeCensus) -> list[tuple[int, str]]:
        return await offload(self._census, asked)

    async def past_clients(self, uid: int, marker: str, unread_since: float | None) -> list[Client] | Unknown:
        await offload(self._read, True)  # so that each start until now is told first
        return self._past.with_marker(uid, marker, unread_since)

    def _census(self, asked: TakeCensus) -> list[tuple[int, str]]:
        inside = {number: name for name, it in reversed(asked.holdings.items()) for number in holdings.numbers(it)}
        found = set()
        for number in processes.numbers():
            if number not in inside and (uid := processes.real_uid(number)) in asked.uids:
                process, path = processes.look(number), self._host.cgroup_path(number)
                if uid and process and not _is_users_manager(number, uid):
                    holder = self._holder_of(process, path, asked.holdings, asked.starters)
                    found |= {(uid, holder)} if processes.alive(process.pid) else set()
        self._read(renew=True)  # last, so that what has come and gone meanwhile is told before this answer
        return sorted(found)

    def _holder_of(self, process: Process, path: str, held: dict[str, Holding], runs: dict[Pid, str]) -> str:
        if holder := holdings.first_to_hold(held, process, path):
            return holder
        starter = starters.starter_above(process, self._host.master)
        return runs.get(starter.pid, "") if starter else ""

    def _keep_reading(self, watch: ExecWatch) -> None:
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)
        events = select.poll()
        events.register(watch.descriptor, select.POLLIN)
        while not self._loop.is_closed():
            self._read(renew=self._has_missed_some or not events.poll(RENEW_EVERY * 1000))
            if self._has_missed_some:
                time.sleep(0.1)

    def _read(self, renew: bool) -> None:
        with self._reading:
            try:
                starts = self._starts(self._watch, renew) if self._watch else [None]
                self._has_missed_some = False
            except OSError:
                starts, self._has_missed_some = [None], True
            with contextlib.suppress(RuntimeError):  # the daemon is stopping
                for start in starts:
                    self._loop.call_soon_threadsafe(self._tell, start, time.monotonic())

    def _starts(self, watch: ExecWatch, renew: bool) -> list[_Start | None]:
        """None stands for any that were missed. Of those, the clients that still run are made up for."""
        seen = [self._look(*start) for start in watch.starts()]
        if (renew and watch.cover(PROGRAMS)) or self._has_missed_some:
            running = (number for number in processes.numbers() if processes.name_of(number) == doors.CLIENT)
            seen += [*(self._look(number, doors.CLIENT) for number in running), None]
        return seen

    def _look(self, number: int, program: str) -> _Start | None:
        path, uid, process = self._host.cgroup_path(number), processes.real_uid(number), processes.look(number)
        if not process or uid is None:
            return None
        client = PastClient(process, uid, time.monotonic()) if uid and program == doors.CLIENT else None
        if client and os.path.exists(SSHD_DROP_IN):
            client.start_reading()
        return _Start(process, uid, path, client)

    def _tell(self, start: _Start | None, when: float) -> None:
        node = self._driver.node
        if not start:
            self._driver.feed(ClientStarted(None, "", when))
        elif start.uid:
            held, holder = {it.id: it.holding for it in node.holders() if it.uid == start.uid}, ""
            with contextlib.suppress(OSError):
                runs = {run.starter: run.id for run in node.latest.values()}
                holder = self._holder_of(start.process, start.cgroup_path, held, runs)
            if start.client:
                start.client.holder = holder
                self._past.add(start.client)
            self._driver.feed(ClientStarted(start.uid, holder, doors.started_at(start.process), not start.client))


def _is_users_manager(number: int, uid: int) -> bool:
    """systemd's, which a job's own login starts, and its services. One of those that runs ssh is seen to do so."""
    parts = cgroups.name_of(number).split("/")
    return f"user@{uid}.service" in parts and (parts[-1] == "init.scope" or parts[-1].endswith(".service"))
