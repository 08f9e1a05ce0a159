"""Many logins to one node at once, from two jobs of one user: how many fail, and how many land in the wrong job."""

import time

from ..figures import in_turns, sizes, spread
from ..probes import Gauge, Trigger, wait_lines
from ..systems import to_judge

WHERE = "ssh -n n2 grep ^0:: /proc/self/cgroup"


def measure(cluster, quick):
    systems, counts = to_judge(cluster), sizes(256, quick)
    bursts = {count: {system.name: [] for system in systems} for count in counts}
    for system in in_turns(systems, 1):
        system.take_turn()
        for count in counts:
            bursts[count][system.name].append(_burst(cluster, system, count))
        cluster.reset()
    return {str(count): {name: _sum_up(each) for name, each in bursts[count].items()} for count in counts}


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
    figures = {"seconds": time.monotonic() - late - began, "failed": sum(lines.count("failed") for lines in seen)}
    if system.name != "stock":
        figures["misattributed"] = sum(line not in (own, "failed") for own, lines in zip(right, seen) for line in lines)
    if gauge:
        figures["daemon"] = gauge.read()
    for job in jobs:
        job.remove()
    return figures


def _sum_up(bursts):
    totals = {key: sum(burst[key] for burst in bursts) for key in ("failed", "misattributed") if key in bursts[0]}
    return {**bursts[-1], **totals, "seconds": spread(burst["seconds"] for burst in bursts)}
