"""A short outage is waited out, and a long one only once."""

import asyncio
import errno

import pytest

from condor_tether import tasks
from condor_tether.tasks import Patience, lacks_descriptors


@pytest.fixture
def tries_until_done(monkeypatch):
    """Each try takes a second, and the patience is for three."""
    clock, patience = [0], Patience(3, lacks_descriptors)
    monkeypatch.setattr(Patience, "PAUSE", 0)
    monkeypatch.setattr(tasks, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))

    def run(failures, number=errno.EMFILE):
        began = clock[0]

        async def work():
            clock[0] += 1
            if clock[0] - began <= failures:
                raise OSError(number, "failed")

        try:
            asyncio.run(patience.wait_out("it", work))
        except OSError:
            return "gave up", clock[0] - began
        return "done", clock[0] - began

    return run


def test_only_the_first_to_meet_a_long_outage_waits_and_the_next_outage_is_new(tries_until_done):
    outcomes = [tries_until_done(failures) for failures in (2, 99, 99, 0, 2)]
    assert outcomes == [("done", 3), ("gave up", 4), ("gave up", 1), ("done", 1), ("done", 3)]


def test_any_other_error_is_raised_at_once(tries_until_done):
    assert tries_until_done(1, errno.ENOENT) == ("gave up", 1)
