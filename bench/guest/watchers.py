"""Usage: watchers.py LEAD PORT ATTEMPT COUNT NETWORK

Simulates nodes that watch an attempt's lead, each from its own address and through the daemon's own client code.
Prints one line when all are watching, and one with the time at which each was told of the end.
"""

import asyncio
import ipaddress
import json
import resource
import sys
import time
from dataclasses import replace

from condor_tether.ownership.model.records import Report, Usage
from condor_tether.peers.links import Links
from condor_tether.peers.messages import Done, Watch
from condor_tether.peers.wire import Identity, Wire
from condor_tether.tasks import Supervisor

lead, port, attempt, count = sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4])
network = ipaddress.ip_network(sys.argv[5])
# As often as the daemon of a node whose ranks are busy.
PERIOD = max(2, count / 200)
supervisor = Supervisor(lambda name, text: sys.exit(f"{name} failed"))


def identity(address):
    return Identity(f"node-{address}.simulated.test", "1")


async def answer_call_back(reader, writer):
    wire = Wire(reader, writer, outbound=False)
    await wire.greet(identity(wire.local_address))
    wire.send(Done((await wire.receive()).id))


async def watch(number, known):
    links = Links(identity(network[number + 1]), lambda: port, lambda *_: asyncio.sleep(0, True), supervisor)
    told = asyncio.get_running_loop().create_future()

    def heard(link, state):
        if state.known and not known.done():
            known.set_result(None)
        if state.ended and not told.done():
            told.set_result(time.monotonic())

    links.on_state = heard
    await asyncio.sleep(PERIOD * number / count)
    link, usage = await links.to(lead, str(network[number + 1])), Usage(processes=32)
    while not told.done():
        usage = replace(usage, cpu_seconds=usage.cpu_seconds + 32 * PERIOD)
        link.send(Watch(attempt, Report(usage)))
        await asyncio.wait([told], timeout=PERIOD)
    link.send(Watch(attempt, Report(usage, clean=True)))
    return told.result()


async def main():
    await asyncio.start_server(answer_call_back, port=port)
    known = [asyncio.get_running_loop().create_future() for _ in range(count)]
    told = asyncio.gather(*map(watch, range(count), known))
    await asyncio.wait_for(asyncio.gather(*known), 60)
    print("watching", flush=True)
    print(json.dumps(await asyncio.wait_for(told, 120)), flush=True)


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
asyncio.run(main())
