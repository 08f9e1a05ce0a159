"""A host on the workers' subnet that is no worker, and lies. Whether it is believed is up to the real `Workers`."""

from types import SimpleNamespace

from condor_tether.condor.collector import Worker
from condor_tether.daemon.sensors.logins import checked
from condor_tether.daemon.sensors.workers import Workers
from condor_tether.linux.network import Network
from condor_tether.ownership.model import events
from condor_tether.ownership.model.facts import Finding, NoWorker, Origin
from condor_tether.ownership.model.records import Report, Usage

from .daemon import USERS
from .oracle import require
from .ssh import Login
from .ssh_sensors import FAILED

ADDRESS, SUBNET = "10.0.0.200", "10.0.0.0/24"


def address_of(name):
    return f"10.0.0.{ord(name)}"


def at_once(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as returned:
        return returned.value
    raise AssertionError("it waits for something that is not made up")


class KnownWorkers(Workers):
    """With a made-up collector and name service."""

    def __init__(self, worker, peers):
        self._world, self._network = worker.world, Network(frozenset([address_of(worker.name)]))
        self._host = SimpleNamespace(name=worker.name, settings=SimpleNamespace(peers=peers), network=self._network)
        self._host.refresh_network, self.directory = self._refresh_network, self

    async def _refresh_network(self):
        return self._network

    def known(self, key):
        return [Worker(it, (address_of(it),), True) for it in self._world.workers if key in (it, address_of(it))]

    async def find(self, key, latest=False):
        return self.known(key) or (None if self._world.collector_hangs else [])

    async def addresses(self, name):
        return [address_of(name)] if name in self._world.workers else None


class Stranger:
    """It gives the name of a live attempt's lead. A careless TETHER_PEERS may list its whole subnet."""

    def __init__(self, world):
        self.world, self.peers = world, world.pick(((), (SUBNET,)))

    def strike(self):
        worker = self.world.pick(self.world.workers.values())
        known = worker.daemon.core.node.attempts.values() if worker.daemon else ()
        if attempt := self.world.pick(it for it in known if not (it.ended or it.job.is_person)):
            self.world.counts["lies of a stranger"] += 1
            login = Login(self.world, None, None, worker, 0.1, USERS["bob"], plain=True)
            login.strangers_answer = lambda: self._answer(worker, attempt)
            self._watch(worker, attempt, self.world.pick(("invented", *self.world.workers)))

    def _answer(self, worker, attempt):
        """That bob's login is of the attempt, and that the attempt has ended."""
        workers = KnownWorkers(worker, self.peers)
        if not (address := at_once(workers.to_ask_about(ADDRESS, address_of(worker.name)))):
            return FAILED if address is None else NoWorker(ADDRESS)
        require(self.peers, f"{worker} has asked a host that is no worker")
        origin = Origin(attempt.id, attempt.job, attempt.lead, USERS["bob"], [], ended="exited")
        believed = at_once(workers.is_called(address, attempt.lead))
        return checked(Finding("a lie", origin), attempt.lead, address) if believed else FAILED

    def _watch(self, worker, attempt, name):
        def counted(_):
            require(attempt.reports.get(name, Report()).usage != usage, f"{worker} counts a stranger's figures")

        workers, usage = KnownWorkers(worker, self.peers), Usage(cpu_seconds=1e9)
        if at_once(workers.includes(ADDRESS)) and at_once(workers.is_called(ADDRESS, name)):
            worker.daemon.call(lambda it: events.Watched(it, attempt.id, name, Report(usage)), counted, lambda: None)
