"""Find one TCP connection's socket, by one exact sock_diag request. pyroute2 can only dump all sockets."""

from __future__ import annotations

import errno
import ipaddress
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ..ownership.facts import Socket
from . import processes

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _NLMSG_ERROR = 4, 20, 1, 2
_INET_DIAG_INFO, _INET_DIAG_CGROUP_ID, _NOT_SENT_AT = 2, 21, 144
_ESTABLISHED, _TIME_WAIT, _LISTEN = 1, 6, 10
_HEADER = struct.Struct("=IHHII")
_ANSWER = struct.Struct("=B B 2x 48x 12x II")


def plain(address: str) -> str:
    """One spelling for each address: no zone, and IPv4 as IPv4. Raises ValueError."""
    parsed = ipaddress.ip_address(address.partition("%")[0])
    return str(getattr(parsed, "ipv4_mapped", None) or parsed)


@dataclass(frozen=True)
class Connection:
    client: str
    client_port: int
    server: str
    server_port: int

    @classmethod
    def parse(cls, text: str) -> Connection:
        """From the form of SSH_CONNECTION. Raises ValueError."""
        client, client_port, server, server_port = text.split()
        parsed = cls(plain(client), int(client_port), plain(server), int(server_port))
        if not (0 < parsed.client_port < 65536 and 0 < parsed.server_port < 65536):
            raise ValueError("a port is out of range")
        if (":" in parsed.client) != (":" in parsed.server):
            raise ValueError("the addresses are of two families")
        return parsed

    def __str__(self) -> str:
        return f"{self.client} {self.client_port} {self.server} {self.server_port}"


def held_by(found: Socket, number: int) -> bool:
    return f"socket:[{found.inode}]" in processes.open_files(number)


def client_end(connection: Connection) -> Socket | None:
    """In the calling thread's network namespace."""
    return _lookup(connection.client, connection.client_port, connection.server, connection.server_port)


def server_end(connection: Connection) -> Socket | None:
    return _lookup(connection.server, connection.server_port, connection.client, connection.client_port)


def established() -> set[str]:
    """The open TCP connections, as a process's descriptors name them. psutil does not give their inodes."""
    rows = [row.split() for name in ("tcp", "tcp6") for row in processes.read(f"/proc/net/{name}").splitlines()[1:]]
    return {f"socket:[{row[9].decode()}]" for row in rows if int(row[3], 16) == _ESTABLISHED}


def _lookup(local: str, local_port: int, remote: str, remote_port: int) -> Socket | None:
    family = socket.AF_INET6 if ":" in local else socket.AF_INET
    ends = struct.pack(
        "!HH16s16s", local_port, remote_port, socket.inet_pton(family, local), socket.inet_pton(family, remote)
    )
    for interface in _interfaces():
        request = struct.pack("=BBBxI", family, socket.IPPROTO_TCP, 1 << _INET_DIAG_INFO - 1, 0xFFFFFFFF) + ends
        request += struct.pack("=III", interface, 0xFFFFFFFF, 0xFFFFFFFF)  # no cookie
        if found := _parse(_ask(request)):
            return found
    return None


def _interfaces() -> Iterator[int]:
    """A socket that is bound to one, by `ssh -B` or a link-local address, is found only by that."""
    yield 0
    yield from (index for index, _ in socket.if_nameindex())


def _ask(request: bytes) -> bytes:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 1, 0) + request)
        return kernel.recv(8192)


def _parse(reply: bytes) -> Socket | None:
    length, kind, *_ = _HEADER.unpack_from(reply)
    if kind == _NLMSG_ERROR:
        code = -struct.unpack_from("=i", reply, _HEADER.size)[0]
        if code == errno.ENOENT:
            return None
        raise OSError(code, "sock_diag failed")
    _, state, uid, inode = _ANSWER.unpack_from(reply, _HEADER.size)
    # With no such connection, the kernel offers whoever listens on the port.
    if state in (_TIME_WAIT, _LISTEN):
        return None
    cgroup_id, unsent, offset = 0, 0, _HEADER.size + _ANSWER.size
    while offset + 4 <= length:
        size, attribute = struct.unpack_from("=HH", reply, offset)
        if attribute == _INET_DIAG_CGROUP_ID:
            cgroup_id = struct.unpack_from("=Q", reply, offset + 4)[0]
        elif attribute == _INET_DIAG_INFO and size >= _NOT_SENT_AT + 8:
            unsent = struct.unpack_from("=I", reply, offset + 4 + _NOT_SENT_AT)[0]
        offset += max(4, (size + 3) & ~3)
    return Socket(uid, inode, cgroup_id, unsent=unsent)
