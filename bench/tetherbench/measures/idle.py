"""What the daemon uses on a node that is full of sleeping jobs."""

import time

from harness import in_parallel, wait_for
from scenes import report

from ..cluster import TOOLS
from ..figures import sizes
from ..probes import Gauge
from ..systems import contenders

SETTLE = 20
# Two sweeps. The health check, every 300 s, falls outside it.
WINDOW = 60


def measure(cluster, quick):
    _, tether, _ = contenders(cluster)
    tether.take_turn()
    # Each size has a worker of its own, and they share the wait.
    loads = list(zip(cluster.workers, sizes(256, quick), sizes(10_000, quick)))
    in_parallel(lambda load: _fill(cluster, tether, *load), loads)
    time.sleep(SETTLE / (6 if quick else 1))
    gauges = [Gauge(cluster, host) for host, _, _ in loads]
    time.sleep(window := WINDOW / (2 if quick else 1))
    figures = {
        str(runs): {**gauge.read(), "window": window, "processes": len(host.processes())}
        for (host, runs, _), gauge in zip(loads, gauges)
    }
    # A restart frees hundreds of slots sooner than a reset, which would time out.
    cluster.head.run("condor_rm -all")
    in_parallel(cluster.resize, [host for host, _, _ in loads])
    return figures


def _fill(cluster, tether, host, runs, processes):
    cluster.resize(host, runs)
    crowd = f"exec {TOOLS}/crowd {round(processes / runs)} /dev/null"
    tether.submit_many(crowd, runs, requirements=f'Machine == "{host.fqdn}"')

    def full():
        time.sleep(1)
        return report(host, "status")["runs"] == runs

    wait_for(full, f"{runs} runs on {host.name}", 300)
