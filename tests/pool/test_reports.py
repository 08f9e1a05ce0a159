"""The reporting commands, the metrics, and users' text in all of them."""

import re

import pytest

from harness import wait_for
from scenes import (
    DOCS,
    JOURNAL,
    UNTIL_TOLD,
    assert_documented,
    configure,
    in_cgroups_of_ours,
    journal,
    leave_on,
    new_tag,
    report,
    slot_value,
    starter_of,
    stop_daemon,
    tell,
    wait_census,
    wait_event,
)

pytestmark = pytest.mark.usually_on("forky")

HOSTILE = r"""$'secret\e[2J\n"quoted\'\xff'"""
SHOWN = r"""secret\x1b[2J\n"quoted'\xff"""


def test_the_owner_reads_a_restarted_jobs_story_on_the_submit_host(tethered):
    pool, tag = tethered, new_tag()
    job = pool.submit(f"{leave_on(['n2'], tag)}\nmkdir once || touch again; sleep 600", on="n1")
    wait_census(pool, tag, {"n2": 1})
    pool.n1.run(f"kill -KILL {starter_of(pool.n1, job)}")
    job.wait_file("again", timeout=60)
    job.remove()
    job.wait_done()

    def whole_story():
        told = pool.head.run(f"condor-tether explain {job.cluster}", user="alice", check=False).stdout
        return told.count("ended 1 process with SIGTERM") == told.count("CPU seconds") == 2 and told

    story = wait_for(whole_story, "both attempts in the story")
    first, second = re.split(r"\nAttempt \d ", story)[1:]
    assert story.startswith(f"Job {job.id} of alice on head.pool.test is removed: via condor_rm")
    assert "its starter died" in first
    assert "removed: via condor_rm" in second
    assert all("login by the route n1 > n2" in attempt for attempt in (first, second))
    assert "another user's" in pool.head.run(f"condor-tether explain {job.id}", user="bob", check=False).stderr
    assert "nothing is known of a job 9999.0" in pool.head.run("condor-tether explain 9999", check=False).stderr
    assert_documented(
        report(pool.head, f"explain {job.id}", check=False), report(pool.head, "audit --pool", check=False)
    )


def test_hostile_command_lines_stay_text_and_stay_their_owners(tethered):
    pool = tethered
    configure([pool.n2], "TETHER_METRICS_FILE = /var/tmp/tether.prom")
    job = pool.submit(f"ssh n2 bash <<'END' &\nexec -a {HOSTILE} sleep 600\nEND\n{UNTIL_TOLD}", on="n1")
    (rank,) = wait_for(lambda: [p for p in in_cgroups_of_ours(pool.n2) if p.args.startswith("secret")], "the rank")

    tree = pool.n2.run(f"condor-tether ps {job.id}", user="alice").stdout
    assert f"`- {SHOWN} 600\n" in tree
    assert "[n1 > n2]" in tree
    assert SHOWN in pool.n2.run(f"condor-tether why {rank.pid}", user="alice").stdout
    assert report(pool.n2, f"why {rank.pid}")["command"] == rank.args
    watched = pool.n2.run("timeout 50 condor-tether ps --watch | grep -m 2 secret").stdout
    assert watched.count(SHOWN) == 2
    assert_documented(*(report(host, "ps") for host in pool.workers), report(pool.n2, f"why {rank.pid}"))
    for command in ("ps", "ps --json", f"ps {job.id}", f"why {rank.pid}", f"explain {job.id}"):
        seen = pool.n2.run(f"condor-tether {command}", user="bob", check=False)
        assert "secret" not in seen.stdout + seen.stderr
    assert "there is no process 4000000" in pool.n2.run("condor-tether why 4000000", check=False).stderr
    assert "job 9999.0 has no process" in pool.n2.run("condor-tether ps 9999", check=False).stderr

    pool.n2.run(f"printf '{{\"torn' >>{JOURNAL}")
    tell(job)
    wait_for(
        lambda: SHOWN in pool.n2.run(f"condor-tether explain {job.id}", user="alice", check=False).stdout, "the story"
    )
    pool.n2.run(f"sed -i '/^{{\"torn$/d' {JOURNAL}")
    assert rank.args in [process["command"] for process in wait_event(pool.n2, job, "ended")["processes"]]
    assert pool.n2.read(JOURNAL).isascii()
    assert "secret" not in wait_for(
        lambda: pool.head.run(f"condor-tether explain {job.id} --json", check=False).stdout, "the ads"
    )
    assert_documented(journal(pool.n2))

    samples = dict(line.rsplit(" ", 1) for line in pool.n2.read("/var/tmp/tether.prom").splitlines() if line[0] != "#")
    assert samples["condor_tether_enforcing"] == "1"
    assert set(re.findall(r"condor_tether_\w+", (DOCS / "examples/alerts.yml").read_text())) <= set(samples)


def test_one_query_finds_the_unprotected_nodes(tethered):
    pool, unprotected = tethered, 'TetherHealthy =!= true || TetherMode =!= "enforce"'
    stop_daemon(pool.n3)
    wait_for(lambda: len(slot_value(pool, pool.n3, "Name", unprotected)) == 4, "n3's slots")
    workers = {worker["node"]: worker for worker in report(pool.head, "status --pool", user="bob")["workers"]}
    assert (workers[pool.n3.fqdn]["protected"], workers[pool.n3.fqdn]["problem"]) == (
        False,
        "the daemon does not answer",
    )
    assert [workers[host.fqdn]["protected"] for host in pool.workers[:2]] == [
        report(h, "status")["healthy"] for h in pool.workers[:2]
    ]
    assert "the daemon does not answer" in pool.head.run("condor-tether status --pool").stdout
    assert_documented(list(workers.values()), report(pool.n1, "status"))
