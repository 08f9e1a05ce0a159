"""Many logins to one node at once, from two jobs of one user: how many fail, and how many land in the wrong job."""

import time

from ..figures import sizes
from ..probes import Gauge, Trigger, wait_lines
from ..systems import contenders

WHERE = "ssh -n n2 grep ^0:: /proc/self/cgroup"


def measure(cluster, quick):
    systems, counts = contenders(cluster), sizes(256, quick)
    bursts = {str(count): {} for count in counts}
    for system in systems:
        system.take_turn()
        for count in counts:
            bursts[str(count)][system.name] = _burst(cluster, system, count)
        cluster.reset()
    return bursts


def _burst(cluster, system, count):
    triggers, each = [Trigger(cluster), Trigger(cluster)], count // 2
    logins = f"for _ in $(seq {each}); do {{ {WHERE} || echo failed; }} >>seen & done; wait; sleep 600"
    # A login made in peace shows where each job's belong.
    jobs = [system.submit(f"{WHERE} >right\n{trigger.line}\n{logins}", ["n1", "n2"]) for trigger in triggers]
    for job in jobs:
        job.wait_file("armed")
    right = [(job.path / "right").read_text().strip() for job in jobs]
    if system.name != "stock" and (right[0] == right[1] or not all(right)):
        raise RuntimeError(f"{system.name} does not tell the two jobs apart: {right}")
    gauge = Gauge(cluster, cluster.n2) if system.name == "tether" else None
    began = min(trigger.pull() for trigger in triggers)
    seen = [wait_lines(job.path / "seen", each, 300) for job in jobs]
    # The last write is a better clock than our polling.
    late = time.time() - max((job.path / "seen").stat().st_mtime for job in jobs)
    seconds = round(time.monotonic() - late - began, 2)
    figures = {"seconds": seconds, "failed": sum(lines.count("failed") for lines in seen)}
    if system.name != "stock":
        figures["misattributed"] = sum(line not in (own, "failed") for own, lines in zip(right, seen) for line in lines)
    if gauge:
        figures["daemon"] = gauge.read()
    for job in jobs:
        job.remove()
    return figures
