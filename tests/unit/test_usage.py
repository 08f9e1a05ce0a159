"""Figures for shapes of jobs and ads that the pool tests do not have."""

from dataclasses import replace

import pytest

from condor_tether.condor import attributes
from condor_tether.condor.literals import Ad
from condor_tether.condor.startd import _earlier_cpu
from condor_tether.ownership.model.records import Attempt, Usage
from condor_tether.reports import endings, journal
from unit.rig import JOB


def test_memory_and_cores_are_for_one_slot_of_the_fullest_node():
    job = replace(JOB, slots=["slot1@a", "slot1@b", "slot2@b", "slot3@b", "slot4@b"])
    by_node = {"a": Usage(10, 100 << 20), "b": Usage(360, 800 << 20, ssh_seconds=360), "guest": Usage(50, 300 << 20)}
    assert attributes.of_attempt(Attempt("id", job, "a"), by_node)["TetherSlotMemoryMB"] == 300
    assert attributes.cpus_usage(job, by_node, 100) == 0.9


@pytest.mark.parametrize(
    ("noted", "user", "expected"),
    [
        ("", "5.0E+01", (50, 4)),
        ("900,7.0,1.0", "50", (50, 4)),  # noted by an earlier run
        ("1000,7.0,1.0", "50", (7, 1)),  # the cumulative times are ours already
        ("1000", "50", ()),
        *(("", word, ()) for word in ("Other", "-1", '"nan"', 'real("INF")')),
    ],
)
def test_earlier_runs_are_counted_once_or_not_at_all(noted, user, expected):
    times = f"CumulativeRemoteUserCpu = {user}; CumulativeRemoteSysCpu = 4"
    assert _earlier_cpu(Ad(f'[ {attributes.EARLIER} = "{noted}"; JobCurrentStartDate = 1000; {times} ]')) == expected
    assert ("CumulativeRemoteUserCpu" in attributes.stock_usage(Usage(), 1000, expected)) == bool(expected)


def test_the_notice_of_what_was_ended_is_not_empty_while_there_is_a_suspect():
    told = attributes.of_attempt(Attempt("id", JOB, "a", ended="exited"), {"a": Usage(), "b": Usage(suspects=1)})
    assert told["TetherEndedNotice"] == "condor-tether left 1 suspect running that may be the job's"


def test_a_number_that_was_used_twice_names_the_askers_last_process(tmp_path):
    def ended(owner, command):
        job = {"job": "1.0", "schedd": "s", "owner": owner, "attempt": command}
        return journal.line_of({"event": "ended", "time": 1, **job, "processes": [{"pid": 70, "command": command}]})

    path = str(tmp_path / "journal")
    journal.append(path, 1 << 20, [ended("alice", "first"), ended("alice", "second"), ended("bob", "third")])
    assert [endings.of_process(path, "70", owner)["command"] for owner in ("alice", None)] == ["second", "third"]
    assert endings.of_process(path, "70", "") is endings.of_process(path, "7", None) is None
