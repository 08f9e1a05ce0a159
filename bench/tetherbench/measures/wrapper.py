"""What the wrapper adds between the starter and the job's first instruction, in real jobs."""

import statistics

from scenes import configure

from ..cluster import TOOLS
from ..figures import spreads
from ..probes import wait_lines
from ..systems import contenders

WAYS = ("direct", "python", "tether")


def measure(cluster, quick):
    _, tether, _ = contenders(cluster)
    tether.take_turn()
    configure([cluster.n1], f"STARTER.USER_JOB_WRAPPER = {TOOLS}/timed-wrapper")
    count = len(WAYS) * (8 if quick else 40)
    # One slot, so that the jobs run one after another.
    directory = tether.submit_many(
        'echo "$1 $BEGAN $EPOCHREALTIME ${CONDOR_TETHER_RUN:-none}" >>times',
        count,
        requirements=f'Name == "slot1@{cluster.n1.fqdn}"',
        way=f"$(Process) % {len(WAYS)}",
        arguments=f"$CHOICE(way, {', '.join(WAYS)})",
    )
    samples = {way: [] for way in WAYS}
    for way, began, arrived, marker in map(str.split, wait_lines(directory / "times", count, 180)):
        if (marker != "none") != (way == "tether"):
            raise RuntimeError(f"a job that was started the {way} way has the marker {marker}")
        samples[way].append(float(arrived) - float(began))
    configure([cluster.n1], None)
    direct = statistics.median(samples.pop("direct"))
    return spreads({way: [seconds - direct for seconds in times] for way, times in samples.items()})
