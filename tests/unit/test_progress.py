"""When a node's share of a job counts as quiet, given that I/O is read only in doubt."""

import pytest

from condor_tether.daemon.telemetry.progress import Progress

PERIOD = 100


def quiet_seconds(checks, exact=True):
    """Each check has the CPU seconds and the I/O bytes so far. Also gives how often I/O was read."""
    progress, reads = Progress(0, 0), 0
    for number, (cpu_seconds, io_bytes) in enumerate(checks, 1):
        in_doubt = progress.depends_on_io(cpu_seconds, exact, number * PERIOD)
        progress.note(cpu_seconds, io_bytes if in_doubt else None, number * PERIOD)
        reads += in_doubt
    return progress.quiet_seconds, reads


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        pytest.param([(10, 0), (20, 0), (30, 0)], (0, 0), id="computes"),
        pytest.param([(10, 5), (10, 5), (10, 5)], (200, 0), id="sleeps"),
        pytest.param([(10, 5), (10.01, 6), (10.02, 7)], (0, 2), id="only writes"),
        pytest.param([(10, 5), (10.01, 5), (10.02, 5), (10.03, 5)], (200, 3), id="only ticks"),
        pytest.param([(0.01, 5), (10, 5), (10.01, 6)], (0, 2), id="computes, then writes"),
    ],
)
def test_quiet_time(checks, expected):
    assert quiet_seconds(checks) == expected


def test_io_is_read_where_cpu_time_is_too_coarse_to_show_it():
    assert quiet_seconds([(10, 5), (10, 6), (10, 7)], exact=False) == (0, 2)
