"""What `setup --sessions` adds to a login that is no job's."""

from contextlib import ExitStack

from ..figures import in_turns, spreads
from ..systems import contenders
from .login import WARM_UP, Stopwatch

# Such a login brings no marker, so this file is all that it meets of the feature.
SWITCH = {"with": "cp /root/sshrc /etc/ssh/sshrc", "without": "rm -f /etc/ssh/sshrc"}


def measure(cluster, quick):
    _, tether, _ = contenders(cluster)
    tether.take_turn()
    samples = {way: [] for way in SWITCH}
    with cluster.sessions(), ExitStack() as cleanup:
        cluster.n2.run("cp /etc/ssh/sshrc /root/sshrc")
        stopwatch = Stopwatch(cluster, cleanup, lambda line: cluster.head.start(line, user="alice"))
        for way in in_turns(SWITCH, WARM_UP + (8 if quick else 80)):
            cluster.n2.run(SWITCH[way])
            samples[way].append(stopwatch.time(f"{tether.ssh} -n n2 true"))
    return spreads({way: times[WARM_UP:] for way, times in samples.items()})
