"""A job opens many lasting sessions at once over its user's ControlMaster: how long until all have begun."""

import time

from scenes import master

from ..figures import in_turns, spreads
from ..probes import Trigger, wait_lines
from ..systems import contenders

REPORT = "'grep ^0:: /proc/self/cgroup; exec sleep 600'"


def measure(cluster, quick):
    stock, tether, _ = contenders(cluster)
    tether.take_turn()
    figures = {}
    for count in (2, 20) if quick else (20, 200):
        samples, misattributed = {"stock": [], "tether": []}, 0
        for system in in_turns((stock, tether), 1 if quick else 5):
            seconds, places = _open(cluster, system, count)
            samples[system.name].append(seconds)
            misattributed += sum("/htcondor/tether_" not in place for place in places) if system is tether else 0
            cluster.reset()
        figures[str(count)] = {"seconds": spreads(samples), "misattributed": misattributed}
    return figures


def _open(cluster, system, count):
    trigger, ssh = Trigger(cluster), f"{master(cluster.new_directory())} {system.ssh.removeprefix('ssh')} -n n2"
    cluster.n1.run(f"ulimit -n 4096; {ssh} true", user="alice")
    # The first session has the job named, and its annex made.
    script = f"{ssh} true\n{trigger.line}\nfor _ in $(seq {count}); do {ssh} {REPORT} >>seen & done; wait"
    job = system.submit(script, ["n1"])
    job.wait_file("armed")
    began = trigger.pull()
    places = wait_lines(job.path / "seen", count, 300)
    # The last write is a better clock than our polling.
    return time.monotonic() - (time.time() - (job.path / "seen").stat().st_mtime) - began, places
