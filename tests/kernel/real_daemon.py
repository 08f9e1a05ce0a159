"""Run the real daemon, without HTCondor."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import condor_tether
from condor_tether.client.channel import RUN_DIR, exchange
from condor_tether.linux import processes
from harness import wait_for

DAEMON = """
import asyncio, os, signal, sys
from condor_tether.condor.config import Config
from condor_tether.daemon.assembly import Daemon
from condor_tether.daemon.host import take_lock
from condor_tether.knobs import Settings

async def doomed_chore():
    raise ZeroDivisionError

async def main():
    settings = Settings(journal="/run/journal", story_days=0, key_file=sys.argv[1], peers=("10.1.1.1",))
    daemon = Daemon(Config(settings, node="here"), os.getppid())
    await daemon.start()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, daemon.tasks.keep, doomed_chore)
    print(flush=True)
    await asyncio.Event().wait()

take_lock()
asyncio.run(main())
"""


def _live_in_group(group):
    for process in processes.everyone():
        with contextlib.suppress(ProcessLookupError):
            yield not process.dead and os.getpgid(process.pid.number) == group


@contextlib.contextmanager
def running_daemon(key_file="", logs_a_bug=False):
    """SIGUSR1 gives it a chore that dies."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    os.makedirs(RUN_DIR, exist_ok=True)
    environment = {**os.environ, "PYTHONPATH": str(Path(condor_tether.__file__).parents[1])}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", DAEMON, key_file], env=environment, **options) as process:
        try:
            assert process.stdout.readline() == b"\n", process.stderr.read()
            descriptors = f"/proc/{process.pid}/fd"
            before = len(os.listdir(descriptors))
            yield process
            assert exchange("status")["node"] == "here"
            wait_for(lambda: len(os.listdir(descriptors)) <= before, "its descriptors to be closed")
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # with its children, as condor_master does
            wait_for(lambda: not any(_live_in_group(process.pid)), "the daemon's children to exit")
        log = process.stderr.read().decode()
        assert ("Traceback" in log) == logs_a_bug, log
