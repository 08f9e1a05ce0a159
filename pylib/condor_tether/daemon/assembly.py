"""Put the daemon's parts together, and keep what they stand on in order: the config, the port and the run folder."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import time
from functools import partial

from ..client.channel import RUN_DIR, SOCKET_PATH, STATE_DIR
from ..condor.config import Config
from ..errors import TetherError
from ..linux import libc
from ..ownership.model import actions, events
from ..ownership.model.records import LONG_AGO, Record
from ..peers.links import Links
from ..peers.server import PeerServer
from ..peers.wire import read_keys
from ..tasks import Supervisor, log, offload, within
from . import priority, settings
from .alarms import Alarms
from .api.commands import Commands
from .api.hooks import Hooks
from .api.logins import LoginRequests
from .api.peers import PeerRequests
from .api.server import LocalServer
from .driver import Driver
from .host import LOCK, Host, take_lock
from .journal import Journal
from .sensors import contents
from .sensors.connections import ConnectionFinder
from .sensors.leads import LeadWatch
from .sensors.logins import LoginTracer
from .sensors.runs import RunFinder, exit_of
from .sensors.schedds import Schedds
from .sensors.sweep import Sweeper
from .sensors.unowned import Unowned
from .sensors.workers import Workers
from .store import Store
from .telemetry.exports import Exports
from .telemetry.health import Health
from .telemetry.job_ads import JobAds
from .telemetry.sampler import UsageSampler
from .telemetry.status import Status

UPKEEP_EVERY = 10
CONFIG_RETRY = 30
STARTD_SECONDS = 60
SESSIONS_WAIT_FOR = 10  # as in hooks/wrapper.c


class Daemon:
    def __init__(self, config: Config, master: int) -> None:
        host = self._host = Host(config, master)
        store, journal = self._store, self._journal = Store(STATE_DIR), Journal(host.name, lambda: host.settings)
        alarms = Alarms(journal, store)
        tasks = self.tasks = Supervisor(lambda name, text: alarms.set("task-failed", name, text))
        driver = self._driver = Driver(host, store, journal, alarms, tasks)
        self._peers, self._reconfigure = config.settings.peers, asyncio.Event()

        workers, schedds, runs = Workers(host, alarms, tasks), Schedds(tasks), RunFinder(host)
        links = self._links = Links(host.identity, lambda: host.settings.peer_port, workers.is_called, tasks)
        logins, connections = LoginTracer(host, driver, workers, links, alarms, tasks), ConnectionFinder(host, runs)
        leads, job_ads = LeadWatch(driver, workers, links, schedds), JobAds(host, driver.node, tasks)
        sampler = self._sampler = UsageSampler(host, driver, journal, leads, job_ads, tasks)
        peers = self._peer_requests = PeerRequests(driver, sampler, links, leads)
        self._server = PeerServer(
            host.identity,
            workers.includes,
            workers.is_called,
            peers.answer,
            lambda why: alarms.set("cannot-tell", "accept-peer", why and f"cannot accept a peer's connection: {why}"),
            tasks,
        )
        health = self._health = Health(host, driver, journal, sampler, schedds, tasks)
        exports = self._exports = Exports(host, journal, driver.node)
        status = self._status = Status(host, driver.node, journal, alarms, sampler, health, self._server, exports)
        hooks, self._runs = Hooks(host, driver, runs, job_ads), runs
        pam = LoginRequests(host, driver, logins, leads)
        commands = Commands(host, driver, journal, status, logins, leads, schedds)
        handlers = {**hooks.handlers, **pam.handlers, **commands.handlers}
        self._local = LocalServer(handlers, driver.shortage, alarms, tasks)
        self._local.root_has_left = pam.missed
        sensors = {
            actions.WatchProcess: lambda request: exit_of(request.pid),
            actions.ListSlots: partial(offload, runs.list_slots),
            actions.FindStarters: partial(offload, runs.find_starters),
            actions.LookInSlot: runs.look_in_slot,
            actions.MeasureMemory: runs.measure_memory,
            actions.Sweep: Sweeper(host).sweep,
            actions.LookUpAccount: logins.look_up,
            actions.AskSource: logins.ask_source,
            actions.IsSubmitHost: logins.is_submit_host,
            actions.WhichHost: logins.which_host,
            actions.FindSocket: connections.find_socket,
            actions.FindOpener: partial(offload, connections.find_opener),
            actions.FindJoinable: partial(offload, connections.find_joinable),
            actions.AskMarker: leads.ask_marker,
            actions.FindConnected: partial(offload, contents.find_connected),
            actions.FindLoose: partial(offload, contents.find_loose),
            actions.FindHeld: partial(offload, Unowned(host).find_held),
            actions.AskSchedd: schedds.ask,
            actions.Judge: schedds.judge,
            actions.KeepWatch: leads.keep_watch,
            actions.SignOff: leads.sign_off,
            actions.AwaitRunsOn: leads.await_runs,
            actions.AwaitCleanAt: leads.await_clean,
            actions.AwaitQuiet: partial(offload, contents.await_quiet),
            actions.ListProcesses: lambda request: contents.list_processes(request, journal),
        }
        driver.connect(sensors, peers.tell, self._changed, sampler.dropped)  # type: ignore[arg-type]

    def _changed(self, record: Record) -> None:
        self._health.changed(record)
        self._sampler.changed(record)

    async def start(self) -> None:
        host, tasks = self._host, self.tasks
        await host.refresh_network()
        await self._apply_config()
        os.makedirs(STATE_DIR, mode=0o700, exist_ok=True)
        self._driver.feed(events.Restored(self._store.load(*host.parents()), host.policy(), _deaf_seconds()))
        self._open_run_folder()
        self._listen()
        priority.take(priority.SERVING)
        for chore in (
            self._journal.keep_writing,
            self._keep_configured,
            self._keep_in_order,
            self._sampler.keep_watch_on_the_resting,
            self._health.keep_checking,
            self._exports.keep_current,
            self._status.keep_writing_metrics,
            self._status.wiring.keep_checking,
        ):
            tasks.keep(chore)

    def stood_still(self, seconds: float) -> None:
        self._driver.feed(events.LoginMissed(seconds))

    def reconfigure(self) -> None:
        self._reconfigure.set()

    async def finish_what_has_ended(self, fast: bool) -> None:
        """On a graceful stop the master has waited for the startd. On a fast one it tells both of us at once."""
        startd = await offload(self._runs.startd)
        with contextlib.suppress(TimeoutError):
            if startd and fast:
                await within(STARTD_SECONDS, exit_of(startd))
                startd = None
        await self._driver.call(lambda ticket: events.Stopping(ticket, fast, not startd))

    async def stop(self) -> None:
        await self._journal.flushed()
        with contextlib.suppress(TimeoutError):
            await within(3, self._status.write_metrics(stopping=True))

    def _open_run_folder(self) -> None:
        os.makedirs(STATE_DIR, mode=0o700, exist_ok=True)
        node = self._driver.node
        records: list[Record] = [*node.attempts.values(), *node.runs.values(), *node.annexes.values()]
        self._store.save(node, *records, *node.suspects.values())
        for attempt in node.attempts.values():
            self._sampler.attend(attempt)
        self._local.listen()

    async def _keep_configured(self) -> None:
        while True:
            # HTCondor's tools hang while this node's own name does not resolve, and that passes without a reconfig.
            if settings.is_unread(self._host.config):
                asyncio.get_running_loop().call_later(CONFIG_RETRY, self.reconfigure)
            await self._reconfigure.wait()
            self._reconfigure.clear()
            new = await offload(settings.load, self._host.config)
            guessed = settings.is_unread(self._host.config) or new.node.startswith(f"{self._host.name}.")
            if new.node == self._host.name or not guessed:
                await self._apply_config(new)
            else:
                # Every rule goes by this node's name, which was only a guess. The keeper starts us again.
                log.warning("this node is now called %s, and not %s", new.node, self._host.name)
                signal.raise_signal(signal.SIGTERM)

    async def _apply_config(self, new: Config | None = None) -> None:
        host, config, keys = self._host, new or self._host.config, None
        try:
            keys = await offload(read_keys, config.settings.key_file) if config.settings.key_file else ()
        except TetherError as error:
            config.errors.append(str(error))
        for complaint in config.errors:
            log.error("%s", complaint)
        host.configure(config)
        # A key file that has gone bad leaves the old keys in force, and never opens the port to everyone.
        keys = host.identity.keys or None if keys is None else keys
        # A connection is vetted only when it opens.
        if (keys, host.settings.peers) != (host.identity.keys, self._peers):
            host.identity.keys, self._peers = keys, host.settings.peers
            self._links.close_all()
            self._server.close_all()
        if new:
            self._driver.reconsider()
            self._listen()
            await self._survey()
            host.reconfigured.notify()
            self._exports.reconfigured()
        log.info("the mode is %s", host.settings.mode)

    def _listen(self) -> None:
        try:
            if self._server.port != self._host.settings.peer_port:
                self._server.listen(self._host.settings.peer_port)
        except OSError as error:
            log.error("cannot listen on port %d: %s", self._host.settings.peer_port, error.strerror)

    async def _survey(self) -> None:
        with contextlib.suppress(OSError):
            await self._host.refresh_network()

    async def _keep_in_order(self) -> None:
        while True:
            await asyncio.sleep(min(UPKEEP_EVERY, self._host.settings.sweep_interval))
            self._listen()
            await self._survey()
            self._driver.notice_switch()
            self._peer_requests.tidy()
            self._store.save(self._driver.node)
            if not (self._local.is_reachable() and os.path.isdir(STATE_DIR)):
                log.warning("%s was deleted, and is made again", RUN_DIR)
                try:
                    if not os.path.exists(LOCK):
                        take_lock()
                    self._open_run_folder()
                    settings.save(self._host.config)
                except OSError as error:
                    log.error("cannot make %s: %s", RUN_DIR, error.strerror)
            libc.trim_heap()


def _deaf_seconds() -> float:
    """The last daemon has touched the lock until it stopped. A session waits out a short restart."""
    away = time.time() - os.stat(LOCK).st_mtime if os.path.exists(SOCKET_PATH) else LONG_AGO
    return away if away > SESSIONS_WAIT_FOR else 0
