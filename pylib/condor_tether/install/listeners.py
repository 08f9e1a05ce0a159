"""The sshd processes that listen on this node. Each goes by its configuration as it was when it last read it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
from pathlib import Path

import psutil

from ..errors import TetherError
from ..linux import descriptors, sockets
from . import running, ssh_config
from .edits import Edit
from .running import output_of

PATIENCE = 30


def sshd(*options: str) -> str:
    """What `sshd -t` or `sshd -T` prints."""
    command = [shutil.which("sshd") or "/usr/sbin/sshd", *options]
    try:
        return output_of(*command)
    except TetherError as error:
        if "Missing privilege separation directory: /run/sshd" not in str(error):
            raise
    # Under socket activation, systemd makes it only for the first login.
    os.makedirs("/run/sshd", 0o755, exist_ok=True)
    return output_of(*command)


def values(name: str, shown: str) -> list[str]:
    """From what `sshd -T` or `ssh -G` has printed. OpenSSH's versions differ in the case of the names."""
    return [line.partition(" ")[2] for line in shown.splitlines() if line.lower().startswith(f"{name} ")]


def commands() -> dict[psutil.Process, list[str]]:
    """Each listener, and how it was started. A second one often runs through a link with a name of its own."""
    found, parents = {}, {}
    for process in running.processes("*sshd*"):
        with contextlib.suppress(OSError, psutil.Error):
            title = re.fullmatch(r"\S+: (/.*) \[listener\] \d+ of \S+ startups\s*", " ".join(process.cmdline()))
            if title and "sshd" in Path(process.exe()).name:
                parents[process], found[process] = process.parent(), title[1].split()
    # A new login has its listener's title for a moment.
    return {process: command for process, command in found.items() if parents[process] not in found}


def ours() -> list[psutil.Process]:
    """Those that read the node's sshd_config."""
    found = []
    for process, command in commands().items():
        named = re.search(r" -[46Deq]*f ?(\S+)", " ".join(command))
        with contextlib.suppress(OSError):
            if Path(f"/proc/{process.pid}/root/{named[1] if named else ssh_config.SERVER}").samefile(ssh_config.SERVER):
                found.append(process)
    return found


def last_read(listener: psutil.Process, shown: str) -> float | None:
    """When it read its configuration, if that can be told. It writes its pid file each time that it has."""
    for file in map(Path, values("pidfile", shown)):
        with contextlib.suppress(OSError):
            if file.read_bytes().strip() == b"%d" % listener.pid:
                return file.stat().st_mtime
    return None


def outdated() -> list[psutil.Process]:
    """Those that have not read our line since it was written."""
    written = 0 if ssh_config.DECLINED.exists() else ssh_config.written_at()
    return [listener for listener in ours() if written and (last_read(listener, sshd("-T")) or written) < written]


def check_config() -> None:
    try:
        sshd("-t")
    except TetherError as error:
        # An image that is being built has no host keys yet. sshd looks for them once it has accepted its files.
        if ours() or "no hostkeys available" not in str(error):
            raise


def reload(made: list[Edit]) -> bool:
    """Those that lack the edits, or an earlier change to our line. Open logins stay. Return whether there were any."""
    not_sshds = (ssh_config.SSHRC, ssh_config.DECLINED, ssh_config.CLIENT, ssh_config.CLIENT_DROP_IN)
    behind = ours() if any(edit.path not in not_sshds for edit in made) else outdated()
    for listener in behind:
        sshd("-t")  # a listener exits if it rereads a broken configuration
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
            _reload(listener, sshd("-T"))
    return bool(behind)


def _reload(listener: psutil.Process, shown: str) -> None:
    before, read = _listening_sockets(listener.pid), last_read(listener, shown)
    unit = re.search(r"/([^/\n]+\.service)$", Path(f"/proc/{listener.pid}/cgroup").read_text(), re.MULTILINE)
    if unit and before & _listening_sockets(1):
        # After SIGHUP some versions try to bind the port that systemd holds, and exit. New logins wait at that port.
        output_of("systemctl", "try-restart", "--", unit[1])
        return

    def listens_again() -> bool:
        now = _listening_sockets(listener.pid)
        return bool(now) and not now & before and (read is None or last_read(listener, shown) not in (None, read))

    listener.send_signal(signal.SIGHUP)
    if not running.wait_until(listens_again, PATIENCE):
        raise TetherError(f"sshd (pid {listener.pid}) does not listen after its reload. Stay logged in, and start it.")


def _listening_sockets(pid: int) -> set[int]:
    """By inode."""
    return sockets.listening(pid).keys() & descriptors.of(pid).sockets.values()
