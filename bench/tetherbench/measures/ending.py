"""From the exit of a job's script until the last of its 32 remote ranks is gone."""

import time

from ..cluster import SLOTS, TOOLS
from ..figures import in_turns, spreads
from ..probes import Lifeline, Trigger
from ..systems import contenders

RANKS_A_NODE = 16
PAUSE = 0.1


def start_crowds(cluster, system, hosts, count, manner=""):
    """A job with detached processes on the other hosts. Returns a wait for them, and a timed end."""
    lifeline, trigger = Lifeline(cluster), Trigger(cluster)
    crowd = f"setsid {TOOLS}/crowd {count} {lifeline.name} {manner} </dev/null >/dev/null 2>&1 &"
    logins = "".join(f"{system.ssh} -n {host} '{crowd}'\n" for host in hosts)
    # Slurm admits a job only where it has a share. HTCondor's job is a guest there, because the dedicated scheduler
    # stalls on a queue of pinned parallel jobs. Both kinds end by the same path.
    job = system.submit(logins + trigger.line, ["n1", *hosts] if system.name == "slurm" else ["n1"])

    def wait_ready():
        lifeline.wait_held(len(hosts), cluster.patience)
        job.wait_file("armed")

    def end():
        began = trigger.pull()
        return lifeline.wait_released() - began

    return wait_ready, end


def measure(cluster, quick):
    # Stock HTCondor never ends them.
    _, tether, slurm = contenders(cluster)
    tether.take_turn()
    systems = (tether, slurm)
    samples = {system.name: [] for system in systems}
    for system in in_turns(systems, 1 if quick else 13):
        jobs = [start_crowds(cluster, system, ["n2", "n3"], RANKS_A_NODE) for _ in range(SLOTS)]
        for wait_ready, _ in jobs:
            wait_ready()
        for _, end in jobs:
            time.sleep(PAUSE)
            samples[system.name].append(end())
    return spreads(samples)
