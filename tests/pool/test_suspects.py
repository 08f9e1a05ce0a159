"""A process that may be either of two jobs' is a suspect of each, in every report."""

import json
import time

from harness import wait_for
from scenes import (
    UNTIL_TOLD,
    assert_documented,
    detach,
    master,
    new_tag,
    report,
    restart_daemon,
    sleepers,
    tell,
    wait_census,
    wait_event,
)

# Else a collector that has run for less than five minutes is a gap.
TETHER = "_CONDOR_UPDATE_INTERVAL=1 condor-tether"
SSH = f"{master('/home/alice', 'suspects')} n2"


def test_every_report_shows_a_suspect_for_each_of_its_jobs_also_after_a_restart(tethered):
    def told(host, command, user="alice"):
        return host.run(f"{TETHER} {command}", user=user, check=False).stdout

    def jobs_of_the_sleeper(host, command, user="alice"):
        suspects = json.loads(told(host, f"{command} --json", user) or "{}").get("suspects", [])
        return [sorted(it["jobs"]) for it in suspects if pid in [process["pid"] for process in it["processes"]]]

    def audited(host, user):
        return {it["job"]: it["suspects"] for it in json.loads(told(host, "audit --json", user))["jobs"]}

    def suspects_of_alice(host, user):
        users = json.loads(told(host, f"audit --json --user alice --since {began}", user))["users"]
        return sum(it["suspects"] for it in users)

    def check_every_report():
        why = report(pool.n2, f"why {pid}", user="alice")
        assert (why["verdict"], sorted(it["job"] for it in why["jobs"]), why["job"]) == (
            "suspect",
            both,
            why["jobs"][0],
        )
        assert all(job in told(pool.n2, f"why {pid}") for job in both)
        for job in both:
            assert jobs_of_the_sleeper(pool.n2, f"ps {job}") == [both]
            wait_for(lambda job=job: jobs_of_the_sleeper(pool.head, f"ps {job}") == [both], "the pool's ps to have it")
            assert "unproved processes of alice on n2, which may belong to job" in told(pool.head, f"ps {job}")
            assert "not all one job's" in told(pool.n2, f"explain {job}")
            wait_for(
                lambda job=job: "left alone for want of proof" in told(pool.head, f"explain {job}"),
                "the story to have it",
            )
        for host, user in ((pool.n2, "root"), (pool.head, "alice")):
            wait_for(lambda at=(host, user): [audited(*at).get(job) for job in both] == [1, 1], "audit to count it")
            assert suspects_of_alice(host, user) == 1
        assert jobs_of_the_sleeper(pool.n2, "ps", "bob") == jobs_of_the_sleeper(pool.head, "ps", "bob") == []

    began = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    pool, tag, held_open = tethered, new_tag(), new_tag()
    pool.n1.run(f"rm -f control-suspects; {SSH} true", user="alice")
    first = pool.submit(f"env -i {SSH} exec sleep {held_open} &\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, held_open, {"n2": 1})
    second = pool.submit(f"env -i {SSH} '{detach(tag)}'\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, tag, {"n2": 1})
    both, pid = sorted([first.id, second.id]), sleepers(pool.n2, tag)[0].pid
    check_every_report()
    assert_documented(*(json.loads(told(pool.head, f"{command} --json")) for command in ("ps", "audit")))

    # What this job starts is in doubt too, but is gone before the job is.
    brief = pool.submit(f"env -i {SSH} true", on="n1")
    assert wait_event(pool.n2, brief, "suspect-gone")["outlived"] is False
    assert brief.id not in audited(pool.n2, "root")

    for job in (first, second):
        tell(job)
        assert wait_event(pool.n1, job, "usage")["suspects"] == 1
    wait_census(pool, held_open, {})
    restart_daemon(pool.n2)
    check_every_report()
    assert "1 unproved leftover outlived it" in told(pool.n1, f"explain {first.id}")

    pool.n2.run(f"condor-tether end --yes {pid}")
    wait_for(lambda: not jobs_of_the_sleeper(pool.head, "ps"), "the suspect to leave the pool's ps")
    assert [audited(pool.n2, "root")[job] for job in both] == [1, 1]
