"""How long `ssh n2 true` takes: from a job, from no job, and for root."""

import socket
import time
from contextlib import ExitStack

from ..cluster import TOOLS
from ..figures import in_turns, spreads
from ..systems import contenders

WARM_UP = 2
# After one move between cgroups, the kernel makes the next one cheap for a moment. No login may inherit that.
PAUSE = 0.04


class Stopwatch:
    """Times commands in the place where `start` puts a shell line."""

    def __init__(self, cluster, cleanup, start):
        name = f"{cluster.new_directory()}/socket"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(cluster.outside(name)))
            cluster.outside(name).chmod(0o666)
            listener.listen()
            listener.settimeout(60)
            start(f"exec python3 {TOOLS}/stopwatch.py {name}")
            self._link = cleanup.enter_context(listener.accept()[0])
        self._link.settimeout(60)

    def time(self, command):
        time.sleep(PAUSE)
        self._link.sendall(f"{command}\n".encode())
        status, seconds = self._link.recv(100).split()
        if int(status):
            raise RuntimeError(f"`{command}` failed")
        return float(seconds)


def measure(cluster, quick):
    stock, tether, slurm = systems = contenders(cluster)
    tether.take_turn()
    with ExitStack() as cleanup:

        def in_job(system):
            return Stopwatch(cluster, cleanup, lambda line: system.submit(line, ["n1", "n2"]))

        def outside(host, user):
            stopwatch = Stopwatch(cluster, cleanup, lambda line: host.start(line, user=user))
            return dict.fromkeys(systems, stopwatch)

        # The user's second job on the node, without which Slurm would not ask the source.
        in_job(tether), in_job(slurm)
        kinds = {
            "job": {**dict.fromkeys((stock, tether), in_job(tether)), slurm: in_job(slurm)},
            "no_job_from_worker": outside(cluster.n1, "alice"),
            "no_job_from_submit_host": outside(cluster.head, "alice"),
            "root": outside(cluster.n1, "root"),
        }
        return {kind: _compare(stopwatches, 8 if quick else 80) for kind, stopwatches in kinds.items()}


def _compare(stopwatches, rounds):
    samples = {system.name: [] for system in stopwatches}
    for system in in_turns(stopwatches, WARM_UP + rounds):
        samples[system.name].append(stopwatches[system].time(f"{system.ssh} -n n2 true"))
    return spreads({name: times[WARM_UP:] for name, times in samples.items()})
