"""Jobs a second, for jobs that only note the time."""

from scenes import configure

from ..cluster import TOOLS
from ..figures import in_turns, sizes, spreads
from ..probes import Gauge, wait_lines
from ..systems import contenders

FLOOR = "stock_with_empty_python_wrapper"


def measure(cluster, quick):
    systems, counts = {system.name: system for system in contenders(cluster)}, sizes(500, quick)
    systems[FLOOR] = systems["stock"]
    rates = {count: {name: [] for name in systems} for count in counts}
    daemon = {}
    for name in in_turns(systems, 1 if quick else 3):
        systems[name].take_turn()
        if name == FLOOR:
            configure(cluster.workers, f"USER_JOB_WRAPPER = {TOOLS}/empty-wrapper")
        for count in counts:
            gauge = Gauge(cluster, cluster.n1) if name == "tether" else None
            directory = systems[name].submit_many("echo $EPOCHREALTIME >>times", count)
            times = [float(line) for line in wait_lines(directory / "times", count, 600)]
            # From the first job to the last, which leaves out the wait for the first match.
            rates[count][name].append((count - 1) / (max(times) - min(times)))
            if gauge:
                daemon[count] = gauge.read()
            cluster.reset()
        if name == FLOOR:
            configure(cluster.workers, None)
    return {str(count): {"jobs_a_second": spreads(rates[count]), "daemon": daemon[count]} for count in counts}
