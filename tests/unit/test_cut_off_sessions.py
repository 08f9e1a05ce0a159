"""What a worker remembers for sessions that lose their client, and what it says once that has no more room."""

import time

from condor_tether.daemon.sensors import past_clients
from condor_tether.daemon.sensors.past_clients import PastClient, PastClients
from condor_tether.handles import Pid
from condor_tether.linux.processes import Process
from condor_tether.ownership.facts import Unknown
from condor_tether.ownership.node import MOST_MASTERS
from condor_tether.ownership.records import Door
from unit.rig import ALICE, Rig


def client(number, marker, age=0):
    process = Process(Pid(number, 1), 1, "ssh", "S", 0, 0, 0, 1, False)
    return PastClient(process, ALICE.uid, time.monotonic() - age, "run", marker, may_be_anyones=False)


def test_only_the_latest_masters_are_kept():
    node = Rig().node
    for number in [*range(MOST_MASTERS), 0, MOST_MASTERS]:
        node.note_master(str(number), Door("a", "run", 0))
    assert set(node.masters) == {str(number) for number in range(MOST_MASTERS + 1)} - {"1"}


def test_a_client_that_was_forgotten_for_lack_of_room_may_have_had_any_marker():
    past = PastClients()
    past.add(client(1, "marker"))
    assert [it.holder for it in past.with_marker(ALICE.uid, "marker", 0)] == ["run"]
    for number in range(past_clients.MOST):
        past.add(client(number + 2, "other"))
    assert isinstance(past.with_marker(ALICE.uid, "marker", 0), Unknown)


def test_old_clients_make_room_and_vouch_for_nothing():
    past = PastClients()
    for number in range(past_clients.MOST):
        past.add(client(number + 2, "marker", age=past_clients.CLIENTS_KEPT_FOR + 1))
    past.add(client(1, "other"))
    assert past.with_marker(ALICE.uid, "marker", 0) == []
