"""The daemon's process: start, signals and exit."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging.handlers
import os
import resource
import signal
import sys
import time
from collections.abc import Coroutine
from typing import Any

from .. import __version__
from ..client.channel import DEADLINE, DOWN_SINCE, HUNG_SINCE, RUN_DIR
from ..linux import libc, processes
from ..tasks import log
from ..text import printable
from . import keeper, settings
from .assembly import Daemon
from .host import LOCK, take_lock
from .sensors.runs import exit_of

HEARTBEAT = f"{RUN_DIR}/heartbeat.conf"


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def main(master: int, heartbeat: int) -> int:
    if os.geteuid() != 0:
        print("condor-tether: the daemon must run as root, under a condor_master that does.", file=sys.stderr)
        return 1
    # A daemon that outlived its master or its keeper would know no starter, and keep the next daemon from starting.
    above = processes.look_at([master, os.getppid()])
    if not any(process.parent == master for process in above):
        print("condor-tether: the daemon's condor_master or keeper has exited.", file=sys.stderr)
        return 1
    os.umask(0o022)
    os.chdir("/")
    try:
        take_lock()
    except BlockingIOError:
        print("condor-tether: another daemon is running.", file=sys.stderr)
        return 1
    _make_room()
    os.set_inheritable(heartbeat, False)
    asyncio.run(_serve(master, above, heartbeat))
    return 0


def _make_room() -> None:
    libc.use_one_heap()
    gc.freeze()  # Python lets garbage pile up in proportion to the objects that it looks at
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))


def _log_to(directory: str) -> None:
    handler: logging.Handler = logging.StreamHandler()
    with contextlib.suppress(OSError):
        handler = _LogFile(f"{directory}/TetherLog", maxBytes=5 << 20, backupCount=1) if directory else handler
    handler.setFormatter(_Formatter("%(asctime)s %(message)s", "%m/%d/%y %H:%M:%S"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.raiseExceptions = False


class _LogFile(logging.handlers.RotatingFileHandler):
    def _open(self):  # type: ignore[no-untyped-def]
        # The directory is the condor user's, who must not be able to point root at another file.
        file = open(self.baseFilename, "a", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW, 0o600))  # noqa: SIM115
        os.fchmod(file.fileno(), 0o600)  # errors quote users' files and addresses, and the file may be an old one
        return file


def _beat(heartbeat: int) -> None:
    with contextlib.suppress(OSError):
        os.write(heartbeat, b".")
    asyncio.get_running_loop().call_later(keeper.BEAT_EVERY, _beat, heartbeat)


def _stay_fresh(daemon: Daemon, last: float) -> None:
    """By this the wrapper and tether.conf tell a daemon that is restarting from one that is down."""
    loop = asyncio.get_running_loop()
    if loop.time() - last > DEADLINE:
        daemon.stood_still(loop.time() - last)
    with contextlib.suppress(OSError):
        os.utime(LOCK)
        os.unlink(HUNG_SINCE)
    # In place, so that no starter finds it empty and a full /run does not matter.
    with contextlib.suppress(OSError), open(os.open(HEARTBEAT, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(f"TETHER_HEARTBEAT = {int(time.time()):<20}\n")
    loop.call_later(1, _stay_fresh, daemon, loop.time())


async def _serve(master: int, above: list[processes.Process], heartbeat: int) -> None:
    _beat(heartbeat)
    config = await settings.first_load()
    _log_to(config.log_dir)
    daemon, loop, stop = Daemon(config, master), asyncio.get_running_loop(), asyncio.Event()
    await daemon.start()
    log.info("condor-tether %s started as process %d", __version__, os.getpid())
    with contextlib.suppress(OSError):
        os.unlink(DOWN_SINCE)
    _stay_fresh(daemon, loop.time())

    def stop_after(work: Coroutine[Any, Any, object]) -> None:
        daemon.tasks.start(work).add_done_callback(lambda _: stop.set())

    loop.add_signal_handler(signal.SIGHUP, daemon.reconfigure)
    for number in (signal.SIGTERM, signal.SIGQUIT, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(keeper.STOP, lambda: stop_after(daemon.finish_what_has_ended(fast=False)))
    loop.add_signal_handler(keeper.STOP_FAST, lambda: stop_after(daemon.finish_what_has_ended(fast=True)))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for process in above:
        stop_after(exit_of(process.pid))
    await stop.wait()
    await daemon.stop()
    log.info("stopped")
    logging.shutdown()
    os._exit(0)  # the state is saved, and no task needs to be wound up
