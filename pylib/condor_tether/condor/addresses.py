"""Read the address of an HTCondor daemon, such as <10.1.0.11:9618?addrs=10.1.0.11-9618&sock=startd_1&CCBID=...>."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from urllib.parse import unquote

from ..linux.sockets import plain


@dataclass(frozen=True)
class Address:
    # Each host address with its port, the primary first. A broker's is not among them, but a TCP_FORWARDING_HOST's is.
    endpoints: tuple[tuple[str, int], ...]
    # HTCondor may reach it through a broker, or over a private network whose addresses mean something else here.
    indirect: bool

    @classmethod
    def parse(cls, text: str) -> Address:
        """What is no address has no endpoints."""
        primary, parameters = _split(text)
        private, private_parameters = _split(parameters.get("PrivAddr", ""))
        words = [primary, *_listed(parameters), private, *_listed(private_parameters)]
        endpoints = {}
        for host, _, port in (word.rpartition(":") for word in words):
            with contextlib.suppress(ValueError):
                if 0 < int(port) < 65536:
                    endpoints[plain(host.strip("[]")), int(port)] = True
        return cls(tuple(endpoints), bool(private or parameters.get("CCBID")))

    @property
    def hosts(self) -> set[str]:
        return {host for host, _ in self.endpoints}


def _split(text: str) -> tuple[str, dict[str, str]]:
    primary, _, query = text.strip("<>").partition("?")
    # Not parse_qsl, which takes the "+" between addresses for a space.
    pairs = (pair.partition("=") for pair in re.split("[&;]", query))
    return primary, {name: unquote(value) for name, _, value in pairs}


def _listed(parameters: dict[str, str]) -> list[str]:
    return parameters.get("addrs", "").replace("-", ":").split("+")
