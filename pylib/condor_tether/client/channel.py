"""One request to the daemon, with a deadline."""

from __future__ import annotations

import json
import os
import socket
import struct
import time
from typing import Any

RUN_DIR = "/run/condor-tether"
STATE_DIR = RUN_DIR + "/state"
SOCKET_PATH = RUN_DIR + "/socket"
# Root has a socket of its own, so that no user can crowd out the logins.
ROOT_SOCKET_PATH = RUN_DIR + "/root-socket"
# The first survives a reboot; the second can be made when the disk is full.
OFF_SWITCHES = ("/var/lib/condor-tether/off", RUN_DIR + "/off")
# Made by the first login that finds the daemon so, and removed by the daemon.
DOWN_SINCE, HUNG_SINCE = RUN_DIR + "/down", RUN_DIR + "/hung"
MARKER = "CONDOR_TETHER_RUN"
VERSION = 1
DEADLINE = 5.0
LONGEST_WAIT = 3600.0


def switched_off() -> bool:
    return any(map(os.path.exists, OFF_SWITCHES))


def exchange(verb: str, deadline: float = DEADLINE, **fields: str) -> dict[str, Any]:
    """Return the daemon's reply, or raise OSError.

    A daemon that is working on the request sends {"pending": true}, which starts the deadline again.
    """
    give_up = time.monotonic() + LONGEST_WAIT
    with socket.socket(socket.AF_UNIX) as daemon, daemon.makefile("rb") as replies:
        # Only a blocking connect waits its turn when the daemon's backlog is full.
        daemon.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", max(1, int(deadline)), 0))
        daemon.connect(ROOT_SOCKET_PATH if os.geteuid() == 0 else SOCKET_PATH)
        daemon.settimeout(deadline)
        daemon.sendall(json.dumps({"v": VERSION, "verb": verb, **fields}).encode() + b"\n")
        while time.monotonic() < give_up:
            if not (line := replies.readline()).endswith(b"\n"):
                raise ConnectionError("the daemon closed the connection")
            try:
                reply: dict[str, Any] = json.loads(line)
                if not reply.get("pending"):
                    return reply
            except (ValueError, AttributeError):
                raise ConnectionError("the daemon's reply is not a message") from None
    raise TimeoutError("the daemon never finished")
