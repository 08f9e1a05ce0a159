"""How much of its time the startd spends on our queries, while 256 dynamic slots turn over."""

import time

from harness import wait_for

from ..probes import Gauge
from ..systems import contenders

# Each job sleeps for up to twice this, and its dynamic slot goes with it.
MEAN_SECONDS = 90
WINDOW = 60
STATISTICS = 'condor_status -direct "$(head -1 /var/log/condor/.startd_address)" -statistics DC:2 -long'


def measure(cluster, quick):
    _, tether, _ = contenders(cluster)
    tether.take_turn()
    host, slots = cluster.n1, 26 if quick else 256
    host.write("/etc/condor/config.d/50-test.conf", "CLAIM_WORKLIFE = 0\n")
    cluster.resize(host, slots, dynamic=True)
    script = f"echo >>starts; exec sleep $((RANDOM % {2 * MEAN_SECONDS}))"
    # On 25 a job asks for 1 GB of disk by default, which leaves room for few.
    small = {"request_memory": 128, "request_disk": 1024}
    directory = tether.submit_many(script, 3 * slots, requirements=f'Machine == "{host.fqdn}"', **small)

    def starts():
        return (directory / "starts").stat().st_size if (directory / "starts").exists() else 0

    wait_for(lambda: starts() >= slots, f"{slots} jobs to start", 300)
    time.sleep(5)
    first = _queries(host)
    # The question for the statistics is a query too, and is counted once it has been answered.
    before, started, began = _queries(host), starts(), time.monotonic()
    startd = Gauge(cluster, host, "condor_startd", with_children=False)
    time.sleep(WINDOW)
    in_use = len(host.condor_pids("condor_starter"))
    used, started, seconds = startd.read(), starts() - started, time.monotonic() - began
    queries, answering = (end - start - (start - own) for own, start, end in zip(first, before, _queries(host)))
    cluster.head.run("condor_rm -all")
    host.run("rm /etc/condor/config.d/50-test.conf")
    cluster.resize(host)
    return {
        "slots": slots,
        "slots_in_use": in_use,
        "starts_a_second": round(started / seconds, 2),
        "queries": queries,
        "percent_answering": round(100 * answering / seconds, 2),
        "startd_percent_of_core": used["percent_of_core"],
    }


def _queries(host):
    """How many the startd has answered, and in how many seconds, by its own statistics."""
    ad = dict(line.partition(" = ")[::2] for line in host.run(STATISTICS).stdout.splitlines())
    name = "DCCommand_QUERY_STARTD_ADS"
    if name not in ad:
        raise RuntimeError(f"the startd has no {name}, only {[it for it in ad if it.startswith('DCCommand')]}")
    return int(ad[name]), float(ad[f"{name}Runtime"])
