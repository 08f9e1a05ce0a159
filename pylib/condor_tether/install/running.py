"""The HTCondor and the daemon that run on this node now, and what its commands print."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import psutil

from .. import __version__
from ..client.channel import exchange
from ..daemon import keeper
from ..errors import TetherError
from ..linux import peeking
from ..linux.processes import link, name_of
from . import condor_config

PATIENCE = 90


def output_of(*command: str) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=60)
        complaint = " ".join(done.stderr.split()).rstrip(".")
        if not done.returncode:
            return done.stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        complaint = str(error)
    raise TetherError(f"`{' '.join(command)}` fails: {complaint}. Make that command work.")


def _shares(namespace: str, process: psutil.Process) -> bool:
    return link(process.pid, f"ns/{namespace}") == link(os.getpid(), f"ns/{namespace}")


def processes(pattern: str) -> list[psutil.Process]:
    """Only the node's own. A job may run an HTCondor too, as its user or as root of a container."""
    found = []
    for pid in psutil.pids():
        # Not psutil's name(), which reads cmdline and can hang on a stuck process.
        with contextlib.suppress(OSError, psutil.Error):
            if fnmatchcase(name_of(pid), pattern) and _shares("pid", process := psutil.Process(pid)):
                found += [process] if process.uids().real == 0 and process.status() != psutil.STATUS_ZOMBIE else []
    return found


def job_starters() -> list[psutil.Process]:
    """Without the one that the startd runs after a reconfig, only to learn what starters can do."""
    starters = processes("condor_starter")
    lines = peeking.command_lines([starter.pid for starter in starters])
    return [it for it in starters if lines.get(it.pid) != "" and " -classad" not in lines.get(it.pid, "")]


def daemon_status() -> dict[str, Any]:
    """Empty if it does not answer."""
    with contextlib.suppress(OSError):
        return {} if "error" in (reply := exchange("status")) else reply
    return {}


def reconfigure() -> bool:
    """Return whether HTCondor runs. A signal, because a pool may not let a worker's root use condor_reconfig."""
    masters = processes("condor_master")
    for master in masters:
        with contextlib.suppress(psutil.NoSuchProcess):
            master.send_signal(signal.SIGHUP)
    return bool(masters)


def wait_until(condition: Callable[[], object], seconds: float = PATIENCE) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def startd_is_current() -> bool:
    """A startd that does not tell is starting, or hides its config. A starter reads the files anyway."""
    # rpm may run its scriptlets with no network, where the question would hang.
    in_reach = any(_shares("net", startd) for startd in processes("condor_startd"))
    names = ("TETHER", "TETHER_MODE") if in_reach else ()
    return all(condor_config.in_startd(name) in (None, condor_config.value(name, "STARTD")) for name in names)


def wait_for_startd() -> None:
    if not wait_until(startd_is_current):
        raise TetherError(f"the startd did not reconfigure within {PATIENCE} s. See {log('StartLog')}.")


def activate(mode: str | None, restart: bool) -> None:
    """Have a running HTCondor take up the files. Without `mode`, the daemon may answer in either."""
    old = daemon_process() if restart or daemon_status().get("version") != __version__ else None
    if not reconfigure():
        return
    if old:
        stop(old)
    if not wait_until(lambda: (status := daemon_status()) and mode in (None, status["mode"])):
        how = f" in {mode} mode" if mode else ""
        raise TetherError(f"the daemon did not answer{how} within {PATIENCE} s. See {log('MasterLog')}.")
    wait_for_startd()


def daemon_process() -> psutil.Process | None:
    """The daemon, even if it hangs: then it is found by the program that it runs."""
    if status := daemon_status():
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(status["pid"])
    for master in processes("condor_master"):
        with contextlib.suppress(psutil.Error):
            # Below its keeper, which runs the same program. Between two daemons, the keeper stands for them.
            for child in [*(p for c in master.children() for p in c.children()), *master.children()]:
                if child.uids().real == 0 and any(word.endswith("tether/daemon") for word in child.cmdline()):
                    return child
    return None


def stop(daemon: psutil.Process, for_good: bool = False) -> None:
    """Its state is on disk. Its keeper starts it again, until the master gets round to stopping that."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if for_good and keeper.KEPT in daemon.cmdline() and (above := daemon.parent()) and above.pid > 1:
            with contextlib.suppress(psutil.NoSuchProcess):
                above.terminate()
        for number in (signal.SIGTERM, signal.SIGKILL):
            daemon.send_signal(number)
            if wait_until(lambda: not daemon.is_running() or daemon.status() == psutil.STATUS_ZOMBIE, 10):
                return


def log(name: str) -> str:
    return f"{condor_config.value('LOG')}/{name}"
