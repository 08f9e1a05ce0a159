"""Patterns of host names in TETHER_PEERS."""

import asyncio
import socket
from types import SimpleNamespace

import pytest

from condor_tether.daemon.sensors.workers import Workers
from condor_tether.knobs import Settings
from condor_tether.linux import network

ADDRESSES = {"N1.example.org": ["10.0.0.1"], "n2.example.org": ["10.0.0.2"], "desk.example.com": ["10.0.0.3"]}
NAMES = {
    "10.0.0.1": ["n1", "N1.example.org"],
    "10.0.0.3": ["desk.example.com"],
    "10.0.0.4": ["N1.example.org"],
    "10.0.0.5": socket.herror(2, "Host name lookup failure"),
}


def names_of(address):
    if isinstance(names := NAMES.get(address, socket.herror(1, "Unknown host")), OSError):
        raise names
    return names


@pytest.mark.parametrize(
    ("address", "is_worker"),
    [
        pytest.param("10.0.0.1", True, id="an alias matches"),
        pytest.param("10.0.0.2", True, id="a job's host that has no reverse record"),
        pytest.param("10.0.0.3", False, id="another domain"),
        pytest.param("10.0.0.4", False, id="its name resolves to another address"),
        pytest.param("10.0.0.5", None, id="the resolver fails"),
        pytest.param("10.0.0.6", False, id="no name"),
    ],
)
def test_a_name_must_match_and_resolve_to_the_address(monkeypatch, address, is_worker):
    monkeypatch.setattr(network, "resolve", ADDRESSES.__getitem__)
    monkeypatch.setattr(network, "names_of", names_of)
    host = SimpleNamespace(settings=Settings(peers=("*.Example.org",)), network=network.Network())
    job = SimpleNamespace(parallel=True, hosts=["n2.example.org"])
    node, alarms = SimpleNamespace(attempts={"a": SimpleNamespace(job=job)}), SimpleNamespace(set=lambda *_: None)
    assert asyncio.run(Workers(host, node, alarms).lists(address)) is is_worker
