"""One request to the daemon, with a deadline."""

import _json  # `json` and `socket` pull in `re` and `enum`, which would double a client's start-up time
import _socket
import posix
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Optional

RUN_DIR = "/run/condor-tether"
STATE_DIR = RUN_DIR + "/state"
SOCKET_PATH = RUN_DIR + "/socket"
# Root has a socket of its own, so that no user can crowd out the logins.
ROOT_SOCKET_PATH = RUN_DIR + "/root-socket"
# The first survives a reboot; the second can be made when the disk is full.
OFF_SWITCHES = ("/var/lib/condor-tether/off", RUN_DIR + "/off")
# Made by the first login that finds the daemon so, and removed by the daemon.
DOWN_SINCE, HUNG_SINCE = RUN_DIR + "/down", RUN_DIR + "/hung"
# Made by `setup`.
SSHD_DROP_IN = "/etc/ssh/sshd_config.d/50-condor-tether.conf"
MARKER = "CONDOR_TETHER_RUN"
VERSION = 1
DEADLINE = 5.0
LONGEST_WAIT = 3600.0


class _Plain:
    """The options that `_json.make_scanner` expects."""

    strict = True
    object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


def switched_off() -> bool:
    return any(posix.access(path, posix.F_OK) for path in OFF_SWITCHES)


def quote(text: str) -> str:
    return _json.encode_basestring_ascii(text)


def exchange(verb: str, deadline: float = DEADLINE, **fields: str) -> "dict[str, Any]":
    """Return the daemon's reply, or raise OSError.

    A daemon that is working on the request sends {"pending": true}, which starts the deadline again.
    """
    members = "".join(f',"{name}":{quote(value)}' for name, value in fields.items())
    scan = _json.make_scanner(_Plain)  # type: ignore[arg-type]
    give_up = time.monotonic() + LONGEST_WAIT
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        # Only a blocking connect waits its turn when the daemon's backlog is full.
        timeval = memoryview(bytearray(16)).cast("l")
        timeval[0] = max(1, int(deadline))
        connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDTIMEO, timeval)
        connection.connect(ROOT_SOCKET_PATH if posix.geteuid() == 0 else SOCKET_PATH)
        connection.settimeout(deadline)
        connection.sendall(f'{{"v":{VERSION},"verb":"{verb}"{members}}}\n'.encode())
        received = b""
        while time.monotonic() < give_up:
            while b"\n" not in received:
                chunk = connection.recv(1 << 20)
                if not chunk:
                    raise ConnectionError("the daemon closed the connection")
                received += chunk
            line, _, received = received.partition(b"\n")
            try:
                reply: dict[str, Any] = scan(line.decode(), 0)[0]
                if not reply.get("pending"):
                    return reply
            except (ValueError, StopIteration, AttributeError, SystemError):
                raise ConnectionError("the daemon's reply is not a message") from None
        raise TimeoutError("the daemon never finished")
    finally:
        connection.close()


def ask(verb: str, deadline: float = DEADLINE, **fields: str) -> "Optional[dict[str, Any]]":
    """Return the daemon's reply, or None when the caller must go on without one."""
    if switched_off():
        return None
    try:
        reply = exchange(verb, deadline, **fields)
    except OSError:
        return None
    return None if "error" in reply else reply
