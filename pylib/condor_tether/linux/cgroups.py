"""Read the cgroup v2 tree, and label cgroups. What acts on their processes is in `harm`."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..handles import Cgroup
from . import libc, mounts
from .processes import NOTHING_TO_READ, read

LABEL = "trusted.condor-tether"  # only root can read or write it
# HTCondor names a slot's cgroup after the execute folder and the slot, with underscores for the slashes.
_SLOT = re.compile(r"(condor)?_.+_.+")
USERS_SLICE = "user.slice/user-{}.slice"  # logind's, by uid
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


def slot_above(path: str) -> str:
    """The cgroup at or above this path that HTCondor has made for a slot, under whatever base, or ""."""
    parts = path.split("/")
    for depth, name in enumerate(parts):
        if _SLOT.fullmatch(name):
            try:
                # A user can give any name to a cgroup inside one of her own.
                return "/".join(parts[: depth + 1]) if os.stat("/".join(parts[:depth])).st_uid == 0 else ""
            except OSError as error:
                if error.errno not in NOTHING_TO_READ:
                    raise
    return ""


@dataclass(frozen=True)
class Tree:
    mount: str
    private: bool

    @classmethod
    def find(cls, private_mount: str) -> Tree | None:
        """The system's tree, or one mounted for us alone where there is only v1. A read-only one means hands off."""
        points = sorted((mount.point for mount in mounts.earliest() if mount.kind == "cgroup2"), key=len)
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

    def warm_up(self) -> None:
        """Have the caller move to where it is. A move waits for an RCU grace period, which the next one is spared."""
        with contextlib.suppress(OSError), open(f"{self.path_of(os.getpid())}/cgroup.procs", "r+b", 0) as file:
            file.write(b"0")

    def controllers(self) -> list[str]:
        return read(f"{self.mount}/cgroup.controllers").decode().split()


def at(path: str) -> Cgroup:
    return Cgroup(path, os.stat(path).st_ino)


def exists(cgroup: Cgroup) -> bool:
    try:
        return at(cgroup.path) == cgroup
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def opened(cgroup: Cgroup) -> Iterator[int]:
    directory = os.open(cgroup.path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if os.fstat(directory).st_ino != cgroup.inode:
            raise FileNotFoundError(f"{cgroup.path} is now another cgroup")
        yield directory
    finally:
        os.close(directory)


def memory_used(cgroup: Cgroup) -> int | None:
    """Without the page cache, and without pages given up by MADV_FREE, which are anon. None without the controller."""
    if not (charged := figures(cgroup, "memory.stat")):
        return None
    kept = charged["active_anon"] + charged["inactive_anon"] + charged["unevictable"]
    return min(charged["anon"] + charged["shmem"], kept)


def with_siblings(cgroup: Cgroup) -> Cgroup:
    """From 24.8.1 a job starts in NAME.slice/NAME.scope. The slice is all its own, and a pilot puts payloads there."""
    parent, name = posixpath.split(cgroup.path)
    if name.endswith(".scope") and parent.endswith(f"/{name.removesuffix('.scope')}.slice"):
        with contextlib.suppress(FileNotFoundError):
            # While the scope is still the same one, the slice is not the next job's.
            above = at(parent)
            return above if exists(cgroup) else cgroup
    return cgroup


def content(cgroup: Cgroup, name: str) -> bytes:
    found = read(f"{cgroup.path}/{name}")
    return found if exists(cgroup) else b""


def figures(cgroup: Cgroup, name: str) -> dict[str, int]:
    words = content(cgroup, name).decode().split()
    return dict(zip(words[::2], map(int, words[1::2])))


def cpu_seconds(cgroup: Cgroup) -> float:
    return int(content(cgroup, "cpu.stat").partition(b"usage_usec ")[2].partition(b"\n")[0] or 0) / 1e6


def numbers(cgroup: Cgroup) -> list[int]:
    """The processes in it and below it."""
    listed = b"".join([read(f"{path}/cgroup.procs") for path in subtree(cgroup.path)])
    return list(filter(None, map(int, listed.split()))) if exists(cgroup) else []


def populated(cgroup: Cgroup) -> bool:
    return bool(figures(cgroup, "cgroup.events").get("populated"))


def subtree(top: str) -> Iterator[str]:
    pending = [top]
    for path in pending:
        yield path
        try:
            if os.stat(path).st_nlink > 2:
                pending += [entry.path for entry in os.scandir(path) if entry.is_dir()]
        except OSError as error:
            if error.errno not in NOTHING_TO_READ:
                raise


def set_label(cgroup: Cgroup, label: bytes) -> None:
    if exists(cgroup):
        os.setxattr(cgroup.path, LABEL, label)


def label_of(cgroup: Cgroup) -> bytes:
    try:
        return os.getxattr(cgroup.path, LABEL)
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOENT, errno.EOPNOTSUPP):
            raise
        return b""
