"""Whether a running firewalld lets the other workers in to the peer port. It is only asked, never changed."""

from __future__ import annotations

import functools
import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterator

import psutil

from ..condor import config
from ..errors import TetherError
from . import condor_config, running
from .findings import NOTE, OK, PROBLEM, Finding
from .running import output_of

SERVICE = "condor-tether"
Zone = dict[str, list[str]]  # its settings as firewall-cmd lists them, with each rich rule under "rule"


def _admits(zone: Zone, port: int, address: str | None) -> bool:
    """Whether it lets that address in to the port. With None, whether it lets any address in."""
    verdicts = [verdict for rule in zone["rule"] if (verdict := _verdict(rule, port, address))]
    if "tcp" in zone["protocols"] or _names(port, zone["ports"], zone["services"]):
        verdicts.append((0, True))
    # The lowest priority goes first, and at priority 0 a refusal goes before everything that accepts.
    return min(verdicts)[1] if verdicts else zone["target"] == ["ACCEPT"]


def _verdict(rule: str, port: int, address: str | None) -> tuple[int, bool] | None:
    """A rich rule's priority and whether it accepts, if it decides on such a connection."""
    action = re.search(r"\s(accept|reject|drop)\b", re.sub(r'"[^"]*"', "", rule))
    source = re.search(r'\ssource (NOT )?\w+="(\S+)"', rule)
    if not action or (address and f'family="ipv{4 if ":" in address else 6}"' in rule):
        return None
    accepts = action[1] == "accept"
    if source and not (_has(source[2], address) != bool(source[1]) if address else accepts):
        return None
    if re.search(r'\s(service|port|source-port|icmp-type|protocol) (?!value="tcp")', rule):
        ports = map("/".join, re.findall(r'\sport port="(\S+)" protocol="(\w+)"', rule))
        if not _names(port, list(ports), re.findall(r'\sservice name="(\S+)"', rule)):
            return None
    priority = re.search(r'\spriority="(-?[0-9]+)"', rule)
    return int(priority[1]) if priority else 0, accepts


def check_firewall() -> Iterator[Finding]:
    if running.processes("firewalld"):
        zones = parse_zones(output_of("firewall-cmd", "--list-all-zones"))
        address = condor_config.value("IP_ADDRESS")
        default = output_of("firewall-cmd", "--get-default-zone").strip()
        yield judge(zones, default, _interface_of(address), address, config.load().settings.peer_port)


def parse_zones(listing: str) -> dict[str, Zone]:
    zones: dict[str, Zone] = {}
    for line in filter(str.strip, listing.splitlines()):
        name, *values = line.split()
        if not line[0].isspace():
            zone = zones[name] = defaultdict(list)
        else:
            zone[name.rstrip(":")] += [line.strip()] if name == "rule" else values
    return zones


def judge(zones: dict[str, Zone], default: str, interface: str, address: str, port: int) -> Finding:
    """This node's own address stands for the other workers', which are taken to be in the same ranges."""
    by_source = [name for name, zone in zones.items() if any(_has(source, address) for source in zone["sources"])]
    # A packet is judged by one zone: that of its source, or else of its interface, or else the default.
    name = [*by_source, *(name for name, zone in zones.items() if interface in zone["interfaces"]), default][0]
    if _admits(zones[name], port, address):
        return Finding(OK, "firewall", f"firewalld lets port {port} in, in the zone {name}")
    what = f"--add-service={SERVICE}" if _names(port, [], [SERVICE]) else f"--add-port={port}/tcp"
    # No --reload, which would drop the rules that a site has not made permanent.
    fix = f"`firewall-cmd --zone={name} {what} && firewall-cmd --zone={name} {what} --permanent`"
    if not _admits(defaultdict(list, zones[name], protocols=["tcp"]), port, address):
        fix += f", and take out the rule that refuses it: see `firewall-cmd --zone={name} --list-rich-rules`"
    text = f"firewalld keeps port {port} closed in the zone {name}, for {address} on {interface}"
    for other, zone in zones.items():
        if (other == name or zone["interfaces"] or zone["sources"]) and _admits(zone, port, None):
            return Finding(NOTE, "firewall", text, f"Unless the zone {other} lets the workers in, run {fix}.")
    return Finding(PROBLEM, "firewall", f"{text}, so logins to other workers are not traced", f"Run {fix}.")


def _has(source: str, address: str) -> bool:
    try:
        return ipaddress.ip_address(address) in ipaddress.ip_network(source, strict=False)
    except ValueError:
        return False  # an ipset or a MAC address


def _names(port: int, ports: list[str], services: list[str]) -> bool:
    ports = ports + [text for service in services for text in _ports_of(service)]
    ranges = (re.fullmatch(r"([0-9]+)(?:-([0-9]+))?/tcp", text) for text in ports)
    return any(found and int(found[1]) <= port <= int(found[2] or found[1]) for found in ranges)


@functools.cache
def _ports_of(service: str, above: tuple[str, ...] = ()) -> list[str]:
    """Empty if firewalld does not know it. It learns of a newly installed service at its next reload."""
    try:
        [known] = parse_zones(output_of("firewall-cmd", f"--info-service={service}")).values()
    except TetherError:
        return []
    included = (name for name in known["includes"] if name not in above)
    return known["ports"] + [port for name in included for port in _ports_of(name, (*above, service))]


def _interface_of(address: str) -> str:
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            return name.partition(":")[0]
    raise TetherError(f"no interface has HTCondor's address {address}. Correct NETWORK_INTERFACE.")
