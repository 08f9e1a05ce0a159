"""Find the container of a Docker-universe job. The engine runs it, and the starter's child is only a client."""

from __future__ import annotations

import http.client
import json
import os
import socket
import time
from typing import Any, NamedTuple
from urllib.parse import quote

from ..handles import Pid
from ..linux import processes

SECONDS = 3
# Or an engine that hangs would hold up a look at the node's starters once for each of them.
REST_AFTER_FAILURE = 10
LABEL = "org.htcondorproject=True"


class Container(NamedTuple):
    id: str
    first_process: Pid


class Containers:
    def __init__(self) -> None:
        self._known: dict[Pid, Container] = {}
        self._not_before = 0.0

    def of(self, starter: Pid) -> Container | None:
        """None if it does not run, or the engine does not tell."""
        if (known := self._known.get(starter)) and processes.alive(known.first_process):
            return known
        if time.monotonic() < self._not_before:
            return None
        try:
            found = _ask_engine(starter)
        except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError):
            self._not_before = time.monotonic() + REST_AFTER_FAILURE
            return None
        if found:
            # Several threads can be here, and the worst that comes of it is another question.
            self._known = {key: it for key, it in {**self._known, starter: found}.items() if processes.alive(key)}
        return found


def _ask_engine(starter: Pid) -> Container | None:
    # The starter names it HTCJob<cluster>_<proc>_<slot>_PID<its own pid>. One that has only just started is not yet
    # listed as running, but the question about it alone waits for that.
    filters = {"label": [LABEL], "name": [f"^/?HTCJob.*_PID{starter.number}$"]}
    for container in _get(f"/containers/json?all=1&filters={quote(json.dumps(filters))}"):
        path = f"/containers/{quote(container['Id'])}/json"
        process = processes.look(int(_get(path)["State"]["Pid"]))
        # An older one was left by an earlier starter with that pid. The second answer rules out a reused number.
        if process and process.pid.start >= starter.start and _get(path)["State"]["Pid"] == process.pid.number:
            return Container(container["Id"], process.pid)
    return None


def _get(path: str) -> Any:
    """From the socket at which the starter asks for a container's usage."""
    connection = http.client.HTTPConnection("docker")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(SECONDS)
        connection.sock.connect(_socket_path())
        connection.request("GET", path)
        with connection.getresponse() as response:
            return json.load(response)


def _socket_path() -> str:
    host = os.environ.get("DOCKER_HOST", "")
    return host.removeprefix("unix://") if host.startswith("unix://") else "/var/run/docker.sock"


def is_installed() -> bool:
    return os.path.exists(_socket_path())
