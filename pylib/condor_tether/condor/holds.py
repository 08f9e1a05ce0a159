"""Have a starter hold its job, as it does by itself when it cannot execute one. Only the enforcer calls `hold`.

No tool and no binding sends that command, which the startd uses for WANT_HOLD, and no other way gives a hold its code.
So a process of its own sends it through HTCondor's library, which root's config leads to. It authenticates with the
session that condor_master hands to each of its daemons, so it needs no authorization in the site's config.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from pathlib import Path
from typing import Any

from ..errors import TetherError
from ..handles import Pid
from ..linux import descriptors, processes, sockets
from . import tools

SECONDS = 10
_HOLD_JOB, _FAILED_TO_CREATE_PROCESS = 1500, 6
_ANY_DAEMON, _TCP, _DAEMON_LEVEL = 1, 3, 6


def reason(command: list[str], errno: int, script: str) -> str:
    """In the starter's own words. `script` is how the program's file begins."""
    arguments = f" with arguments {' '.join(command[1:])}" if command[1:] else ""
    interpreter = script.partition("\n")[0][2:].strip() if script.startswith("#!") else ""
    cause = f"invalid interpreter ({interpreter}) specified on first line of script " if interpreter else ""
    return f"Failed to execute '{command[0]}'{arguments}: {cause}(errno={errno}: '{os.strerror(errno)}')"


def hold(starter: Pid, text: str, errno: int) -> None:
    """Raises TetherError or OSError."""
    endpoint = _endpoint(starter.number)
    if not (endpoint and processes.alive(starter)):
        raise TetherError("the starter's command port cannot be found")
    tools.apart(__name__, {"endpoint": endpoint, "reason": text, "errno": errno}, 2 * SECONDS)


def _endpoint(number: int) -> str:
    """Its name at the shared port, or else its own port. The startd learns these only seconds after the job's start."""
    table, held = sockets.unix_table(number), descriptors.of(number).sockets.values()
    if paths := sorted(table[inode].path for inode in held if inode in table and table[inode].listens):
        return paths[0].rpartition("/")[2]
    ports = sockets.listening(number)
    return next((str(ports[inode]) for inode in held if inode in ports), "")


def _library() -> str:
    """Its name has the version in it, and its folder differs between packages."""
    starter = tools.run("condor_config_val", "STARTER").strip()
    if not (found := re.search(r"/\S*/libcondor_utils\S*", tools.run("ldd", starter))):
        sys.exit(f"{starter} does not use HTCondor's library")
    return found[0]


def _send(endpoint: str, reason: str, errno: int) -> dict[str, object]:
    condor = ctypes.CDLL(_library())
    pointer = ctypes.c_void_p

    def call(symbol: str, *arguments: Any, result: Any = ctypes.c_int) -> Any:
        # Where the name has a gap, newer versions take a time_t and older ones an int.
        function = getattr(condor, symbol.format("l"), None) or getattr(condor, symbol.format("i"))
        function.restype = result
        return function(*arguments)

    call("_Z6configv")
    startd = Path(tools.run("condor_config_val", "STARTD_ADDRESS_FILE").strip()).read_text()
    host, port = re.findall(r"<([^?>]*):([0-9]+)", startd)[0]
    address = f"<{host}:{endpoint}>" if endpoint.isdigit() else f"<{host}:{port}?sock={endpoint}&noUDP>"
    daemon = ctypes.create_string_buffer(1 << 16)  # far more than the object takes
    call("_ZN6DaemonC1E8daemon_tPKcS2_", daemon, _ANY_DAEMON, address.encode(), None)
    session = None
    if family := re.search(rb"FamilySessionKey:(\S+)#(\[.*?\])(\S+)", os.environb.get(b"CONDOR_PRIVATE_INHERIT", b"")):
        session, details, key = family.groups()
        call("_ZN6SecManC1Ev", manager := ctypes.create_string_buffer(1 << 16))
        create = "_ZN6SecMan34CreateNonNegotiatedSecuritySessionE12DCpermissionPKcS2_S2_S2_S2_S2_{}PN7classad7ClassAdEb"
        rest = b"FAMILY", b"condor@family", None, ctypes.c_long(0), None, False
        call(create, manager, _DAEMON_LEVEL, session, key, details, *rest)
    start = "_ZN6Daemon12startCommandEiN6Stream11stream_typeE{}P11CondorErrorPKcbS5_b"
    options = ctypes.c_long(SECONDS), None, None, False, session, True
    stream, reply = pointer(call(start, daemon, _HOLD_JOB, _TCP, *options, result=pointer)), ctypes.c_int()
    sent = (
        stream.value
        and call("_ZN6Stream3putEPKc", stream, os.fsencode(reason))
        and all(call("_ZN6Stream3putEi", stream, number) for number in (_FAILED_TO_CREATE_PROCESS, errno, 0))
        and call("_ZN8ReliSock14end_of_messageEv", stream)
    )
    if not (sent and call("_ZN6Stream3getERi", stream, ctypes.byref(reply)) and reply.value == 1):
        sys.exit(f"the starter at {address} did not take the command")
    return {}


if __name__ == "__main__":
    tools.answer(_send)
    os._exit(0)  # the library's destructors expect a daemon's set-up
