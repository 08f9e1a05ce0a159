"""Who listens on a Unix socket, who is connected to it, and whether it lies where only a job can reach it."""

from __future__ import annotations

import os
import re
import socket
import struct
from typing import NamedTuple

from . import mounts, namespaces, processes, sock_diag

_SHOW_NAME_AND_PEER, _NAME, _PEER, _LISTEN = 0x5, 0, 2, 10
_ANSWER = struct.Struct("=2x B x I 8x")
_SCRATCH = re.compile(r"/dir_([0-9]+)/")
_ANNEXS_OWN = re.compile(r"/condor-tether-[^/]+/inside/")


class UnixSocket(NamedTuple):
    path: str  # a connection that a listener has accepted has the listener's
    listens: bool
    peer: int  # its inode, or 0 if it has closed


def table(number: int) -> dict[int, UnixSocket]:
    """All in that process's network namespace, by inode."""
    return (namespaces.inside(number, _table) or {}) if namespaces.foreign([number]) else _table()


def within_reach_of(uid: int) -> dict[int, UnixSocket]:
    """All in the network namespaces of that user's processes and of root's."""
    found = _table()
    for members in namespaces.foreign(n for n in processes.numbers() if processes.real_uid(n) in (0, uid)).values():
        found.update(next((it for number in members if (it := namespaces.inside(number, _table)) is not None), {}))
    return found


def _table() -> dict[int, UnixSocket]:
    request = struct.pack("=B3x I I I 8x", socket.AF_UNIX, 0xFFFFFFFF, 0, _SHOW_NAME_AND_PEER)
    found = {}
    for answer in sock_diag.ask(request, dump=True):
        (state, inode), attributes = _ANSWER.unpack_from(answer), sock_diag.attributes(answer[_ANSWER.size :])
        peer = struct.unpack("=I", attributes[_PEER])[0] if _PEER in attributes else 0
        found[inode] = UnixSocket(os.fsdecode(attributes.get(_NAME, b"").rstrip(b"\0")), state == _LISTEN, peer)
    return found


def is_private(number: int, path: str) -> bool:
    """Whether that path of the process's lies in a job's scratch folder, as the job's own /tmp does too."""
    if path.startswith("\0"):  # an abstract name, which everybody can reach
        return False
    path = os.path.join(processes.link(number, "cwd"), path)
    names = "\n".join(_names_of(path, mounts.of(number)))
    in_scratch = any(processes.name_of(int(starter)) == "condor_starter" for starter in _SCRATCH.findall(names))
    if not (in_scratch or _ANNEXS_OWN.search(names)) or ".." in (parts := path.split("/")):
        return False
    return not any(os.path.islink(f"/proc/{number}/root{'/'.join(parts[:n])}") for n in range(2, len(parts)))


def _names_of(path: str, table: list[mounts.Mount]) -> list[str]:
    """Its path within its file system, and under each mount of that. A scratch folder can be a volume of its own."""
    above = [mount for mount in reversed(table) if _below(path, mount.point)]
    if not (own := max(above, key=lambda mount: len(mount.point), default=None)):
        return []
    inside = own.root.rstrip("/") + _below(path, own.point)
    others = (mount for mount in table if mount.device == own.device and _below(inside, mount.root))
    return [inside, *(mount.point.rstrip("/") + _below(inside, mount.root) for mount in others)]


def _below(path: str, folder: str) -> str:
    """The rest of the path, from its slash on, or "" if it is not in that folder."""
    top = folder.rstrip("/")
    return path[len(top) :] if path.startswith(f"{top}/") else ""
