"""One lead, watched by many simulated nodes: how soon all hear of the end, and what it asks of the pool meanwhile."""

import ipaddress
import json
import time

from scenes import configure, wait_event

from ..cluster import TOOLS
from ..figures import sizes, spread
from ..probes import Gauge, Trigger
from ..systems import contenders

# Routed to n2, which answers for all of it.
NETWORK = "10.78.0.0/16"
PORT = 295  # the real daemon of n2 has the usual one
QUERY_TOOLS = "/usr/bin/condor_{q,status,history}"
SWAP = f"mv $tool {TOOLS}/real && cp {TOOLS}/logged-tool $tool"
WATCH_SECONDS = 5


def measure(cluster, quick):
    _, tether, _ = contenders(cluster)
    tether.take_turn()
    lead, others = cluster.n1, cluster.n2
    others.run(f"ip route replace local {NETWORK} dev lo")
    lead.run(f"ip route replace {NETWORK} via {others.address}")
    hosts, simulated = lead.read("/etc/hosts"), [ipaddress.ip_network(NETWORK)[number + 1] for number in range(1000)]
    lead.write("/etc/hosts", hosts + "".join(f"{address} node-{address}.simulated.test\n" for address in simulated))
    configure([lead], f"TETHER_PEERS = {NETWORK}\nTETHER_PEER_PORT = {PORT}")
    lead.run(f"mkdir -p {TOOLS}/real && for tool in {QUERY_TOOLS}; do {SWAP}; done")
    figures = {}
    for count in sizes(1000, quick):
        rounds = [_round(cluster, tether, count) for _ in range(1 if quick else 3)]
        figures[str(count)] = {
            "all_told": spread(seconds for seconds, _, _ in rounds),
            "queries": sum(queries for _, queries, _ in rounds),
            "daemon": rounds[-1][2],
        }
    lead.run(f"mv {TOOLS}/real/* /usr/bin")
    configure([lead], None)
    lead.write("/etc/hosts", hosts)
    return figures


def _round(cluster, tether, count):
    lead, trigger = cluster.n1, Trigger(cluster)
    lead.run(": >/run/bench-queries")
    job = tether.submit(trigger.line, ["n1"])
    attempt = wait_event(lead, job, "attempt-started")["attempt"]
    nodes = cluster.n2.start(f"python3 {TOOLS}/watchers.py {lead.address} {PORT} {attempt} {count} {NETWORK}")
    _answer(nodes)
    gauge = Gauge(cluster, lead)
    time.sleep(WATCH_SECONDS)
    daemon, began = gauge.read(), trigger.pull()
    told = json.loads(_answer(nodes))
    # The question to the node's own startd shows that the log works.
    queries = lead.read("/run/bench-queries").splitlines()
    if "condor_status -direct" not in queries:
        raise RuntimeError("the daemon's queries are not being logged")
    return max(told) - began, sum(query != "condor_status -direct" for query in queries), daemon


def _answer(nodes):
    if line := nodes.stdout.readline():
        return line
    raise RuntimeError(f"the simulated nodes failed:\n{nodes.stderr.read()[-2000:]}")
