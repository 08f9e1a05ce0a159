"""The whole job is counted, in the places where HTCondor's users look."""

import re

import pytest

from harness import in_parallel, wait_for
from loads import install_burn, own_times
from scenes import (
    NO_UPDATES,
    UNTIL_TOLD,
    configure,
    daemon_pid,
    metrics_now,
    report,
    restart_daemon,
    slot_value,
    tell,
    wait_event,
)

IN_THE_SLOT_AND_OVER_SSH = """
burn 1 >>used & ssh n2 burn 7 200 >>used & ssh n3 burn 2 >>used
touch midway; ssh n3 burn 5 200 >>used; wait
"""


def logged_seconds(job, label):
    times = re.findall(rf"Usr 0 00:00:(\d+), Sys 0 00:00:(\d+)  -  {label} Remote Usage", job.log())[-1]
    return sum(map(int, times))


def assert_stock_usage_across_restarts(pool):
    """Each job exits the moment that its last rank does, and has been evicted before."""
    install_burn(pool.workers)
    pool.head.run("condor-tether setup")
    configure(pool.workers, "UPDATE_INTERVAL = 2")  # CpusUsage moves at that interval
    first = "if mkdir once; then ssh n3 burn 2 >earlier; touch burnt; exec sleep 600; fi"
    other_node = "[ $_CONDOR_PROCNO = 0 ] || { mkdir other || burn 1.5 >>used; exec sleep 600; }\n"
    vanilla = pool.submit(first + IN_THE_SLOT_AND_OVER_SSH, on="n1", request_memory=300)
    parallel = pool.submit(other_node + first + IN_THE_SLOT_AND_OVER_SSH, nodes=["n1", "n2"], request_memory=300)
    for job in (vanilla, parallel):
        job.wait_file("burnt", timeout=60)
        job.vacate()
    for job in (vanilla, parallel):
        job.wait_file("midway", timeout=90)
    in_parallel(restart_daemon, [pool.n1, pool.n3])
    ads = {job: job.wait_done(timeout=120) for job in (vanilla, parallel)}
    pool.head.run("condor-tether setup --undo")

    for job, ad in ads.items():
        used, earlier = own_times(job), own_times(job, "earlier")
        whole, tolerance = sum(used), 0.02 * sum(used)
        assert whole >= 15
        assert used[1] > 2 * tolerance
        for form in ("Remote{}Cpu", "ChirpTether{}CpuSeconds"):
            ours = [ad[form.format(mode)] for mode in ("User", "Sys")]
            assert [*ours, sum(ours)] == pytest.approx([*used, whole], abs=tolerance)
        cumulative = ad["CumulativeRemoteUserCpu"] + ad["CumulativeRemoteSysCpu"]
        assert cumulative == pytest.approx(whole + sum(earlier), rel=0.02)
        assert wait_event(pool.n1, job, "usage")["cpu_seconds"] == pytest.approx(whole, rel=0.02)
        [told] = report(pool.head, f"usage {job.id}")["jobs"]
        on_n3 = told["by_node"][-1]["cpu_seconds"]
        assert (told["attempts"], told["cpu_seconds"]) == (2, pytest.approx(whole + sum(earlier), rel=0.02))
        assert on_n3 == pytest.approx(2 + 2 + 5, rel=0.03)

        # Two nodes have held 200 MB each, and a slot may hold 300.
        memory = int(pool.head.run(f"condor_history -limit 1 {job.id} -af MemoryUsage").stdout)
        assert 200 <= memory < 300 <= ad["ChirpTetherPeakMemoryMB"]
        assert re.search(rf"Memory \(MB\) +: +{memory} ", job.log())
        assert logged_seconds(job, "Total") == pytest.approx(cumulative, abs=2)
        assert (logged_seconds(job, "Run") > whole - 2) == (pool.suite == "trixie")
    seconds = ads[vanilla]["CompletionDate"] - ads[vanilla]["JobCurrentStartDate"]
    assert 3 / seconds < ads[vanilla]["CpusUsage"] < 1.05

    idle = pool.submit("sleep 600", on="n1")
    idle.wait_running()
    wait_for(lambda: slot_value(pool, pool.n1, "JobId", "CpusUsage < 0.1") == [idle.id], "the next job's own figure")


@pytest.mark.suites("forky")
def test_htcondors_own_attributes_have_the_ranks_work_across_restarts(site):
    assert_stock_usage_across_restarts(site)


@pytest.mark.suites("trixie")
def test_they_have_it_on_23_9_too(tethered):
    """With static slots, as 23.9 often fails to start a parallel job on partitionable ones."""
    assert_stock_usage_across_restarts(tethered)


@pytest.mark.usually_on("forky")
def test_short_jobs_on_a_full_node_get_no_cpu_time_that_is_too_low(site):
    install_burn([site.n1])
    configure([site.n1], NO_UPDATES)
    for job in [site.submit("sleep 4; burn 0.7 >used", on="n1") for _ in range(4)]:
        ad, used = job.wait_done(), sum(own_times(job))
        assert "ChirpTetherAttempt" in ad
        assert ad.get("ChirpTetherCpuSeconds", used) >= 0.98 * used > 0.6


@pytest.mark.usually_on("trixie")
def test_the_owners_counter_has_what_a_job_used_after_its_last_sample(tethered):
    node, counter = tethered.n1, 'condor_tether_owner_cpu_seconds_total{owner="alice"}'
    install_burn([node])
    before = metrics_now(node).get(counter, 0)
    job = tethered.submit("sleep 4; burn 0.7", on="n1")
    used = wait_event(node, job, "usage")["cpu_seconds"]
    assert used > 0.6
    assert metrics_now(node)[counter] - before == pytest.approx(used, abs=0.02)


@pytest.mark.usually_on("trixie")
def test_the_journal_does_not_call_a_cpu_time_complete_that_the_daemon_was_too_late_for(tethered):
    pool = tethered
    install_burn([pool.n1])
    watched, missed = jobs = [pool.submit(f"{UNTIL_TOLD}\nburn 0.7 >used", on="n1") for _ in range(2)]
    for job in jobs:
        wait_event(pool.n1, job, "attempt-started")
    tell(watched)
    usage = wait_event(pool.n1, watched, "usage")
    assert (usage["complete"], usage["cpu_seconds"] >= 0.98 * sum(own_times(watched))) == (True, True)

    pid = daemon_pid(pool.n1)
    pool.n1.run(f"kill -STOP {pid}")
    try:
        tell(missed)
        wait_for(lambda: not pool.n1.condor_pids("condor_starter"), "the starter to exit", 60)
    finally:
        pool.n1.run(f"kill -CONT {pid}", check=False)  # the keeper may have replaced it
    usage = wait_event(pool.n1, missed, "usage")
    assert (usage["complete"], usage["cut_short"], usage["cpu_seconds"] < 0.5) == (False, 1, True)


@pytest.mark.usually_on("trixie")
def test_condor_q_and_the_slot_ad_have_memory_and_processes_and_the_journal_cannot_be_forged(tethered):
    pool = tethered
    hold = "python3 -c 'import time; held = bytearray(b\"x\") * (200 << 20); time.sleep(600)'"
    forge = "/usr/libexec/condor/condor_chirp set_job_attr_delayed ChirpTetherCpuSeconds 99999"
    job = pool.submit(f"for n in n2 n3; do ssh $n <<'END' &\n{hold}\nEND\ndone\n{UNTIL_TOLD}\n{forge}", on="n1")
    ad = wait_for(lambda: (ad := job.ad()).get("ChirpTetherPeakMemoryMB", 0) >= 400 and ad, "the ranks' memory")
    assert ad["ChirpTetherPeakMemoryMB"] < 550
    wait_for(lambda: job.ad().get("ChirpTetherNodes") == 3, "all three nodes to be counted")
    wait_for(lambda: job.ad().get("ChirpTetherProcesses", 0) >= 7, "their processes to be counted")
    wait_for(lambda: slot_value(pool, pool.n1, "JobId", "TetherPeakMemoryMB >= 400") == [job.id], "the slot ad")
    wait_for(lambda: slot_value(pool, pool.n1, "JobId", "TetherCpuSeconds > 0") == [job.id], "its CPU time")
    tell(job)
    assert job.wait_done()["ChirpTetherPeakMemoryMB"] >= 400
    assert wait_event(pool.n1, job, "usage")["cpu_seconds"] < 100
    wait_for(lambda: not slot_value(pool, pool.n1, "Name", "TetherCpuSeconds =!= undefined"), "the slot ad to clear")


@pytest.mark.usually_on("trixie")
def test_a_job_that_has_long_slept_is_counted_again_when_it_wakes(tethered):
    """It is sampled too seldom for a CPU time in the job ad, which would be too low if the job exited."""
    pool = tethered
    install_burn([pool.n1])
    configure([pool.n1], "TETHER_SWEEP_INTERVAL = 1")  # so the pauses reach their longest within 4 s
    job = pool.submit("sleep 10; burn 1; sleep 600", on="n1")
    wait_for(lambda: slot_value(pool, pool.n1, "JobId", "TetherCpuSeconds >= 1") == [job.id], "the slot ad", 60)
    ad = wait_for(lambda: (ad := job.ad()).get("ChirpTetherProcesses") and ad, "the job ad")
    assert ad.get("ChirpTetherCpuSeconds") is None


@pytest.mark.usually_on("trixie")
def test_a_job_that_falls_asleep_long_before_its_next_count_is_still_counted(tethered):
    """Counting a crowd is costly, so it is put off for longer than it takes to stop sampling a sleeping job."""
    pool = tethered
    configure([pool.n1], "TETHER_SWEEP_INTERVAL = 1")
    # A young job is counted often, whatever that costs.
    crowd = "sleep 12; for _ in {1..1500}; do sleep 600 & done"
    job = pool.submit(f"{crowd}\n{UNTIL_TOLD}\nkill $(jobs -p); wait; exec sleep 600", on="n1")
    wait_for(lambda: job.ad().get("ChirpTetherProcesses", 0) > 1500, "the crowd to be counted", 120)
    tell(job)
    wait_for(lambda: job.ad()["ChirpTetherProcesses"] == 1, "its end to be counted", 120)
