"""Where HTCondor's own lines go in a job's story."""

from condor_tether.cli.explain import _among
from condor_tether.condor.history import STARTED


def test_lines_in_the_second_of_a_restart_keep_their_side_of_it():
    restart = {"time": 100.5, "event": "attempt-started", "restart": True}
    logged = [(90, STARTED), (100, "evicted"), (100, STARTED), (100, "removed")]
    story = sorted([restart, *_among([restart], logged)], key=lambda event: event["time"])
    assert [event.get("text", "restart") for event in story] == ["evicted", "restart", "removed"]
