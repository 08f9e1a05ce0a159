"""Lists the processes of a proc file system. The VM's agent runs this too, so it imports nothing of the harness."""

from __future__ import annotations

import os
import threading
from typing import NamedTuple

KERNEL_THREAD = 0x00200000
PATIENCE = 2


class Process(NamedTuple):
    pid: int
    ppid: int
    uid: int  # the real one
    state: str  # R, S, D, T, Z...
    cgroup: str  # in the v2 tree
    args: str  # joined by spaces, or "[name]" if there are none to read


def list_processes(proc: str = "/proc") -> list[Process]:
    found = [_describe(proc, int(name)) for name in os.listdir(proc) if name.isdigit()]
    processes = [process for process in found if process]
    arguments = _command_lines(proc, [process.pid for process in processes])
    return [process._replace(args=arguments.get(process.pid) or process.args) for process in processes]


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except (FileNotFoundError, ProcessLookupError):
        return ""


def _describe(proc: str, pid: int) -> Process | None:
    stat, status, cgroups = (_read(f"{proc}/{pid}/{name}") for name in ("stat", "status", "cgroup"))
    if not (stat and status and cgroups):
        return None
    name, _, rest = stat.partition("(")[2].rpartition(")")
    fields = rest.split()
    if int(fields[6]) & KERNEL_THREAD:
        return None
    uid = int(status.partition("\nUid:")[2].split()[0])
    cgroup = next((line[3:] for line in cgroups.splitlines() if line.startswith("0::")), "")
    return Process(pid, int(fields[1]), uid, fields[0], cgroup, f"[{name}]")


def _command_lines(proc: str, pids: list[int]) -> dict[int, str]:
    """Reading one can hang on that process's memory. A reader that does is left behind, and another goes on."""
    lines = {}
    pending = list(pids)

    def read_pending() -> None:
        while pending:
            pid = pending.pop()
            lines[pid] = _read(f"{proc}/{pid}/cmdline").rstrip("\0").replace("\0", " ")

    while pending:
        reader = threading.Thread(target=read_pending, daemon=True)
        reader.start()
        reader.join(PATIENCE)
    return lines
