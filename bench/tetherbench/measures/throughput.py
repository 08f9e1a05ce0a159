"""Jobs a second on one worker, for jobs that only note the time."""

from scenes import configure

from ..figures import in_turns, spreads
from ..probes import Gauge, wait_lines
from ..systems import contenders

EMPTY_HOOKS = """
STARTER_DEFAULT_JOB_HOOK_KEYWORD = EMPTY
EMPTY_HOOK_PREPARE_JOB = /usr/bin/true
EMPTY_HOOK_UPDATE_JOB_INFO = /usr/bin/true
"""
# On 25, where our hooks run. Each is a system with more config.
VARIANTS = {"tether_without_hooks": ("tether", "TETHER_HOOKS = false"), "empty_hooks": ("stock", EMPTY_HOOKS)}
# Each costs a second: a shadow finds that the slot's last starter is still there, or the startd that a hook of it is.
PUT_OFF = "cd /var/log/condor; cat S*Log* | grep -cE 'was DELAYED|detected [1-9].* still-run'; truncate -cs 0 S*Log*"


def measure(cluster, quick):
    systems, count = {system.name: system for system in contenders(cluster)}, 100 if quick else 400
    if cluster.suite == "forky":
        systems |= {name: systems[base] for name, (base, _) in VARIANTS.items()}
    rates, put_off, daemon = {name: [] for name in systems}, dict.fromkeys(systems, 0), {}
    for name in in_turns(systems, 1 if quick else 3):
        systems[name].take_turn()
        if name in VARIANTS:
            configure([cluster.n1], VARIANTS[name][1])
        gauge = Gauge(cluster, cluster.n1) if name.startswith("tether") else None
        _count_pauses(cluster)
        directory = systems[name].submit_many_on(cluster.n1, "echo $EPOCHREALTIME >>times", count)
        times = [float(line) for line in wait_lines(directory / "times", count, 600)]
        # From the first job to the last, which leaves out the wait for the first match.
        rates[name].append((count - 1) / (max(times) - min(times)))
        put_off[name] += _count_pauses(cluster)
        if gauge:
            daemon[name] = gauge.read()
        cluster.reset()
        if name in VARIANTS:
            configure([cluster.n1], None)
    return {"jobs": count, "jobs_a_second": spreads(rates), "starts_put_off": put_off, "daemon": daemon}


def _count_pauses(cluster):
    return sum(int(host.run(PUT_OFF).stdout) for host in (cluster.head, cluster.n1))
