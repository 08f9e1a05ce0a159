"""What is a person's and no job's: TETHER_OTHER_LOGINS = adopt, `ps --unowned` and `end`."""

import pytest

from harness import wait_for
from scenes import (
    UNTIL_TOLD,
    census,
    configure,
    detach,
    journal,
    new_tag,
    report,
    restart_daemon,
    script_of,
    sleepers,
    stays,
    tell,
    wait_census,
    wait_event,
    with_ranks,
)


def running_on(pool, host, user="alice"):
    job = pool.submit(f"touch up\n{UNTIL_TOLD}", on=host, user=user)
    job.wait_file("up")
    return job


@pytest.mark.usually_on("trixie")
def test_by_default_what_she_detaches_outlives_her_job(tethered):
    pool, hers, job = tethered, new_tag(), running_on(tethered, "n2")
    pool.head.run(f"ssh n2 '{detach(hers)}'", user="alice")
    tell(job)
    job.wait_done()
    stays(pool, hers, {"n2": 1}, 0.5)


def test_an_adopted_login_is_counted_and_ends_with_her_last_job_after_a_warning(tethered):
    pool, (earlier, hers, window, bobs, elsewhere) = tethered, [new_tag() for _ in range(5)]
    pool.head.run(f"ssh n2 '{detach(earlier)}'", user="alice")
    configure([pool.n2], "TETHER_OTHER_LOGINS = adopt\nTETHER_EXEMPT_USERS = bob")
    assert "has no job on" in pool.head.run("ssh n2 true", user="alice", check=False).stdout
    first, last = running_on(pool, "n2"), running_on(pool, "n2")
    pool.head.run(f"ssh n2 '{detach(bobs)}'", user="bob")
    work = f"tmux new -d sleep {window}; ssh n3 '{detach(elsewhere)}'; {detach(hers)}"
    pool.head.run("ssh n2 sh", user="alice", input=work)
    terminal = pool.head.start("ssh -tt n2 'echo here; exec bash -i'", user="alice")
    assert "here" in terminal.stdout.readline()
    wait_census(pool, hers, {"n2": 1})
    (adopted,) = [entry for entry in report(pool.n2, "ps")["jobs"] if entry["job"] == "login"]
    assert adopted["places"][0]["confinement"]["oom_score"] == 800
    assert "the logins of alice" in pool.n2.run("condor-tether ps", user="alice").stdout

    tell(first)
    first.wait_done()
    restart_daemon(pool.n2)
    stays(pool, hers, {"n2": 1})
    tell(last)
    for tag in (hers, window):
        wait_census(pool, tag, {})
    assert "your last job on n2.pool.test has ended" in terminal.stdout.read()
    (usage,) = wait_for(lambda: [it for it in journal(pool.n2, event="usage") if it["job"] == "login"], "her usage")
    assert (usage["owner"], usage["cpu_seconds"] > 0) == ("alice", True)
    assert [census(pool, tag) for tag in (earlier, bobs, elsewhere)] == [{"n2": 1}, {"n2": 1}, {"n3": 1}]
    assert "login" not in [row["job"] for row in report(pool.n2, "audit")["jobs"]]


@pytest.mark.usually_on("forky")
def test_to_go_back_to_allow_lets_adopted_logins_go(tethered):
    pool, hers = tethered, new_tag()
    configure([pool.n2], "TETHER_OTHER_LOGINS = adopt")
    job = running_on(pool, "n2")
    pool.head.run(f"ssh n2 '{detach(hers)}'", user="alice")
    wait_census(pool, hers, {"n2": 1})
    assert "tether_login" in sleepers(pool.n2, hers)[0].cgroup
    configure([pool.n2], "TETHER_OTHER_LOGINS = allow")
    tell(job)
    wait_event(pool.n2, job, "usage")
    stays(pool, hers, {"n2": 1})


def test_ps_lists_what_is_no_jobs_and_end_takes_only_that(stock):
    pool, old, hers, bobs = stock, new_tag(), new_tag(), new_tag()
    pool.submit(f"ssh n2 'setsid sleep {old} </dev/null >/dev/null 2>&1 &'", on="n1").wait_done()
    pool.each("condor-tether setup --mode enforce")
    job, ranks = with_ranks(pool, ["n2"], on="n2")
    pool.head.start(f"ssh n2 'sleep {hers}; sleep {hers}'", user="alice")
    pool.head.run(f"ssh n2 '{detach(bobs)}'", user="bob")
    wait_census(pool, hers, {"n2": 1})

    listed = {entry["command"]: entry for entry in report(pool.n2, "ps --unowned")["unowned"]}
    origins = {tag: listed[f"sleep {tag}"]["origin"] for tag in (old, hers)}
    assert origins == {old: "left by an ssh login from 10.77.0.11", hers: "in an ssh login from 10.77.0.10"}
    assert listed[f"sleep {old}"]["age_seconds"] > listed[f"sleep {hers}"]["age_seconds"]
    assert {entry["user"] for entry in listed.values()} == {"alice", "bob"}
    assert not [command for command in listed if str(ranks) in command or job.dir in command]
    to_bob = pool.n2.run("condor-tether ps --unowned", user="bob").stdout
    assert (str(bobs) in to_bob, str(old) in to_bob) == (True, False)

    (orphan,) = sleepers(pool.n2, old)
    for pid, why in [
        (sleepers(pool.n2, ranks)[0].pid, "is a job's"),
        (script_of(pool.n2, job).pid, "is a job's"),
        (1, "root"),
    ]:
        assert why in pool.n2.run(f"condor-tether end --yes {pid}", check=False).stderr
    assert f"sleep {old}" in pool.n2.run(f"condor-tether end {orphan.pid}", input="n\n", check=False).stdout
    assert census(pool, old) == {"n2": 1}
    pool.n2.run(f"condor-tether end {orphan.pid}", input="y\n")
    assert [census(pool, tag) for tag in (old, ranks, hers, bobs)] == [{}, {"n2": 1}, {"n2": 1}, {"n2": 1}]
