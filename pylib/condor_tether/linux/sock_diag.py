"""The kernel's tables of sockets and connections. pyroute2 can only dump all sockets, and hides the errors."""

from __future__ import annotations

import errno
import socket
import struct
from collections.abc import Iterator

_NLM_F_REQUEST, _NLM_F_DUMP, _NLMSG_ERROR, _NLMSG_DONE = 1, 0x300, 2, 3
SOCKETS, CONNTRACK = (4, 20), (12, 0x101)  # each table's netlink protocol, and the type of a question to it
_HEADER = struct.Struct("=IHHII")


def ask(request: bytes, dump: bool = False, table: tuple[int, int] = SOCKETS) -> Iterator[bytes]:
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


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value.ljust(_aligned(len(value)), b"\0")


def attributes(rest: bytes) -> dict[int, bytes]:
    found, offset = {}, 0
    while offset + 4 <= len(rest):
        size, kind = struct.unpack_from("=HH", rest, offset)
        found[kind] = rest[offset + 4 : offset + size]
        offset += max(4, _aligned(size))
    return found


def _aligned(size: int) -> int:
    return (size + 3) & ~3
