"""The whole job is counted, in the places where HTCondor's users look."""

import pytest

from harness import wait_for
from scenes import ON_NODE_0, UNTIL_TOLD, configure, restart_daemon, slot_value, tell, wait_event

DEFAULT_INTERVALS = (
    "STARTER_UPDATE_INTERVAL = 300\nSTARTER_INITIAL_UPDATE_INTERVAL = 8\nSHADOW_QUEUE_UPDATE_INTERVAL = 900"
)
BURN = r"""
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
int main(int argc, char **argv) {
    struct rusage used;
    while (clock() < atof(argv[1]) * CLOCKS_PER_SEC) for (volatile int i = 0; i < 100000; i++);
    getrusage(RUSAGE_SELF, &used);
    printf("%f\n", used.ru_utime.tv_sec + used.ru_stime.tv_sec + (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6);
}
"""


@pytest.mark.parametrize("where", [{"on": "n1"}, {"nodes": ["n1", "n2"]}], ids=["vanilla", "parallel"])
def test_condor_history_has_the_ranks_cpu_time_across_daemon_restarts(tethered, where):
    """The job exits the moment that its last rank does."""
    pool = tethered
    pool.each("gcc -x c -o /usr/local/bin/burn -", input=BURN)
    configure([pool.head, pool.n1], DEFAULT_INTERVALS)
    job = pool.submit(f"{ON_NODE_0}ssh n2 burn 10 & ssh n3 burn 2; touch midway; ssh n3 burn 8; wait", **where)
    job.wait_file("midway", timeout=90)
    restart_daemon(pool.n3)
    restart_daemon(pool.n1)
    ad = job.wait_done(timeout=120)
    own = sum(map(float, job.output().split()))
    stock, ours = ad["RemoteUserCpu"] + ad["RemoteSysCpu"], ad["ChirpTetherCpuSeconds"]
    print(f"\nranks' getrusage {own:.2f} s, ChirpTetherCpuSeconds {ours:.2f} s, HTCondor's own {stock:.2f} s")
    assert own >= 20
    assert ours == pytest.approx(own, rel=0.02)
    assert stock < own / 10
    assert wait_event(pool.n1, job, "usage")["cpu_seconds"] == pytest.approx(own, rel=0.02)


@pytest.mark.usually_on("trixie")
def test_condor_q_and_the_slot_ad_have_memory_and_processes_and_the_journal_cannot_be_forged(tethered):
    pool = tethered
    hold = "python3 -c 'import time; held = bytearray(b\"x\") * (200 << 20); time.sleep(600)'"
    forge = "/usr/libexec/condor/condor_chirp set_job_attr_delayed ChirpTetherCpuSeconds 99999"
    job = pool.submit(f"for n in n2 n3; do ssh $n <<'END' &\n{hold}\nEND\ndone\n{UNTIL_TOLD}\n{forge}", on="n1")
    ad = wait_for(lambda: (ad := job.ad()).get("ChirpTetherPeakMemoryMB", 0) >= 400 and ad, "the ranks' memory")
    assert ad["ChirpTetherPeakMemoryMB"] < 550
    wait_for(lambda: job.ad().get("ChirpTetherNodes") == 3, "all three nodes to be counted")
    assert job.ad()["ChirpTetherProcesses"] >= 7
    wait_for(lambda: slot_value(pool, pool.n1, "JobId", "TetherPeakMemoryMB >= 400") == [job.id], "the slot ad")
    assert slot_value(pool, pool.n1, "JobId", "TetherCpuSeconds > 0") == [job.id]
    tell(job)
    assert job.wait_done()["ChirpTetherPeakMemoryMB"] >= 400
    assert wait_event(pool.n1, job, "usage")["cpu_seconds"] < 100
    wait_for(lambda: not slot_value(pool, pool.n1, "Name", "TetherCpuSeconds =!= undefined"), "the slot ad to clear")


@pytest.mark.usually_on("trixie")
def test_a_job_that_has_long_slept_is_counted_again_when_it_wakes(tethered):
    pool = tethered
    pool.n1.run("gcc -x c -o /usr/local/bin/burn -", input=BURN)
    configure([pool.n1], "TETHER_SWEEP_INTERVAL = 1")  # so the pauses reach their longest within 4 s
    job = pool.submit("sleep 10; burn 1; sleep 600", on="n1")
    wait_for(lambda: job.ad().get("ChirpTetherCpuSeconds", 0) >= 1, "the job ad", 40)
    wait_for(lambda: slot_value(pool, pool.n1, "JobId", "TetherCpuSeconds >= 1") == [job.id], "the slot ad")


@pytest.mark.usually_on("trixie")
def test_a_job_that_falls_asleep_long_before_its_next_count_is_still_counted(tethered):
    """Counting a crowd is costly, so it is put off for longer than it takes to stop sampling a sleeping job."""
    pool = tethered
    configure([pool.n1], "TETHER_SWEEP_INTERVAL = 1")
    # A young job is counted often, whatever that costs.
    crowd = "sleep 12; for _ in {1..1500}; do sleep 600 & done"
    job = pool.submit(f"{crowd}\n{UNTIL_TOLD}\nkill $(jobs -p); wait; exec sleep 600", on="n1")
    wait_for(lambda: job.ad().get("ChirpTetherProcesses", 0) > 1500, "the crowd to be counted", 60)
    tell(job)
    wait_for(lambda: job.ad()["ChirpTetherProcesses"] == 1, "its end to be counted", 60)
