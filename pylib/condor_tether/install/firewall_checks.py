"""Whether a running firewalld lets the other workers in to the peer port. It is only asked, never changed."""

from __future__ import annotations

import contextlib
import ipaddress
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree import ElementTree

import psutil

from ..condor import config
from ..errors import TetherError
from . import condor_config, running
from .findings import NOTE, OK, PROBLEM, Finding
from .running import output_of

SERVICE = "condor-tether"
# A site's own definition replaces a package's.
SERVICE_FOLDERS = (Path("/etc/firewalld/services"), Path("/usr/lib/firewalld/services"))


@dataclass
class Zone:
    name: str
    settings: dict[str, list[str]] = field(default_factory=dict)
    rich_rules: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> list[str]:
        return self.settings.get(name, [])

    def admits(self, port: int, address: str | None) -> bool:
        """Whether it lets that address in to the port. With None, whether it lets any address in."""
        verdicts = [verdict for rule in self.rich_rules if (verdict := _verdict(rule, port, address))]
        if "tcp" in self["protocols"] or _names(port, self["ports"], self["services"]):
            verdicts.append((0, True))
        # The lowest priority goes first, and at priority 0 a refusal goes before everything that accepts.
        return min(verdicts)[1] if verdicts else self["target"] == ["ACCEPT"]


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
        # A running firewalld learns of a newly installed service at its next reload.
        has_service = SERVICE in output_of("firewall-cmd", "--get-services").split()
        yield judge(zones, default, _interface_of(address), address, config.load().settings.peer_port, has_service)


def parse_zones(listing: str) -> list[Zone]:
    zones: list[Zone] = []
    for line in filter(str.strip, listing.splitlines()):
        if not line[0].isspace():
            zones.append(Zone(line.split()[0]))
        elif line.split()[0] == "rule":
            zones[-1].rich_rules.append(line.strip())
        else:
            name, _, values = line.strip().partition(":")
            zones[-1].settings[name] = values.split()
    return zones


def judge(zones: list[Zone], default: str, interface: str, address: str, port: int, has_service: bool) -> Finding:
    """This node's own address stands for the other workers', which are taken to be in the same ranges."""
    by_source = [zone for zone in zones if any(_has(source, address) for source in zone["sources"])]
    by_interface = [zone for zone in zones if interface in zone["interfaces"]]
    # A packet is judged by one zone: that of its source, or else of its interface, or else the default.
    zone = [*by_source, *by_interface, *(zone for zone in zones if zone.name == default)][0]
    if zone.admits(port, address):
        return Finding(OK, "firewall", f"firewalld lets port {port} in, in the zone {zone.name}")
    what = f"--add-service={SERVICE}" if has_service and _names(port, [], [SERVICE]) else f"--add-port={port}/tcp"
    # No --reload, which would drop the rules that a site has not made permanent.
    command = f"firewall-cmd --zone={zone.name} {what}"
    fix = f"`{command} && {command} --permanent`"
    if not replace(zone, settings={"ports": [f"{port}/tcp"]}).admits(port, address):
        fix += f", and take out the rule that refuses it: see `firewall-cmd --zone={zone.name} --list-rich-rules`"
    text = f"firewalld keeps port {port} closed in the zone {zone.name}, for {address} on {interface}"
    for other in zones:
        if (other is zone or other["interfaces"] or other["sources"]) and other.admits(port, None):
            return Finding(NOTE, "firewall", text, f"Unless the zone {other.name} lets the workers in, run {fix}.")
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


def _ports_of(service: str, above: tuple[str, ...] = ()) -> list[str]:
    """From its file, since firewall-cmd takes a third of a second to tell of each."""
    for folder in SERVICE_FOLDERS if service not in above else ():
        with contextlib.suppress(FileNotFoundError, ElementTree.ParseError):
            root = ElementTree.parse(folder / f"{service}.xml").getroot()
            ports = [f"{port.get('port')}/{port.get('protocol')}" for port in root.findall("port")]
            for included in root.findall("include"):
                ports += _ports_of(included.get("service", ""), (*above, service))
            return ports
    return []


def _interface_of(address: str) -> str:
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            return name.partition(":")[0]
    raise TetherError(f"no interface has HTCondor's address {address}. Correct NETWORK_INTERFACE.")
