"""Which hosts are workers, by the collector and by TETHER_PEERS, and under which names."""

import asyncio
import ipaddress
import socket
from types import SimpleNamespace

import pytest

from condor_tether.condor import collector
from condor_tether.condor.collector import Worker
from condor_tether.daemon.sensors import logins
from condor_tether.daemon.sensors import workers as workers_module
from condor_tether.daemon.sensors.workers import Workers
from condor_tether.errors import TetherError
from condor_tether.knobs import Settings
from condor_tether.linux import network
from condor_tether.tasks import Supervisor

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


def resolve(name):
    if name not in ADDRESSES:
        raise socket.gaierror(-2, "Name or service not known")
    return ADDRESSES[name]


@pytest.fixture
def pool(monkeypatch, tmp_path):
    """A collector that knows 2,000 workers, and keeps the keys of each query."""
    advertised = [Worker(f"w{n}.example.org", (f"10.1.{n // 250}.{n % 250}",), True) for n in range(2000)]
    advertised.append(Worker("n2.example.org", ("10.0.0.2", "10.9.0.2", "fe80::2"), True))
    pool = SimpleNamespace(advertised=advertised, complete=True, down=False, queries=[])

    def workers(keys):
        pool.queries.append(keys)
        if pool.down:
            raise TetherError("it is down")
        return [it for it in pool.advertised if {it.name, *it.addresses} & set(keys)]

    def run(scene, peers=()):
        """On a daemon that has just started."""
        subnets = ipaddress.ip_network("10.0.0.0/24"), ipaddress.ip_network("10.9.0.0/24")
        here = network.Network(frozenset({"10.0.0.9", "10.9.0.9"}), subnets)
        host = SimpleNamespace(name="here", settings=Settings(peers=peers), network=here)
        host.refresh_network = lambda: asyncio.sleep(0, here)
        alarms = SimpleNamespace(set=lambda *_: None)

        async def main():
            return await scene(Workers(host, alarms, Supervisor(lambda name, text: pytest.fail(text))))

        return asyncio.run(main())

    monkeypatch.setattr(network, "resolve", resolve)
    monkeypatch.setattr(network, "names_of", names_of)
    monkeypatch.setattr(collector, "workers", workers)
    monkeypatch.setattr(collector, "knows_every_worker", lambda: pool.complete)
    monkeypatch.setattr(workers_module, "SAVED", tmp_path / "workers.json")
    pool.run = run
    return pool


def test_a_crowd_costs_few_queries_about_only_those_that_are_met_and_then_none(pool):
    met = [worker.addresses[0] for worker in pool.advertised[:600]]

    async def scene(workers):
        for _ in range(2):
            assert await asyncio.gather(*map(workers.includes, [*met, "10.0.0.3"])) == [True] * 600 + [False]

    pool.run(scene)
    assert pool.queries == [met[:500], [*met[500:], "10.0.0.3"]]


@pytest.mark.parametrize("trouble", [{"down": True}, {"complete": False, "advertised": []}], ids=["down", "restarted"])
def test_a_collector_in_trouble_changes_nothing_for_a_known_worker_and_cannot_tell_of_others(pool, trouble):
    async def scene(workers):
        others = [await workers.includes(address) for address in ("10.0.0.2", "10.1.0.7")]
        return *others, await workers.includes("10.0.0.2"), await workers.is_called("10.9.0.2", "n2.example.org")

    assert pool.run(lambda workers: workers.includes("10.0.0.2"))
    vars(pool).update(trouble)
    assert pool.run(scene) == (True, None, True, True)


def test_only_root_can_read_which_workers_this_node_has_met(pool, monkeypatch, tmp_path):
    monkeypatch.setattr(logins, "ANSWERED", str(answered := tmp_path / "workers"))
    assert pool.run(lambda workers: workers.includes("10.0.0.2"))
    logins.LoginTracer(None, None, None, None, SimpleNamespace(set=lambda *_: None), None)._recovered("10.0.0.2")
    assert [file.stat().st_mode & 0o777 for file in (workers_module.SAVED, answered)] == [0o600, 0o600]
    answered.chmod(0o644)
    logins.LoginTracer(None, None, None, None, None, None)
    assert (answered.stat().st_mode & 0o777, answered.read_text().split()) == (0o600, ["10.0.0.2"])


def test_a_worker_that_has_left_or_moved_loses_its_address(pool):
    async def scene(workers):
        await asyncio.gather(*(workers.directory.find(key, latest=True) for key in ("10.0.0.2", "w1.example.org")))
        return [await workers.includes(address) for address in ("10.9.0.2", "10.1.0.1")]

    assert pool.run(scene) == [True, True]
    pool.advertised = [Worker("w1.example.org", ("10.2.0.1",), True)]
    assert pool.run(scene) == [False, False]


@pytest.mark.parametrize(("was_a_worker", "asked_at"), [(True, "10.1.0.1"), (False, "")])
def test_a_worker_that_was_missing_a_moment_ago_is_looked_up_again_for_its_login(pool, was_a_worker, asked_at):
    async def scene(workers):
        everyone, pool.advertised = pool.advertised, []
        assert await workers.includes("10.1.0.1") is False
        pool.advertised = everyone
        return await workers.to_ask_about("10.1.0.1", "10.0.0.9", was_a_worker)

    assert pool.run(scene) == asked_at


@pytest.mark.parametrize(
    ("address", "name", "believed"),
    [
        ("10.9.0.2", "n2.example.org", True),
        ("10.0.0.1", "N1.example.org", True),
        ("10.0.0.9", "here", True),
        ("10.1.0.1", "n2.example.org", False),
        ("10.0.0.2", "invented.example.org", False),
        ("10.0.0.2", "here", False),
        ("127.0.0.1", "n2.example.org", False),
    ],
)
def test_a_name_is_believed_only_from_its_own_address(pool, address, name, believed):
    assert pool.run(lambda workers: workers.is_called(address, name)) is believed


@pytest.mark.parametrize(
    ("peers", "source", "target", "asked_at"),
    [
        ((), "10.9.0.2", "10.9.0.9", "10.9.0.2"),
        ((), "fe80::2", "fe80::9", "10.0.0.2"),
        ((), "10.0.0.3", "10.0.0.9", ""),
        (("10.0.0.0/24",), "10.0.0.3", "10.0.0.9", "10.0.0.3"),
        (("10.0.0.0/24",), "10.9.0.2", "10.9.0.9", "10.0.0.2"),
        (("10.0.0.0/24",), "10.1.0.1", "10.0.0.9", ""),
        (("w1",), "10.1.0.1", "10.0.0.9", "10.1.0.1"),
        (("w1",), "10.1.0.2", "10.0.0.9", None),
    ],
)
def test_a_login_is_asked_about_only_at_a_workers_address(pool, peers, source, target, asked_at):
    assert pool.run(lambda workers: workers.to_ask_about(source, target), peers) == asked_at


@pytest.mark.parametrize("hint", ["10.0.0.3", "no address"])
def test_a_peers_hint_leads_to_no_stranger(pool, hint):
    async def scene(workers):
        return [way async for way in workers.ways_to("w1.example.org", hint)]

    assert pool.run(scene) == ["10.1.0.1"]


@pytest.mark.parametrize(
    ("address", "is_worker"),
    [
        pytest.param("10.0.0.1", True, id="an alias matches"),
        pytest.param("10.0.0.2", True, id="an advertised worker that has no reverse record"),
        pytest.param("10.0.0.3", False, id="another domain"),
        pytest.param("10.0.0.4", False, id="its name resolves to another address"),
        pytest.param("10.0.0.5", None, id="the resolver fails"),
        pytest.param("10.0.0.6", False, id="no name"),
    ],
)
def test_a_name_must_match_a_pattern_and_resolve_to_the_address(pool, address, is_worker):
    assert pool.run(lambda workers: workers.includes(address), ("*.Example.org",)) is is_worker
