"""Whose an address is, from what the collector says: brokers, forwarders and private networks (case S8)."""

import asyncio
import json

import pytest

from condor_tether.condor import collector, schedd, tools
from condor_tether.condor.collector import Address
from condor_tether.daemon.sensors import schedds
from condor_tether.errors import TetherError
from condor_tether.ownership.model.actions import AskSchedd
from condor_tether.ownership.model.facts import QueueEntry, Silence
from condor_tether.ownership.model.records import Job

BROKER = "CCBID=10.0.0.1:9618%3faddrs%3d10.0.0.1-9618%26alias%3dhead%26noUDP%26sock%3dcollector#1"
PRIVATE = "PrivAddr=%3c192.168.0.5:9618%3faddrs%3d192.168.0.5-9618+[fd00--5]-9618%26sock%3dstartd_1%3e&PrivNet=rack"
HEAD = {"Name": "head", "Machine": "head", "MyAddress": "<10.0.0.1:9618?addrs=10.0.0.1-9618&sock=schedd_1>"}


@pytest.mark.parametrize(
    ("text", "hosts", "indirect"),
    [
        ("<10.0.0.5:9618>", ["10.0.0.5"], False),
        ("<[fd00::5]:9618?addrs=[fd00--5]-9618>", ["fd00::5"], False),
        ("<10.0.0.5:9618?addrs=[fd00--5]-9618+10.0.0.5-9618&noUDP&sock=startd_1>", ["10.0.0.5", "fd00::5"], False),
        ("<10.0.0.5:9618?alias=10.0.0.6&sock=10.0.0.7>", ["10.0.0.5"], False),
        (f"<10.0.0.5:9618?{BROKER}&PrivNet=10.0.0.8&addrs=10.0.0.5-9618>", ["10.0.0.5"], True),
        (f"<10.0.0.5:9618?{BROKER}%2010.0.0.2:9618#7>", ["10.0.0.5"], True),
        (f"<10.0.0.5:9618?{PRIVATE}>", ["10.0.0.5", "192.168.0.5", "fd00::5"], True),
        ("<10.0.0.5:99999>", [], False),
        ("None", [], False),
    ],
)
def test_an_address_gives_only_the_daemons_own_hosts(text, hosts, indirect):
    assert Address.parse(text) == Address(tuple((host, 9618) for host in hosts), indirect)


@pytest.fixture
def ads(monkeypatch):
    held = {"schedds": [HEAD], "slots": []}

    def condor_status(*words, **_):
        if words[0] == "condor_config_val":
            return "300\n"
        found = held["schedds" if "-schedd" in words else "slots"]
        return json.dumps(found) if found else ""

    monkeypatch.setattr(tools, "run", condor_status)
    return held


def worker(address, **attributes):
    return {"Machine": "n1", "MyAddress": address, **attributes}


@pytest.mark.parametrize(
    ("slot", "tethered"),
    [
        (worker(f"<10.0.0.5:9618?{BROKER}>", TetherHealthy=False), {"10.0.0.5"}),
        (worker("<10.0.0.1:9619>", TetherHealthy=True, TetherAddresses="10.0.0.5 fd00::5"), {"10.0.0.5", "fd00::5"}),
        (worker("<10.0.0.1:9618?CCBID=10.9.9.9:9618#4&PrivNet=elsewhere>"), set()),
    ],
    ids=["it brokers for a worker", "it forwards for a worker", "a glidein has its address in another network"],
)
def test_a_submit_host_is_no_worker_even_if(ads, slot, tethered):
    ads["slots"] = [slot]
    assert (collector.is_submit_host("10.0.0.1"), collector.is_submit_host("10.0.0.5")) == (True, False)
    assert {address for it in collector.workers(["n1"]) if it.tethered for address in it.addresses} == tethered


@pytest.mark.parametrize(
    "slot",
    [
        worker("<10.0.1.1:9618>", Machine="HEAD"),
        worker("<10.0.1.1:9618>", TetherHealthy=True, TetherAddresses="10.0.0.1"),
    ],
    ids=["by its name", "by its address"],
)
def test_a_worker_with_a_schedd_is_no_submit_host(ads, slot):
    ads["slots"] = [slot]
    assert not collector.is_submit_host("10.0.0.1")


@pytest.mark.parametrize(("ages", "complete"), [([], False), ([900], False), ([9000, 200], False), ([200, 920], True)])
def test_a_collector_knows_every_worker_only_once_each_has_had_time_to_report(ads, ages, complete):
    ads["slots"] = [{"StatsLastUpdateTime": when, "StatsLifetime": age} for when, age in enumerate(ages)]
    assert collector.knows_every_worker() is complete


@pytest.mark.parametrize(
    ("address", "answering", "answer", "expected"),
    [
        ("<10.0.0.1:9618>", [], QueueEntry(2), Silence(True)),
        ("<10.0.0.1:9618?addrs=10.0.0.1-9618+[fd00--1]-9618>", ["fd00::1"], QueueEntry(2), QueueEntry(2)),
        (f"<10.0.0.9:9618?{BROKER}>", [], QueueEntry(2), QueueEntry(2)),
        (f"<10.0.0.9:9618?{BROKER}>", ["10.0.0.1"], None, Silence(True)),
    ],
)
def test_a_schedd_is_out_of_reach_only_if_every_way_to_it_is(
    ads, monkeypatch, tmp_path, address, answering, answer, expected
):
    async def answers(host, port):
        return host in answering

    def ask(job, at):
        assert at == address
        if not answer:
            raise TetherError("the schedd does not answer")
        return answer

    async def outcome():
        return await schedds.Schedds(None).ask(AskSchedd(Job("1.0", "head", "alice@pool", "alice", ["slot1@n1"])))

    ads["schedds"] = [{**HEAD, "MyAddress": address}]
    monkeypatch.setattr(schedds, "SAVED", tmp_path / "schedds.json")
    schedds.SAVED.write_text(json.dumps({"addresses": {"head": address}, "reached": [address]}))
    monkeypatch.setattr(schedds, "_answers", answers)
    monkeypatch.setattr(schedd, "ask", ask)
    assert asyncio.run(outcome()) == expected
