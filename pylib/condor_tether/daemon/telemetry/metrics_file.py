"""Write the Prometheus metrics."""

from __future__ import annotations

from ...reports import metrics
from ...tasks import log, offload
from ..host import Host
from ..journal import Journal
from .status import Status

METRICS_EVERY = 15


async def keep_writing(host: Host, journal: Journal, status: Status) -> None:
    while True:
        if path := host.settings.metrics_file:
            try:
                await offload(metrics.write, path, metrics.render(status.summary(), journal.counts, journal.totals))
            except OSError as error:
                log.warning("cannot write %s: %s", path, error.strerror)
        await host.reconfigured.wait(METRICS_EVERY if path else 3600)
