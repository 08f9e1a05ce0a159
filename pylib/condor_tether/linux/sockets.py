"""Ask the kernel about sockets: one TCP connection's by one exact request, and Unix sockets as a table.

pyroute2 can only dump all sockets, and hides the errors.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..ownership.model.facts import Socket
from . import namespaces, processes

_SOCKETS, _CONNTRACK = (4, 20), (12, 0x101)  # each table's netlink protocol, and the type of a question to it
_NLM_F_REQUEST, _NLM_F_DUMP, _NLMSG_ERROR, _NLMSG_DONE = 1, 0x300, 2, 3
_SHOW_NAME_AND_PEER, _NAME, _PEER = 0x5, 0, 2
_INET_DIAG_INFO = 2
_ESTABLISHED, _TIME_WAIT, _LISTEN = 1, 6, 10
_HEADER = struct.Struct("=IHHII")
_TCP_ANSWER = struct.Struct("=x B 2x 48x 4x IIII")
_UNIX_ANSWER = struct.Struct("=2x B x I 8x")
_BYTE_COUNTS = struct.Struct("=120x QQ")  # in tcp_info
_ORIGINAL, _REPLY = _ADDRESSES, _PORTS = 0x8001, 0x8002  # conntrack's nested attributes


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


class UnixSocket(NamedTuple):
    path: str  # a connection that a listener has accepted has the listener's
    listens: bool
    peer: int  # its inode, or 0 if it has closed


def held_by(found: Socket, number: int) -> bool:
    return f"socket:[{found.inode}]" in processes.open_files(number)


def client_end(connection: Connection) -> Socket | None:
    """In the calling thread's network namespace."""
    return _lookup(connection.client, connection.client_port, connection.server, connection.server_port)


def before_nat(seen: Connection) -> Connection:
    """As its client has opened it, if this node has translated it on its way out."""
    if not os.path.exists("/proc/sys/net/netfilter/nf_conntrack_count"):  # the question would load that module
        return seen
    family, source, target = (socket.AF_INET6, 3, 4) if ":" in seen.client else (socket.AF_INET, 1, 2)
    field, packed = _attribute, functools.partial(socket.inet_pton, family)
    addresses = field(source, packed(seen.server)) + field(target, packed(seen.client))
    ports = field(2, struct.pack("!H", seen.server_port)) + field(3, struct.pack("!H", seen.client_port))
    reply = field(_ADDRESSES, addresses) + field(_PORTS, field(1, bytes([socket.IPPROTO_TCP])) + ports)
    # A daemon in a container may not ask, and must still trace the connections that are not translated.
    with contextlib.suppress(OSError):
        for answer in _ask(struct.pack("=B3x", family) + field(_REPLY, reply), table=_CONNTRACK):
            original = _attributes(_attributes(answer[4:])[_ORIGINAL])
            hosts, numbers = (_attributes(original[kind]) for kind in (_ADDRESSES, _PORTS))
            client, server = (socket.inet_ntop(family, hosts[kind]) for kind in (source, target))
            client_port, server_port = struct.unpack("!HH", numbers[2] + numbers[3])
            # Conntrack has the sides swapped if the first packet that it saw was the server's.
            if (client, client_port) != (seen.server, seen.server_port):
                return Connection(client, client_port, server, server_port)
    return seen


def server_end(connection: Connection) -> Socket | None:
    return _lookup(connection.server, connection.server_port, connection.client, connection.client_port)


def established(to_port: int | None = None) -> set[str]:
    """The open TCP connections, as a process's descriptors name them. psutil does not give their inodes."""
    return {f"socket:[{int(row[9])}]" for row in _rows("self", _ESTABLISHED) if to_port in (None, int(row[2][-4:], 16))}


def listening(number: int) -> dict[int, int]:
    """Each one's port by its inode, in that process's network namespace."""
    return {int(row[9]): int(row[1][-4:], 16) for row in _rows(number, _LISTEN)}


def _rows(process: int | str, state: int) -> list[list[bytes]]:
    tables = (processes.read(f"/proc/{process}/net/{name}").splitlines()[1:] for name in ("tcp", "tcp6"))
    return [row for table in tables for line in table if int((row := line.split())[3], 16) == state]


def _lookup(local: str, local_port: int, remote: str, remote_port: int) -> Socket | None:
    family = socket.AF_INET6 if ":" in local else socket.AF_INET
    ends = struct.pack(
        "!HH16s16s", local_port, remote_port, socket.inet_pton(family, local), socket.inet_pton(family, remote)
    )
    for interface in _interfaces():
        request = struct.pack("=BBBxI", family, socket.IPPROTO_TCP, 1 << _INET_DIAG_INFO - 1, 0xFFFFFFFF) + ends
        request += struct.pack("=III", interface, 0xFFFFFFFF, 0xFFFFFFFF)  # no cookie
        for answer in _ask(request):
            if found := _parse(answer):
                return found
    return None


def _interfaces() -> Iterator[int]:
    """A socket that is bound to one, by `ssh -B` or a link-local address, is found only by that."""
    yield 0
    yield from (index for index, _ in socket.if_nameindex())


def _parse(answer: bytes) -> Socket | None:
    state, unread, unacknowledged, uid, inode = _TCP_ANSWER.unpack_from(answer)
    info = _attributes(answer[_TCP_ANSWER.size :]).get(_INET_DIAG_INFO)
    # With no such connection, the kernel offers whoever listens on the port.
    if state in (_TIME_WAIT, _LISTEN) or not info:
        return None
    acknowledged, received = _BYTE_COUNTS.unpack_from(info)
    # At the end that has opened the connection, the kernel counts the SYN as a byte.
    return Socket(uid, inode, sent=acknowledged + unacknowledged - 1, read=received - unread, unread=unread)


def unix_table(number: int) -> dict[int, UnixSocket]:
    """All in that process's network namespace, by inode."""
    return (namespaces.inside(number, _unix_table) or {}) if namespaces.foreign([number]) else _unix_table()


def unix_within_reach_of(uid: int) -> dict[int, UnixSocket]:
    """All in the network namespaces of that user's processes and of root's."""
    found = _unix_table()
    for members in namespaces.foreign(n for n in processes.numbers() if processes.real_uid(n) in (0, uid)).values():
        found.update(next((it for number in members if (it := namespaces.inside(number, _unix_table)) is not None), {}))
    return found


def _unix_table() -> dict[int, UnixSocket]:
    request = struct.pack("=B3x I I I 8x", socket.AF_UNIX, 0xFFFFFFFF, 0, _SHOW_NAME_AND_PEER)
    found = {}
    for answer in _ask(request, dump=True):
        (state, inode), attributes = _UNIX_ANSWER.unpack_from(answer), _attributes(answer[_UNIX_ANSWER.size :])
        peer = struct.unpack("=I", attributes[_PEER])[0] if _PEER in attributes else 0
        found[inode] = UnixSocket(os.fsdecode(attributes.get(_NAME, b"").rstrip(b"\0")), state == _LISTEN, peer)
    return found


def _ask(request: bytes, dump: bool = False, table: tuple[int, int] = _SOCKETS) -> Iterator[bytes]:
    """One answer for each socket, in the calling thread's network namespace."""
    flags = _NLM_F_REQUEST | _NLM_F_DUMP * dump
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, table[0]) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), table[1], flags, 1, 0) + request)
        while True:
            messages, offset = kernel.recv(1 << 16 if dump else 1 << 12), 0
            while offset < len(messages):
                length, kind, *_ = _HEADER.unpack_from(messages, offset)
                answer, offset = messages[offset + _HEADER.size : offset + length], offset + _aligned(length)
                if kind in (_NLMSG_ERROR, _NLMSG_DONE):
                    code = -struct.unpack_from("=i", answer)[0]
                    # To a dump, ENOENT means that the kernel lacks the table.
                    if code and (dump or code != errno.ENOENT):
                        raise OSError(code, "sock_diag failed")
                    return
                yield answer
            if not dump:
                return


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value.ljust(_aligned(len(value)), b"\0")


def _attributes(rest: bytes) -> dict[int, bytes]:
    found, offset = {}, 0
    while offset + 4 <= len(rest):
        size, kind = struct.unpack_from("=HH", rest, offset)
        found[kind] = rest[offset + 4 : offset + size]
        offset += max(4, _aligned(size))
    return found


def _aligned(size: int) -> int:
    return (size + 3) & ~3
