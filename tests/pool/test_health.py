"""Cases H1 to H3 and H5, and the example policies."""

from pathlib import Path
from shlex import quote

import pytest

from harness import wait_for
from scenes import (
    NO_UPDATES,
    ON_NODE_0,
    UNTIL_TOLD,
    configure,
    detach,
    journal,
    new_tag,
    slot_value,
    starter_of,
    stays,
    tell,
    wait_census,
    wait_event,
)

pytestmark = pytest.mark.usually_on("forky")

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
QUICKLY = "TETHER_STALL_AFTER = 4\n"
DEADLOCK = "mkfifo never; ssh n2 cat $PWD/never"


def example(name):
    return (EXAMPLES / name).read_text()


def test_h1_h2_h5_only_the_deadlocked_job_is_stalled_and_nothing_is_ended(tethered):
    pool = tethered
    configure(pool.workers, QUICKLY)
    slow = "python3 -uc 'import time\nwhile True: time.sleep(1); print()'"
    working = {
        "computes elsewhere": pool.submit("ssh n3 nice timeout 600 sh -c \"'while :; do :; done'\"", on="n1"),
        "waits for a host that counts nothing": pool.submit("ssh head sleep 600", on="n1"),
        "has a suspect": pool.submit(
            f"env -i CONDOR_TETHER_RUN=$CONDOR_TETHER_RUN ssh -J head n3 '{detach(new_tag())}'; sleep 600", on="n3"
        ),
        "is slow": pool.submit(slow, on="n2"),
        "is suspended": pool.submit("while :; do sleep 0.1; done", on="n3"),
    }
    suspended = working["is suspended"]
    suspended.wait_running()
    pool.head.run(f"condor_suspend {suspended.id}", user="alice")
    zombie = "python3 -c 'import os, time; os.fork() and time.sleep(600)' &"
    stuck = pool.submit(f"{ON_NODE_0}{zombie}\n{DEADLOCK}", nodes=["n1", "n2"])

    stalled = wait_event(pool.n2, stuck, "stalled", timeout=60)
    assert ("S", f"cat {stuck.dir}/never") in [(p["state"], p["command"]) for p in stalled["processes"]]
    wait_for(lambda: stuck.ad().get("ChirpTetherStalled"), "the job ad")
    wait_for(lambda: slot_value(pool, pool.n1, "TetherZombies", "TetherStalled") == ["1"], "the slot ad")
    assert stuck.ad()["JobStatus"] == 2
    assert {name for name, job in working.items() if any(journal(h, job, "stalled") for h in pool.workers)} == set()
    assert journal(pool.n3, working["has a suspect"], "suspect")
    assert all(job.ad()["JobStatus"] in (2, 7) for job in working.values())
    paused = 'Activity == "Suspended" && TetherStalled =!= undefined'
    assert wait_for(lambda: slot_value(pool, pool.n3, "TetherStalled", paused), "the suspended slot's ad") == ["false"]


@pytest.mark.suites("forky")
def test_s9_a_pilots_payload_beside_its_scope_is_counted(tethered):
    configure([tethered.n1], QUICKLY)
    beside = "/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)/../payload"
    payload = "echo 0 >$1/cgroup.procs && exec nice sh -c 'while :; do :; done'"
    job = tethered.submit(f"set -e; payload={beside}; mkdir $payload\nsh -c {quote(payload)} - $payload", on="n1")
    wait_for(lambda: slot_value(tethered, tethered.n1, "JobId", "TetherCpuSeconds > 3"), "the payload's CPU time", 60)
    wait_for(lambda: job.ad().get("ChirpTetherProcesses") == 2, "the job ad to count the payload")
    assert not journal(tethered.n1, job, "stalled")


def test_h3_a_busy_slot_with_no_job_in_it_is_a_ghost(tethered):
    pool, tags = tethered, [new_tag(), new_tag()]
    configure([pool.n1, pool.n2], QUICKLY)
    zombie, forgotten = (pool.submit(f"sleep {tag}; exit", on=host) for tag, host in zip(tags, ("n1", "n2")))
    wait_census(pool, tags[0], {"n1": 1})
    wait_census(pool, tags[1], {"n2": 1})
    wait_event(pool.n1, zombie, "attempt-started")
    wait_event(pool.n2, forgotten, "attempt-started")
    hung = starter_of(pool.n1, zombie)
    try:
        pool.n1.run(f"kill -STOP {hung}")
        pool.block_port("n2", 9618)  # so the schedd's release of the claim is lost
        pool.n1.run(f"pkill -fx 'sleep {tags[0]}'")
        pool.head.run("pkill -STOP condor_shadow")
        pool.head.run(f"condor_rm {forgotten.id}; condor_rm -forcex {forgotten.id}")
        for host, reason in ((pool.n1, "is a zombie"), (pool.n2, "the schedd no longer counts")):
            ghost = 'TetherGhost && Activity == "Busy"'
            assert reason in wait_for(lambda: slot_value(pool, host, "TetherGhostReason", ghost), "a ghost")[0]  # noqa: B023
        stays(pool, tags[1], {"n2": 1})
        configure([pool.n2], QUICKLY + "KILLING_TIMEOUT = 1\n" + example("free-ghosts.conf"))
        wait_census(pool, tags[1], {})
    finally:
        pool.n1.run(f"kill -CONT {hung}", check=False)
        pool.head.run("pkill -CONT condor_shadow", check=False)


@pytest.mark.usually_on("trixie")
def test_a_starter_that_waits_in_vain_after_its_job_is_a_ghost(tethered):
    pool = tethered
    # An update would hang before the job is reaped.
    configure([pool.n1], QUICKLY + NO_UPDATES)
    job = pool.submit(UNTIL_TOLD, on="n1")
    job.wait_running()
    wait_event(pool.n1, job, "attempt-started")
    shadow = pool.head.condor_pids("condor_shadow")[0]
    pool.head.run(f"kill -STOP {shadow}")
    try:
        tell(job)
        assert "its starter is doing nothing" in wait_event(pool.n1, job, "ghost")["evidence"]
    finally:
        pool.head.run(f"kill -CONT {shadow}")
    assert job.wait_done()["ExitCode"] == 0
