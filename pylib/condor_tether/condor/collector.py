"""What the daemon asks the collector. `doctor` asks in the same way, to try it."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from ..errors import TetherError
from ..linux.sockets import plain
from ..text import ad_literal
from . import tools

FIRST_SLOT = "SlotID == 1 && DynamicSlot =!= true"
STATISTICS = ("StatsLastUpdateTime", "StatsLifetime")

# Our daemon lists all of its node's addresses. HTCondor names one network only, and maybe a forwarding host.
_ADDRESSES = '(TetherAddresses ?: replaceall("^<[[]?|[]]?:[0-9]+[?>].*$", MyAddress, ""))'
_KEY = re.compile(r"[a-z0-9_.:-]{1,253}")
USUAL_UPDATE_INTERVAL = 300

Ad = dict[str, Any]


@dataclass(frozen=True)
class Address:
    """Of an HTCondor daemon, such as <10.1.0.11:9618?addrs=10.1.0.11-9618&sock=startd_1&CCBID=...>."""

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


@dataclass(frozen=True)
class Worker:
    name: str
    addresses: tuple[str, ...]  # the one that HTCondor uses comes first
    tethered: bool  # it is set up to run our daemon


def workers(keys: Iterable[str]) -> list[Worker]:
    """Those that have one of these names or addresses."""
    wanted = " ".join(filter(_KEY.fullmatch, keys))
    among = f'stringListIMember(Machine, "{wanted}") || stringListsIntersect("{wanted}", {_ADDRESSES})'
    # Not with -startd, which asks for the daemons' own ads. Only the slots' have our attributes.
    ads = _ads(["-constraint", f"{FIRST_SLOT} && ({among})"], "Machine", "TetherHealthy", "TetherAddresses")
    return list(map(_worker, ads))


def knows_every_worker() -> bool:
    """After a restart it knows each only from that one's next update."""
    seconds = uptime(_ads(["-collector"], *STATISTICS))
    return bool(seconds) and seconds > time_to_learn(_update_interval())


def uptime(collectors_ads: list[Ad]) -> int:
    """Its ad may lack DaemonStartTime. It holds other collectors' ads too, but its own has the newest statistics."""
    figures = [[ad.get(name, "") for name in STATISTICS] for ad in collectors_ads]
    return int(max((pair for pair in figures if all(isinstance(it, int) for it in pair)), default=[0, 0])[1])


def time_to_learn(update_interval: int) -> int:
    """A startd can lose one update to its old connection, and one to its old security session."""
    return 3 * update_interval + 10


def is_submit_host(address: str) -> bool:
    """Whether it has a schedd and no startd."""
    hosts = [host for host in map(_worker, _ads(["-schedd"], "Machine")) if address in host.addresses]
    names = {host.name for host in hosts}
    found = workers([address, *names]) if hosts else []
    # Any startd but ours may be in a private network elsewhere, or have the submit host forward for it.
    return bool(names - {it.name for it in found}) and not any(it.tethered and address in it.addresses for it in found)


def schedds(constraint: str = "true") -> dict[str, str]:
    """Each one's address, by its name."""
    ads = _ads(["-schedd", "-constraint", constraint], "Name")
    return {str(ad["Name"]): str(ad["MyAddress"]) for ad in ads if {"Name", "MyAddress"} <= ad.keys()}


def schedd_address(name: str) -> str:
    if not (found := schedds(f"Name == {ad_literal(name)}")):
        raise TetherError(f"the collector knows no schedd {name}")
    return next(iter(found.values()))


def allows(command: str) -> bool:
    with contextlib.suppress(TetherError):
        tools.run("condor_ping", "-type", "collector", command, seconds=10)
        return True
    return False


def names_in(collector_host: str) -> list[str]:
    return list(dict.fromkeys(collector_host.replace(",", " ").split()))


def _worker(ad: Ad) -> Worker:
    own, listed = [host for host, _ in Address.parse(str(ad.get("MyAddress"))).endpoints], []
    for word in str(ad.get("TetherAddresses") or "").split():
        with contextlib.suppress(ValueError):
            listed.append(plain(word))
    addresses = sorted(listed, key=lambda address: address not in own) or own
    return Worker(str(ad.get("Machine")).lower(), tuple(addresses), ad.get("TetherHealthy") is not None)


@functools.cache
def _update_interval() -> int:
    """This node's, which stands for the others'."""
    word = tools.run("condor_config_val", "-subsystem", "STARTD", "UPDATE_INTERVAL", seconds=10).strip()
    return int(word) if word.isdecimal() else USUAL_UPDATE_INTERVAL


def _ads(selection: list[str], *attributes: str) -> list[Ad]:
    wanted = ",".join(["MyAddress", *attributes])
    printed = tools.run("condor_status", *selection, "-json", "-attributes", wanted, seconds=10)
    try:
        return list(json.loads(printed.strip() or "[]"))
    except ValueError:
        raise TetherError("condor_status printed something unexpected") from None


def _split(text: str) -> tuple[str, dict[str, str]]:
    primary, _, query = text.strip("<>").partition("?")
    # Not parse_qsl, which takes the "+" between addresses for a space.
    pairs = (pair.partition("=") for pair in re.split("[&;]", query))
    return primary, {name: unquote(value) for name, _, value in pairs}


def _listed(parameters: dict[str, str]) -> list[str]:
    return parameters.get("addrs", "").replace("-", ":").split("+")
