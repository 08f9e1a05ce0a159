"""Figures for shapes of jobs and ads that the pool tests do not have."""

from dataclasses import replace

import pytest

from condor_tether.condor import attributes, job_usage
from condor_tether.condor.literals import Ad
from condor_tether.condor.startd import _earlier_cpu
from condor_tether.ownership.model.records import Attempt, Usage
from condor_tether.reports import efficiency, endings, journal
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
    assert ("CumulativeRemoteUserCpu" in attributes.stock_usage(JOB, {"a": Usage()}, expected)) == bool(expected)


def finished(by_node_text, **more):
    ad = {"ClusterId": 1, "ProcId": 0, "JobStatus": 4, "ChirpTetherAttempt": "a", "RemoteWallClockTime": 100}
    return efficiency.of_job({**ad, "RequestCpus": 2, "ChirpTetherUsageByNode": by_node_text, **more})


def in_slot(cpu_seconds, peak_mb=100):
    return Usage(cpu_seconds, peak_mb << 20, slots=1, requested_cores=2, requested_mb=1000)


def test_of_a_thousand_nodes_the_ad_keeps_the_totals_and_those_that_stand_out():
    by_node = {f"node{n}.pool": in_slot(190.55) for n in range(1000)}
    by_node.update({"node700.pool": in_slot(0), "node900.pool": in_slot(190.55, 990)})
    job = replace(JOB, slots=[f"slot1@{node}" for node in [*by_node, "silent.pool"]])
    told = finished(text := job_usage.with_attempt("", job, by_node))
    assert (len(text) < 990, told["nodes"], told["cores"]) == (True, 1001, 2002)
    assert told["cpu_seconds"] == pytest.approx(999 * 190.55, rel=1e-5)
    assert told["remarks"] == [
        "node700, silent were idle while other nodes worked.",
        "Memory on node900 was at or near its limit: 990 MB of 1000 MB.",
    ]


def test_each_node_has_the_time_of_its_own_attempts_and_what_htcondor_counted_after_our_last_sample():
    first = job_usage.with_attempt("", replace(JOB, slots=["slot1@a.pool"]), {"a.pool": in_slot(50, 700)})
    earlier = job_usage.as_text(job_usage.so_far(first, job_usage.Share("a", 1, seconds=30, cpu_seconds=60)))
    second = job_usage.with_attempt(earlier, replace(JOB, slots=["slot1@b.pool"]), {"b.pool": in_slot(60)})
    told = finished(second, CumulativeRemoteUserCpu=130)
    figures = [(it["seconds"], it["cpu_percent"], it["peak_memory_mb"]) for it in (told, *told["by_node"])]
    assert figures == [(100, 65, 700), (30, 100, 700), (70, 50, 100)]


@pytest.mark.parametrize("text", ["", 7, ":nan", ":1:1e-300", ":1:inf", ":1:-1", ":" * 20, "a:1", ":1,n", ":1" * 999])
def test_a_summary_that_a_job_has_spoilt_breaks_no_report(text):
    told = finished(text, RemoteUserCpu=50, RequestMemory="/Expr(a * b)/", LastRemoteHost="slot1@a.pool")
    assert (told["cpu_seconds"], told["seconds"]) == (50, 100)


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
