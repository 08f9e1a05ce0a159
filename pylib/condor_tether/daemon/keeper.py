"""The process that condor_master starts. It runs the daemon, and starts it again when it dies or hangs.

The master itself restarts nothing once a stop has begun, and a peaceful one can last for days. This process outlives
upgrades, so the daemon's arguments and signals below stay the same in every release.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time

KEPT = "--kept"  # then the master's pid, and the descriptor for the daemon's heartbeat
BEAT_EVERY = 4
# The daemon exits at once on SIGTERM. On these it first finishes what has ended.
STOP, STOP_FAST = signal.SIGUSR1, signal.SIGUSR2
_STOPS = {signal.SIGTERM: STOP, signal.SIGINT: STOP, signal.SIGQUIT: STOP_FAST}
_SIGNALS = {*_STOPS, signal.SIGHUP, signal.SIGCHLD}
# Counted in looks and not by the clock, which also runs while the whole node stands still.
SILENT_LOOKS, SILENT_LOOKS_AT_START = 5, 30
MOST_STARTS_IN_A_STOP = 3


def main() -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, {*_SIGNALS, STOP, STOP_FAST})  # the daemon inherits that
    master, stop, starts_left = os.getppid(), None, MOST_STARTS_IN_A_STOP
    beats, its_end = os.pipe2(os.O_NONBLOCK)
    while os.getppid() == master and starts_left and os.path.exists(sys.argv[0]):
        began, status = time.monotonic(), 1
        with contextlib.suppress(OSError):  # it cannot be started just now
            daemon = subprocess.Popen([sys.argv[0], KEPT, str(master), str(its_end)], pass_fds=[its_end])
            status, stop = _watch(daemon, beats, stop)
        if stop and status == 0:
            break
        starts_left -= bool(stop)
        time.sleep(max(0, began + 1 - time.monotonic()))
    return 0


def _watch(daemon: subprocess.Popen[bytes], beats: int, stop: int | None) -> tuple[int, int | None]:
    """Returns its exit status, and the stop that has been asked for."""
    patience = SILENT_LOOKS_AT_START
    if stop:
        daemon.send_signal(stop)
    while daemon.poll() is None:
        if not (got := signal.sigtimedwait(_SIGNALS, BEAT_EVERY)):
            patience -= 1
        elif got.si_signo in _STOPS:
            daemon.send_signal(stop := _STOPS[signal.Signals(got.si_signo)])
        elif got.si_signo == signal.SIGHUP:
            daemon.send_signal(signal.SIGHUP)
        with contextlib.suppress(BlockingIOError):
            patience = SILENT_LOOKS if os.read(beats, 4096) else patience
        if patience <= 0:
            daemon.kill()
    return daemon.returncode, stop
