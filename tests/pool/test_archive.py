"""The stories that a worker with DAEMON authorization keeps in the collector."""

import json
import time

import pytest

from condor_tether.reports.stories import MOST_STORIES
from harness import wait_for
from scenes import configure, restart_daemon, tell, with_ranks

JOURNAL = "/var/tmp/busy/journal.jsonl"


def archived(pool):
    ask = f"""condor_status -subsystem TetherStory -constraint 'Machine == "{pool.n3.fqdn}"' -af TetherJob"""
    return set(pool.head.run(ask, check=False).stdout.split())


@pytest.mark.usually_on("trixie")
def test_the_collector_holds_no_more_than_a_workers_last_stories(tethered):
    pool, jobs = tethered, [f"{cluster}.0" for cluster in range(70000, 70000 + MOST_STORIES)]
    configure([pool.n3], "TETHER_STORY_DAYS = 0")
    # A daemon withdraws only what it has sent itself.
    everything = 'MyType = "Query"\nTargetType = "TetherStory"\nRequirements = true'
    pool.head.run("condor_advertise INVALIDATE_ADS_GENERIC", input=everything)
    wait_for(lambda: not archived(pool), "earlier tests' stories to be gone")
    line = {"v": 1, "time": time.time() - 60, "node": pool.n3.fqdn, "event": "ended", "count": 1, "signal": 15}
    lines = [{**line, "job": job, "attempt": job, "schedd": "elsewhere", "owner": "bob"} for job in jobs]
    pool.n3.write(JOURNAL, "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    pool.n3.configure(f"TETHER_JOURNAL = {JOURNAL}\nTETHER_STORY_DAYS = 0")
    restart_daemon(pool.n3)
    try:
        configure([pool.n3], f"TETHER_JOURNAL = {JOURNAL}")
        wait_for(lambda: archived(pool) == set(jobs), "all stories in the collector")
        job, _ = with_ranks(pool, ["n3"], on="n1")
        wait_for(lambda: archived(pool) == {*jobs[1:], job.id}, "the oldest story to give way", 60)

        pool.head.run("condor_restart -daemon COLLECTOR")
        wait_for(lambda: not archived(pool), "the collector to forget")
        pool.n3.wait_condor()
        tell(job)
        wait_for(lambda: archived(pool) == {*jobs[1:], job.id}, "the stories to be back", 60)
        configure([pool.n3], "TETHER_STORY_DAYS = 0")
        wait_for(lambda: not archived(pool), "the stories to be withdrawn")
    finally:
        restart_daemon(pool.n3)
