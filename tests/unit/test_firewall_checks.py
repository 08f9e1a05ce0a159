"""doctor's reading of firewalld's zones. tests/pool/test_el9.py asks a real one."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from condor_tether.errors import TetherError
from condor_tether.install import firewall_checks
from condor_tether.install.findings import NOTE, OK, PROBLEM
from condor_tether.knobs import Settings

SHIPPED = Path(__file__).resolve().parents[2] / "packaging/firewalld"
PORT = Settings().peer_port
OURS = 'service name="condor-tether"'


@pytest.fixture(autouse=True)
def services(monkeypatch):
    """What firewalld tells of each service that it knows."""

    def firewall_cmd(_, option):
        if (name := option.removeprefix("--info-service=")) not in known:
            raise TetherError(f"INVALID_SERVICE: {name}")
        return f"{name}\n  {known[name]}\n  protocols: \n"

    shipped = ElementTree.parse(SHIPPED / "condor-tether.xml").find("port")
    known = {"ssh": "ports: 22/tcp", "condor-tether": f"ports: {shipped.get('port')}/{shipped.get('protocol')}"}
    monkeypatch.setattr(firewall_checks, "output_of", firewall_cmd)
    return known


def zone(name, *rules, **settings):
    settings = {"target": "default", "interfaces": "", "sources": "", "services": "ssh", "ports": "", **settings}
    lines = [f"  {key}: {value}" for key, value in settings.items()]
    return "\n".join([f"{name} (active)", *lines, "  rich rules: ", *(f"\trule {rule}" for rule in rules), "", ""])


def judged(listing, port=PORT):
    firewall_checks._ports_of.cache_clear()
    return firewall_checks.judge(firewall_checks.parse_zones(listing), "public", "eth0", "10.1.0.12", port)


@pytest.mark.parametrize(
    ("listing", "level"),
    [
        (zone("public"), PROBLEM),
        (zone("public", services="ssh condor-tether"), OK),
        (zone("public", ports="9618/tcp 200-300/tcp"), OK),
        (zone("public", ports="296/udp 2960/tcp"), PROBLEM),
        (zone("public") + zone("trusted", target="ACCEPT"), PROBLEM),
        (zone("public") + zone("trusted", target="ACCEPT", interfaces="eth0"), OK),
        (zone("public") + zone("trusted", target="ACCEPT", interfaces="ib0"), NOTE),
        (zone("public", interfaces="eth0") + zone("trusted", target="ACCEPT", sources="10.1.0.0/16"), OK),
        (zone("public") + zone("trusted", target="ACCEPT", sources="ipset:workers"), NOTE),
        (zone("public", f'family="ipv4" source address="10.1.0.0/24" {OURS} accept'), OK),
        (zone("public", f'family="ipv4" source address="10.2.0.0/24" {OURS} accept'), NOTE),
        (zone("public", f'family="ipv6" {OURS} accept'), NOTE),
        (zone("public", 'family="ipv4" source address="10.1.0.0/24" accept'), OK),
        (zone("public", 'port port="22" protocol="tcp" accept'), PROBLEM),
        (zone("public", f'{OURS} log prefix="we accept it"'), PROBLEM),
        (zone("public", f"{OURS} reject", ports="296/tcp"), PROBLEM),
        (zone("public", f'priority="5" {OURS} drop', ports="296/tcp"), OK),
        (zone("public", 'family="ipv4" source NOT address="10.1.0.0/24" drop', ports="296/tcp"), OK),
    ],
)
def test_whether_the_port_is_open(listing, level):
    assert judged(listing).level == level


def test_the_fix_names_the_service_only_where_that_has_the_port(services):
    assert judged(zone("public")).fix.endswith("--zone=public --add-service=condor-tether --permanent`.")
    assert "service" not in judged(zone("public"), port=396).fix
    services["condor-tether"] = "ports: 396/tcp"
    assert "--add-service" in judged(zone("public"), port=396).fix
    del services["condor-tether"]
    assert "--add-port=296/tcp" in judged(zone("public")).fix


def test_the_fix_tells_of_a_rule_that_would_still_refuse():
    assert "take out the rule" in judged(zone("public", f"{OURS} reject")).fix


def test_a_service_may_include_ours_and_itself(services):
    services["pool"] = "includes: pool condor-tether"
    assert judged(zone("public", services="pool")).level == OK
