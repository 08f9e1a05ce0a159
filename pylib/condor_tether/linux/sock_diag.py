"""The kernel's socket tables. pyroute2 can only dump all sockets, and hides the errors."""

from __future__ import annotations

import errno
import socket
import struct
from collections.abc import Iterator

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _NLM_F_DUMP, _NLMSG_ERROR, _NLMSG_DONE = 4, 20, 1, 0x300, 2, 3
_HEADER = struct.Struct("=IHHII")


def ask(request: bytes, dump: bool = False) -> Iterator[bytes]:
    """One answer for each socket, in the calling thread's network namespace."""
    flags = _NLM_F_REQUEST | _NLM_F_DUMP * dump
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, flags, 1, 0) + request)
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


def attributes(rest: bytes) -> dict[int, bytes]:
    found, offset = {}, 0
    while offset + 4 <= len(rest):
        size, kind = struct.unpack_from("=HH", rest, offset)
        found[kind] = rest[offset + 4 : offset + size]
        offset += max(4, _aligned(size))
    return found


def _aligned(size: int) -> int:
    return (size + 3) & ~3
