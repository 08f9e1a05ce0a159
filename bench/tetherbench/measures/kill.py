"""Ending a great many processes on one node, against one write to cgroup.kill."""

import time

from ..cluster import TOOLS
from ..figures import in_turns, sizes, spreads
from ..probes import Gauge, Lifeline
from ..systems import contenders
from .ending import start_crowds

GRACE = 5  # the default of TETHER_KILL_GRACE
PAUSE = 0.3


def measure(cluster, quick):
    _, tether, slurm = contenders(cluster)
    tether.take_turn()
    ways = {
        "cgroup_kill": lambda count: _bare(cluster, count),
        "tether": lambda count: _by_job(cluster, tether, count),
        "tether_ignoring_sigterm": lambda count: _by_job(cluster, tether, count, "stubborn") - GRACE,
        "slurm": lambda count: _by_job(cluster, slurm, count),
    }
    figures = {}
    for count in sizes(10_000, quick):
        samples, gauge = {way: [] for way in ways}, Gauge(cluster, cluster.n2)
        for way in in_turns(ways, 1 if quick else 3):
            samples[way].append(ways[way](count))
            _wait_reaped(cluster.n2, count)
        figures[str(count)] = {"seconds": spreads(samples), "daemon": gauge.read()}
    return figures


def _by_job(cluster, system, count, manner=""):
    wait_ready, end = start_crowds(cluster, system, ["n2"], count, manner)
    wait_ready()
    time.sleep(PAUSE)
    return end()


def _bare(cluster, count):
    lifeline, cgroup = Lifeline(cluster), "/sys/fs/cgroup/bare"
    crowd = f"setsid setpriv --reuid alice {TOOLS}/crowd {count} {lifeline.name}"
    cluster.n2.run(f"mkdir -p {cgroup} && echo $$ >{cgroup}/cgroup.procs && {{ {crowd} & }}")
    lifeline.wait_held(1)
    time.sleep(PAUSE)
    began = time.monotonic()
    (cluster.cgroup / "n2/bare/cgroup.kill").write_text("1")
    return lifeline.wait_released() - began


def _wait_reaped(host, count):
    """So that the next contender does not pay for this one's zombies."""
    host.run(f"while set -- /proc/[0-9]*; [ $# -gt {count // 2} ]; do sleep 0.1; done")
