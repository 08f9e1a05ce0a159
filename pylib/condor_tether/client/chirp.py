"""Put attributes into the job ad through the starter's Chirp port."""

import _socket

from .channel import DEADLINE
from .process import read_file


def publish(attributes: "dict[str, str]", environment: "dict[bytes, bytes]") -> None:
    """Queue ClassAd expressions for the starter's next update to the shadow. A failure costs only the figures."""
    try:
        host, port, cookie = read_file(environment[b"_CONDOR_CHIRP_CONFIG"]).decode().split()
        connection = _socket.socket(_socket.AF_INET6 if ":" in host else _socket.AF_INET)
        try:
            connection.settimeout(DEADLINE)
            connection.connect((host, int(port)))
            for request in [f"cookie {cookie}\n".encode(), *requests(attributes)]:
                connection.sendall(request)
                # The starter writes its answer and the newline apart.
                if connection.recv(1) != b"0" or connection.recv(1) != b"\n":
                    return
        finally:
            connection.close()
    except (KeyError, ValueError, OverflowError, OSError):
        pass


def requests(attributes: "dict[str, str]") -> "list[bytes]":
    return [f"set_job_attr_delayed {name} {_escape(value)}\n".encode() for name, value in attributes.items()]


def _escape(word: str) -> str:
    return "".join("\\" + c if c in " \t\\" else c for c in word)
