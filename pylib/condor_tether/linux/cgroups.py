"""The cgroup v2 tree."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Callable

from . import libc
from .processes import read

PREFIX = "tether_"
_CONTAINER = re.compile(r"(docker|libpod|crio|cri-containerd|kubepods|lxc|machine|apptainer|singularity)([-.]|$)")


def name_of(number: int) -> str:
    """A process's cgroup, from the top of the tree. Empty if the process is gone."""
    return os.fsdecode((b"\n" + read(f"/proc/{number}/cgroup")).partition(b"\n0::")[2].rstrip(b"\n"))


def in_container(number: int) -> bool:
    """In one that we are not in ourselves."""
    parts = set(name_of(number).split("/")) - set(name_of(os.getpid()).split("/"))
    return any(_CONTAINER.match(part) for part in parts)


def within(path: str, top: str) -> bool:
    return bool(top) and (path + "/").startswith(top.rstrip("/") + "/")


@dataclass(frozen=True)
class Tree:
    mount: str
    private: bool

    @classmethod
    def find(cls, private_mount: str) -> Tree | None:
        """The system's tree, or one mounted for us alone where there is only v1. A read-only one means hands off."""
        mounts = [line.split() for line in os.fsdecode(read("/proc/self/mounts")).splitlines()]
        points = sorted((point for _, point, kind, *_ in mounts if kind == "cgroup2"), key=len)
        points = [point for point in points if point.startswith("/sys/") or point == private_mount]
        if points:
            return cls(points[0], points[0] == private_mount) if os.access(points[0], os.W_OK) else None
        try:
            os.makedirs(private_mount, exist_ok=True)
            libc.call("mount", b"cgroup2", os.fsencode(private_mount), b"cgroup2", 0, None)
        except OSError:
            return None
        return cls(private_mount, True)

    def path_of(self, number: int) -> str:
        name = name_of(number)
        return (self.mount + name).rstrip("/") if name else ""

    def controllers(self) -> list[str]:
        return read(f"{self.mount}/cgroup.controllers").decode().split()


@dataclass(frozen=True)
class Cgroup:
    """One cgroup, not whichever has its name: HTCondor reuses names. The inode is also the id that sockets carry."""

    path: str
    inode: int

    @classmethod
    def at(cls, path: str) -> Cgroup:
        return cls(path, os.stat(path).st_ino)

    @classmethod
    def make(cls, parent: str, name: str) -> Cgroup:
        path = f"{parent}/{PREFIX}{name}"
        os.makedirs(path, exist_ok=True)
        return cls.at(path)

    @property
    def ours(self) -> bool:
        return posixpath.basename(self.path).startswith(PREFIX)

    def exists(self) -> bool:
        try:
            return os.stat(self.path).st_ino == self.inode
        except OSError:
            return False

    def read(self, name: str) -> bytes:
        content = read(f"{self.path}/{name}")
        return content if self.exists() else b""

    def figures(self, name: str) -> dict[str, int]:
        words = self.read(name).decode().split()
        return dict(zip(words[::2], map(int, words[1::2])))

    def cpu_seconds(self) -> float:
        return int(self.read("cpu.stat").partition(b"usage_usec ")[2].partition(b"\n")[0] or 0) / 1e6

    def numbers(self) -> list[int]:
        """The processes in it and below it."""
        listed = b"".join([read(f"{path}/cgroup.procs") for path in self._tree()])
        return list(filter(None, map(int, listed.split()))) if self.exists() else []

    def populated(self) -> bool:
        return bool(self.figures("cgroup.events").get("populated"))

    def add(self, number: int) -> None:
        self._write("cgroup.procs", number)

    def kill(self) -> None:
        self._control("cgroup.kill", 1)

    def send(self, numbers: list[int], *signals: int, spare: Callable[[int], bool] = lambda number: False) -> set[int]:
        """Signal those of the processes that are in this cgroup and not spared, and return them."""
        pidfds: dict[int, int] = {}
        try:
            for number in numbers:
                try:
                    pidfds[number] = libc.pidfd_open(number)
                except OSError:  # contextlib.suppress would add an eighth to the time for a crowd
                    continue
            # Listed after the opening. So a pidfd names the listed process, or one that is dead and takes no signal.
            inside, sent = set(self.numbers()), set()
            for number, pidfd in pidfds.items():
                if number in inside and not spare(number):
                    sent.add(number)
                    try:
                        for signal in signals:
                            libc.pidfd_send_signal(pidfd, signal)
                    except (ProcessLookupError, PermissionError):
                        continue
            return sent
        finally:
            for pidfd in pidfds.values():
                os.close(pidfd)

    def freeze(self, frozen: bool) -> None:
        self._control("cgroup.freeze", int(frozen))

    def limit(self, memory_mb: int, cpus: int, swap: bool) -> None:
        """As HTCondor limits a slot. Zero lifts a limit, and a controller that the node lacks is passed over."""
        for controller, wanted in (("memory", memory_mb), ("cpu", cpus)):
            if wanted:
                self._hand_down(controller)
        self._control("memory.max", memory_mb << 20 or "max")
        self._control("memory.swap.max", 0 if memory_mb and not swap else "max")
        self._control("cpu.weight", min(100 * cpus, 10_000) or 100)

    def remove(self) -> bool:
        """Whether it is gone. The kernel refuses while a process is inside."""
        if self.ours and self.exists():
            for path in reversed(list(self._tree())):
                with contextlib.suppress(OSError):
                    os.rmdir(path)
        return not self.exists()

    def _tree(self) -> Iterator[str]:
        pending = [self.path]
        for path in pending:
            yield path
            with contextlib.suppress(OSError):
                if os.stat(path).st_nlink > 2:
                    pending += [entry.path for entry in os.scandir(path) if entry.is_dir()]

    def _hand_down(self, controller: str) -> None:
        """HTCondor does this for its first job, which a node with only guests has not had."""
        parent = posixpath.dirname(self.path)
        for path in (posixpath.dirname(parent), parent):
            with contextlib.suppress(OSError):
                Cgroup.at(path)._write("cgroup.subtree_control", f"+{controller}")

    def _control(self, name: str, value: object) -> None:
        if not self.ours:
            raise PermissionError(f"{self.path} is not a cgroup of condor-tether")
        with contextlib.suppress(FileNotFoundError):
            self._write(name, value)

    def _write(self, name: str, value: object) -> None:
        with contextlib.ExitStack() as descriptors:
            directory = os.open(self.path, os.O_PATH | os.O_DIRECTORY)
            descriptors.callback(os.close, directory)
            if os.fstat(directory).st_ino != self.inode:
                raise FileNotFoundError(f"{self.path} is now another cgroup")
            file = os.open(name, os.O_WRONLY, dir_fd=directory)
            descriptors.callback(os.close, file)
            os.write(file, str(value).encode())
