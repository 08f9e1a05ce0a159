"""Instruments that look into the hosts from outside, and so put no load on them."""

import os
import select
import time
from pathlib import Path

TICKS = os.sysconf("SC_CLK_TCK")


class Lifeline:
    """A FIFO that processes on any host hold open. The kernel tells the moment when the last of them is gone."""

    def __init__(self, cluster):
        self.name = f"{cluster.new_directory()}/fifo"
        path = cluster.outside(self.name)
        os.mkfifo(path)
        path.chmod(0o666)
        self._fifo = os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def wait_held(self, crowds, timeout=60):
        for _ in range(crowds):
            # Between two crowds there may be no writer, which reads as the end.
            deadline = time.monotonic() + timeout
            while not self._read(timeout):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the processes that should hold {self.name} did not start")
                time.sleep(0.02)

    def wait_released(self, timeout=60):
        """Returns the time."""
        while self._read(timeout):
            pass
        now = time.monotonic()
        os.close(self._fifo)
        return now

    def _read(self, timeout):
        if not select.select([self._fifo], [], [], timeout)[0]:
            raise TimeoutError(f"nothing happened on {self.name} in {timeout} s")
        return os.read(self._fifo, 1)


class Trigger:
    """A job whose last line is `self.line` exits at the moment of `pull`."""

    def __init__(self, cluster):
        name = f"{cluster.new_directory()}/fifo"
        self._path = cluster.outside(name)
        os.mkfifo(self._path)
        self._path.chmod(0o666)
        self._fifo = os.open(self._path, os.O_RDWR)
        self.line = f"{{ : >armed; read -r; }} <{name}"

    def pull(self):
        """Returns the time."""
        now = time.monotonic()
        os.write(self._fifo, b"\n")
        os.close(self._fifo)
        return now


class Gauge:
    """What a host's condor-tether daemon, or the one with that in its command line, uses from now on."""

    def __init__(self, cluster, host, command="tether/daemon\0--kept", with_children=True):
        self._fields = slice(11, 15 if with_children else 13)
        pids = [pid for file in (cluster.cgroup / host.name).rglob("cgroup.procs") for pid in _read(file).split()]
        self._proc = next(Path("/proc", pid) for pid in pids if command in _read(Path("/proc", pid, "cmdline")))
        (self._proc / "clear_refs").write_text("5")  # resets the peak
        self._cpu, self._began = self._cpu_seconds(), time.monotonic()

    def read(self):
        used = self._cpu_seconds() - self._cpu
        peak_kb = int((self._proc / "status").read_text().partition("VmHWM:")[2].split()[0])
        return {
            "cpu_seconds": round(used, 3),
            "percent_of_core": round(100 * used / (time.monotonic() - self._began), 3),
            "peak_mb": round(peak_kb * 1024 / 1e6, 1),
        }

    def _cpu_seconds(self):
        return sum(map(int, (self._proc / "stat").read_text().rpartition(")")[2].split()[self._fields])) / TICKS


class OtherLoad:
    """How many cores something other than the bench keeps busy from now on."""

    def __init__(self, cluster):
        self._cgroup = cluster.cgroup
        self._cpu, self._began = self._cpu_seconds(), time.monotonic()

    def read(self):
        return round(max(0, self._cpu_seconds() - self._cpu) / (time.monotonic() - self._began), 2)

    def _cpu_seconds(self):
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
        hosts = int((self._cgroup / "cpu.stat").read_text().split()[1]) / 1e6
        return (user + nice + system) / TICKS - hosts - time.process_time()


def wait_lines(path, count, timeout):
    deadline = time.monotonic() + timeout
    while len(lines := _read(path).splitlines()) < count:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{path} has {len(lines)} of {count} lines after {timeout} s")
        time.sleep(0.25)
    return lines


def _read(path):
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
