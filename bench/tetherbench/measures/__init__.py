"""Each module's `measure(cluster, quick)` returns its figures. Times are in seconds."""

from . import burst, cases, ending, idle, kill, login, sessions, startd, throughput, watchers, wrapper

MEASURES = {
    module.__name__.rpartition(".")[2]: module
    for module in (login, sessions, wrapper, throughput, ending, burst, kill, watchers, cases, startd, idle)
}
# By default the others run on 23.9 alone, as HTCondor has little part in them.
ON_BOTH_VERSIONS = ("login", "throughput", "ending", "startd")
