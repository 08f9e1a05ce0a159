"""Case L13, and what else happens at a job's very end: the grace period, and how the end is told."""

import pytest

from harness import wait_for
from scenes import (
    UNTIL_TOLD,
    configure,
    finish,
    journal,
    leave_on,
    new_tag,
    sleepers,
    start_daemon,
    stays,
    stop_daemon,
    tell,
    until,
    wait_annex_removed,
    wait_census,
    wait_event,
    with_ranks,
)

GRACE = 5


@pytest.mark.usually_on("trixie")
def test_l13_deny_lets_a_post_scripts_login_in(tethered, bystander):
    pool = tethered
    configure([pool.n1], "STARTER_ALLOW_JOB_PRE_AND_POST_CMD = true")  # HTCondor 25 ignores a PostCmd by default
    configure([pool.n2], "TETHER_OTHER_LOGINS = deny")
    pool.n1.write("/usr/local/bin/tidy", "#!/bin/sh\nssh n2 echo tidied >tidied 2>&1\n", 0o755)
    job = pool.submit("true", on="n1", **{"MY.PostCmd": '"/usr/local/bin/tidy"'})
    job.wait_done()
    assert job.read("tidied") == "tidied\n"
    assert "login refused" in pool.n1.run("ssh n2 true", user="bob", check=False).stdout


@pytest.mark.usually_on("trixie")
@pytest.mark.parametrize("where", [{"on": "n1"}, {"nodes": ["n1"]}], ids=["vanilla", "parallel"])
def test_what_a_post_script_detaches_outlasts_the_job_and_ends_with_the_starter(outcome, bystander, where):
    """It gets in on n3, which takes neither guests nor people."""
    pool, before, own, after = outcome.pool, new_tag(), new_tag(), new_tag()
    everywhere = {"n1": 1, "n2": 1, "n3": 1}
    configure([pool.n2], "TETHER_KILL_GRACE = 0")
    configure([pool.n3], "TETHER_OTHER_LOGINS = deny\nTETHER_GUESTS = deny")
    pool.n1.write("/usr/local/bin/prepare", f"#!/bin/sh\n{leave_on(['n2'], before)}\n", 0o755)
    pool.n1.write("/usr/local/bin/tidy", f"#!/bin/sh\n{leave_on(everywhere, after)}\n{until('tidied')}\n", 0o755)
    scripts = {"MY.PreCmd": '"/usr/local/bin/prepare"', "MY.PostCmd": '"/usr/local/bin/tidy"'}
    job = pool.submit(f"{leave_on(['n2'], own)}\n{UNTIL_TOLD}", **where, **scripts)
    wait_census(pool, own, {"n2": 1})
    stays(pool, before, {"n2": 1})
    tell(job)
    wait_census(pool, after, everywhere)
    for tag in (before, own):
        wait_census(pool, tag, {} if outcome.tethered else {"n2": 1})
    stays(pool, after, everywhere, 2)
    tell(job, "tidied")
    assert job.wait_done()["ExitCode"] == 0
    outcome.after_the_job(after, everywhere)


@pytest.mark.usually_on("forky")
def test_ranks_that_obey_the_signal_are_not_said_to_be_killed(tethered, bystander):
    """Their logins are still open, so that sshd's own processes exit at the same moment."""
    pool, tag, hosts = tethered, new_tag(), {"n2": 4, "n3": 4}
    logins = "".join(f"ssh -n {host} 'sleep {tag}; true' &\n" * number for host, number in hosts.items())
    for _ in range(3):
        job = pool.submit(logins + UNTIL_TOLD, on="n1", job_max_vacate_time=60)
        wait_census(pool, tag, hosts)
        annexes = {host: sleepers(host, tag)[0].cgroup for host in (pool.n2, pool.n3)}
        finish(pool, job, tag)
        for host, annex in annexes.items():
            wait_annex_removed(host, annex)
            wait_event(host, job, "ended")
            assert not journal(host, job, "killed")


@pytest.mark.usually_on("trixie")
def test_the_grace_period_counts_from_the_signal_when_the_daemon_was_down_at_the_end(tethered, bystander):
    pool, tag = tethered, new_tag()
    script = f"""cat >rank <<END
trap 'sleep 2; touch $PWD/saved; trap "" TERM; exec sleep {tag}' TERM
sleep {tag} & wait
END
ssh n2 "setsid bash $PWD/rank </dev/null >/dev/null 2>&1 &"
{UNTIL_TOLD}"""
    job = pool.submit(script, on="n1", job_max_vacate_time=GRACE)
    wait_census(pool, tag, {"n2": 1})
    stop_daemon(pool.n2)
    try:
        tell(job)
        wait_event(pool.n1, job, "attempt-ended")
        stays(pool, tag, {"n2": 1}, GRACE + 1)
    finally:
        start_daemon(pool.n2)
    assert wait_event(pool.n2, job, "killed")["count"] == 1
    assert (job.path / "saved").exists()
    wait_census(pool, tag, {})


@pytest.mark.usually_on("forky")
def test_a_removed_job_is_explained_as_removed(tethered, bystander):
    pool = tethered
    (removed, tag), exited = with_ranks(pool, ["n2"], on="n1"), with_ranks(pool, ["n2"], on="n1")
    removed.remove()
    wait_census(pool, tag, {})
    finish(pool, *exited)

    def story_of(job):
        job.wait_done()

        def told():
            story = pool.head.run(f"condor-tether explain {job.id}", user="alice", check=False).stdout
            return "the attempt ended" in story and story

        return wait_for(told, "the end in the story")

    story = story_of(removed)
    assert "the attempt ended: the job was removed" in story
    assert "its main process exited" not in story
    assert "the attempt ended: its main process exited" in story_of(exited[0])
