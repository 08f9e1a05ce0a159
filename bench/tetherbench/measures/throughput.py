"""Jobs a second, for jobs that only note the time."""

from ..figures import in_turns, sizes, spreads
from ..probes import Gauge, wait_lines
from ..systems import contenders


def measure(cluster, quick):
    systems, counts = contenders(cluster), sizes(500, quick)
    rates = {count: {system.name: [] for system in systems} for count in counts}
    daemon = {}
    for system in in_turns(systems, 1 if quick else 2):
        system.take_turn()
        for count in counts:
            gauge = Gauge(cluster, cluster.n1) if system.name == "tether" else None
            directory = system.submit_many("echo $EPOCHREALTIME >>times", count)
            times = [float(line) for line in wait_lines(directory / "times", count, 600)]
            # From the first job to the last, which leaves out the wait for the first match.
            rates[count][system.name].append((count - 1) / (max(times) - min(times)))
            if gauge:
                daemon[count] = gauge.read()
            cluster.reset()
    return {str(count): {"jobs_a_second": spreads(rates[count]), "daemon": daemon[count]} for count in counts}
