"""What a submitter can learn of a job that is over, on a pool that is configured like a site's."""

import json
import re

import pytest

from harness import wait_for
from harness.job import Job
from scenes import (
    UNTIL_TOLD,
    assert_documented,
    configure,
    leave_on,
    metrics_now,
    new_tag,
    report,
    sleepers,
    tell,
    wait_census,
    wait_daemon,
)

pytestmark = pytest.mark.usually_on("forky")

# Else a collector that has run for less than five minutes is a gap.
EXPLAIN = "_CONDOR_UPDATE_INTERVAL=1 condor-tether explain"
DAG = """
JOB prepare quiet.sub
JOB copy copy.sub
PARENT prepare CHILD copy
"""
NODE = 'executable = {}\nrequirements = Machine == "n1.pool.test"\nshould_transfer_files = NO\n{}\n'
WORK = 'python3 -c "import time\nwhile time.process_time() < 0.2: pass"'
FAST_DAGMAN = "_CONDOR_DAGMAN_USER_LOG_SCAN_INTERVAL=1"


def story_with(pool, job, *words):
    def told():
        done = pool.head.run(f"{EXPLAIN} {job}", user="alice", check=False)
        print(done.stdout, done.stderr)  # shown if the test fails
        return all(word in done.stdout for word in words) and not done.returncode and done.stdout

    return wait_for(told, f"a whole story with {words}")


@pytest.fixture
def with_post_cmd(site):
    """On n1. Its startd reads the knob only when it starts."""
    configure([site.n1], "TETHER_POST_CMD = true")
    yield site
    configure([site.n1], None)
    restart(site.n1)


def restart(worker):
    worker.restart_condor()
    wait_daemon(worker)


def runs_its_own_post_cmd(pool):
    forged = {"+PostCmd": '"/usr/bin/touch"', "+PostArguments": '"ran"', "+TetherPostCmd": "true"}
    job = pool.submit("true", on="n1", **forged)
    job.wait_done()
    return (job.path / "ran").exists()


def test_the_submitter_of_a_dag_learns_what_was_ended_and_no_arguments(with_post_cmd, suite):
    pool, tag, directory = with_post_cmd, new_tag(), "/home/alice/dag"
    # Only 23.9 lets a job have one, with or without us.
    assert runs_its_own_post_cmd(pool) == (suite == "trixie")
    restart(pool.n1)
    assert runs_its_own_post_cmd(pool) == (suite == "trixie")
    bystander = new_tag()
    pool.n1.start(f"ssh n2 sleep {bystander}", user="alice")
    files = {
        "flow.dag": DAG,
        "quiet.sub": NODE.format("/bin/true", "queue 2"),
        "copy.sub": NODE.format("copy", "environment = PATH=/usr/bin\nqueue"),
        "copy": f"#!/bin/bash\n{leave_on(['n2', 'n3'], tag)}\nuntil [ -e finish ]; do sleep 0.1; done\n",
    }
    for name, text in files.items():
        pool.head.run(f"mkdir -p {directory}; cd {directory}; cat >{name}; chmod +x {name}", user="alice", input=text)
    submitted = pool.head.run(f"cd {directory}; {FAST_DAGMAN} condor_submit_dag flow.dag", user="alice").stdout
    dag = Job(pool, int(re.search(r"cluster (\d+)", submitted)[1]), "alice", directory, 1)
    prepare, copy = (Job(pool, dag.cluster + number, "alice", directory, 1) for number in (1, 2))
    wait_census(pool, tag, {"n2": 1, "n3": 1}, 90)
    [left] = sleepers(pool.n2, tag)
    tell(copy)

    ad = copy.wait_done()
    assert (ad["ExitCode"], ad["ChirpTetherEnded"]) == (0, 2)
    notice = "condor-tether ended 2 processes that the job had left running: 1 on n2 (sleep), 1 on n3 (sleep)"
    assert ad["ChirpTetherEndedNotice"] == notice
    assert not prepare.ad().get("ChirpTetherEnded")

    story = story_with(pool, dag.cluster, "n2  ended", "n3  ended", "OVER SSH")
    assert f"Job {copy.id} (DAG node copy) of alice on head.pool.test is completed, with exit code 0" in story
    assert sorted(re.findall(r"(n\d) +ended 1 process with SIGTERM \(sleep\)\n", story)) == ["n2", "n3"]
    assert "2 more jobs with nothing to tell: completed, with exit code 0" in story
    assert dict(re.findall(r"\n    (n\d) .* (\d+)(?=\n)", story)) == {"n1": "0", "n2": "1", "n3": "1"}
    as_json = pool.head.run(f"{EXPLAIN} {dag.cluster} --json", user="alice").stdout
    assert f"sleep {tag}" not in as_json
    assert_documented(json.loads(as_json))
    cluster = json.loads(pool.head.run(f"{EXPLAIN} {prepare.cluster} --json", user="alice").stdout)
    assert [it["job"] for it in (cluster, *cluster["more_jobs"])] == [prepare.id, f"{prepare.cluster}.1"]
    assert "another user's" in pool.head.run(f"{EXPLAIN} {dag.cluster}", user="bob", check=False).stderr

    why = pool.n2.run(f"condor-tether why {left.pid}", user="alice").stdout
    assert re.search(rf"sleep {tag}\nIt was ended at .*, with SIGTERM.\nIt belonged to job {copy.id} of alice", why)
    assert_documented(report(pool.n2, f"why {left.pid}"))
    assert "there is no process" in pool.n2.run(f"condor-tether why {left.pid}", user="bob", check=False).stderr
    assert sleepers(pool.n2, bystander)


def test_the_metrics_count_work_over_ssh_and_explain_names_a_worker_that_does_not_report(site, bystander):
    def metrics():
        samples = metrics_now(site.n2)
        cpu = sum(samples[f'condor_tether_ssh_cpu_seconds_total{{mode="{mode}"}}'] for mode in ("user", "system"))
        return cpu, samples["condor_tether_ended_processes_total"]

    cpu_before, ended_before = metrics()
    tag = new_tag()
    job = site.submit(f"ssh n2 '{WORK}'\n{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1")
    wait_census(site, tag, {"n2": 1})
    tell(job)
    wait_census(site, tag, {})
    story_with(site, job.id, "OVER SSH", "ended 1 process")
    told = json.loads(site.head.run(f"{EXPLAIN} {job.id} --json").stdout)
    assert (told["complete"], told["gaps"]) == (True, [])
    [usage] = [event for event in told["events"] if event["event"] == "usage"]
    cpu, ended = metrics()
    assert usage["ssh_seconds"] > 0.1
    assert (cpu - cpu_before, ended - ended_before) == (pytest.approx(usage["ssh_seconds"], abs=0.02), 1)

    configure([site.n2], "TETHER_STORY_DAYS = 0")
    wait_for(lambda: site.head.run(f"{EXPLAIN} {job.id}", check=False).returncode == 1, "n2 to be missed")
    told = json.loads(site.head.run(f"{EXPLAIN} {job.id} --json", check=False).stdout)
    assert (told["complete"], told["gaps"]) == (False, [f"Missing {site.n2.fqdn}: TETHER_STORY_DAYS is 0."])
