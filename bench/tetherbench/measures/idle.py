"""What the daemon uses on a node where no job starts, ends or logs in."""

import time

from harness import in_parallel, wait_for
from scenes import report

from ..cluster import TOOLS
from ..probes import Gauge
from ..systems import contenders

# New processes get a look in their first two sweeps, and sleeping jobs are sampled ever less often for a minute.
SETTLE = 70
# Ten sweeps and one health check.
WINDOW = 300
# Runs, processes, and the crowd's manner. The loads have a worker each, and share the wait.
FULL = {"asleep": (256, 10_000, ""), "awake": (256, 10_000, "awake"), "few_awake": (26, 1000, "awake")}
TENTH = {"asleep": (26, 1000, ""), "awake": (26, 1000, "awake")}


def measure(cluster, quick):
    _, tether, _ = contenders(cluster)
    tether.take_turn()
    loads = TENTH if quick else FULL
    hosts = dict(zip(loads, cluster.workers))
    in_parallel(lambda name: _fill(cluster, tether, hosts[name], *loads[name]), list(hosts))
    time.sleep(SETTLE)
    gauges = {name: Gauge(cluster, host) for name, host in hosts.items()}
    time.sleep(window := WINDOW / (10 if quick else 1))
    readings = {name: gauge.read() for name, gauge in gauges.items()}
    figures = {
        name: {**readings[name], "window": window, "runs": _runs(host), "processes": len(host.processes())}
        for name, host in hosts.items()
    }
    # A restart frees hundreds of slots sooner than a reset, which would time out.
    cluster.head.run("condor_rm -all")
    in_parallel(cluster.resize, list(hosts.values()))
    return figures


def _runs(host):
    return report(host, "status")["runs"]


def _fill(cluster, tether, host, runs, processes, manner):
    cluster.resize(host, runs)
    crowd = f"exec {TOOLS}/crowd {round(processes / runs)} /dev/null {manner}"
    tether.submit_many(crowd, runs, requirements=f'Machine == "{host.fqdn}"')

    def full():
        time.sleep(1)
        return _runs(host) == runs

    wait_for(full, f"{runs} runs on {host.name}", 300)
