"""Each module's `measure(cluster, quick)` returns its figures. Times are in seconds."""

from . import burst, cases, ending, idle, kill, login, sessions, throughput, watchers, wrapper

MEASURES = {
    module.__name__.rpartition(".")[2]: module
    for module in (login, sessions, wrapper, throughput, ending, burst, kill, watchers, cases, idle)
}
