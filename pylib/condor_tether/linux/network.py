"""This node's addresses and routes."""

from __future__ import annotations

import errno
import ipaddress
import socket
from dataclasses import dataclass, field
from functools import cached_property
from typing import Union

from .sockets import plain

Subnet = Union[ipaddress.IPv4Network, ipaddress.IPv6Network]
_LINKS_ADDRESSES_AND_ROUTES = 0x551  # RTMGRP_LINK, and RTMGRP_IPV[46]_IFADDR and _ROUTE


@dataclass(frozen=True)
class Network:
    addresses: frozenset[str] = frozenset()
    subnets: tuple[Subnet, ...] = ()
    # Without the default routes, which lead to routers and not to workers.
    gateways: dict[Subnet, str] = field(default_factory=dict)

    def is_local(self, address: str) -> bool:
        return address in self.addresses or ipaddress.ip_address(address).is_loopback

    @cached_property
    def outward_addresses(self) -> list[str]:
        """Those by which another host can know this one: IPv4 first, and IPv6's link-local ones last."""
        parsed = map(ipaddress.ip_address, self.addresses)
        usable = (it for it in parsed if not (it.is_loopback or (it.is_link_local and it.version == 4)))
        return list(map(str, sorted(usable, key=lambda it: (it.is_link_local, it.version, int(it)))))

    def is_on_link(self, address: str) -> bool:
        return any(ipaddress.ip_address(address) in subnet for subnet in self.subnets)

    def gateway_to(self, address: str) -> str | None:
        parsed = ipaddress.ip_address(address)
        routes = sorted((subnet for subnet in self.gateways if parsed in subnet), key=lambda s: s.prefixlen)
        return self.gateways[routes[-1]] if routes else None


class Changes:
    """Tells whether a survey is out of date, without the cost of making one.

    An `IPRoute` of pyroute2 0.9 cannot be bound on our event loop: it raises "This event loop is already running".
    """

    def __init__(self) -> None:
        self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE)
        self._kernel.bind((0, _LINKS_ADDRESSES_AND_ROUTES))
        self.missed = False  # the survey after the last change failed

    def any_since_asked(self) -> bool:
        changed, self.missed = self.missed, False
        while True:
            try:
                self._kernel.recv(1)
            except BlockingIOError:
                return changed
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    return True
            changed = True


def survey() -> Network:
    """Call it off the event loop: pyroute2 0.9 runs one of its own."""
    from pyroute2 import IPRoute

    with IPRoute() as kernel:
        own = [(it.get_attr("IFA_LOCAL") or it.get_attr("IFA_ADDRESS"), it["prefixlen"]) for it in kernel.get_addr()]
        routes = [
            (route.get_attr("RTA_DST"), route["dst_len"], route.get_attr("RTA_GATEWAY"))
            for family in (socket.AF_INET, socket.AF_INET6)
            for route in kernel.get_routes(family=family)
        ]
    return Network(
        addresses=frozenset(plain(address) for address, _ in own),
        subnets=tuple(ipaddress.ip_network(pair, strict=False) for pair in own),
        gateways={ipaddress.ip_network((to, length)): plain(via) for to, length, via in routes if to and via},
    )


def resolve(host: str) -> list[str]:
    """Raises OSError. A resolver in trouble also says "no such name", so that is no answer either."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except ValueError:
        return []  # it is no name at all
    return list(dict.fromkeys(plain(str(entry[4][0])) for entry in found))


def names_of(address: str) -> list[str]:
    """Raises OSError. Whoever has the address chooses these, so only a name that resolves to it counts."""
    name, aliases, _ = socket.gethostbyaddr(address)
    return [name, *aliases]
