"""Cases B1 to B5, B7, B8 and B11: nothing but the job is touched, and a fault of ours stops nothing."""

import json
import time

import pytest

from harness import wait_for
from scenes import (
    IGNORING_TERM,
    JOURNAL,
    ON_NODE_0,
    UNTIL_TOLD,
    alarms,
    census,
    configure,
    daemon_pid,
    detach,
    journal,
    leave_on,
    new_tag,
    report,
    sleepers,
    start_daemon,
    stays,
    stop_daemon,
    stopped,
    tell,
    wait_census,
    wait_event,
)

ALL = ["n1", "n2", "n3"]
ONE_EACH = dict.fromkeys(ALL, 1)


def test_b1_b2_the_users_other_job_and_own_logins_are_untouched(tethered, bystander):
    pool, doomed, spared, own = tethered, new_tag(), new_tag(), new_tag()
    jobs = [pool.submit(f"{ON_NODE_0}{leave_on(ALL, tag)}\n{UNTIL_TOLD}", nodes=ALL) for tag in (doomed, spared)]
    for tag in (doomed, spared):
        wait_census(pool, tag, ONE_EACH)
    pool.head.run(f"ssh n2 tmux -L from-head new -d sleep {own}", user="alice")
    pool.n1.run(f"ssh n2 tmux -L from-worker new -d sleep {own}", user="alice")
    wait_census(pool, own, {"n2": 2})
    jobs[0].remove()
    wait_census(pool, doomed, {})
    stays(pool, spared, ONE_EACH)
    assert [process.cgroup for process in sleepers(pool.n2, own)] == ["/init", "/init"]
    why = report(pool.n2, f"why {sleepers(pool.n2, bystander)[0].pid}")
    assert (why["verdict"], why["job"]) == ("nobody", None)
    assert "its client on n1.pool.test is outside every job" in why["evidence"]
    tell(jobs[1])
    assert jobs[1].wait_done()["ExitCode"] == 0


@pytest.mark.usually_on("forky")
def test_b3_a_copied_marker_or_an_edited_ad_affects_nobody_else(tethered):
    pool, victim, liar, copycat = tethered, new_tag(), new_tag(), new_tag()
    configure([pool.n1], "TETHER_SWEEP_INTERVAL = 1")
    script = f"echo $CONDOR_TETHER_RUN >marker; cp $_CONDOR_JOB_AD ad\n{leave_on(['n2'], victim)}\nsleep 600"
    job = pool.submit(script, on="n1")
    wait_census(pool, victim, {"n2": 1})
    marker, ad = job.read("marker").strip(), job.ad()
    pool.n1.start(f"CONDOR_TETHER_RUN={marker} exec sleep {copycat}", user="bob")
    lies = f"""export CONDOR_TETHER_RUN={marker}; cat >$_CONDOR_JOB_AD <<'END'
{job.read("ad")}
END
/usr/local/libexec/condor-tether/wrapper true; /usr/local/libexec/condor-tether/exit exit <$_CONDOR_JOB_AD
{leave_on(["n2"], liar)}
{UNTIL_TOLD}"""
    forged = pool.submit(lies, user="bob", on="n1", **{"MY.AllRemoteHosts": json.dumps(ad["RemoteHost"])})
    wait_census(pool, liar, {"n2": 1})
    tell(forged)
    wait_census(pool, liar, {})
    stays(pool, victim, {"n2": 1})
    job.remove()
    wait_census(pool, victim, {})
    stays(pool, copycat, {"n1": 1}, 2)


@pytest.mark.usually_on("forky")
def test_b4_the_next_job_in_the_slot_and_a_reused_pid_are_untouched(tethered):
    pool, old, new, reuser = tethered, new_tag(), new_tag(), new_tag()
    configure([pool.n1], "TETHER_FENCE_TIMEOUT = 0\nTETHER_KILL_GRACE = 15")
    pinned = {"requirements": "SlotID == 1", "nodes": ["n1"]}
    first = pool.submit(f"{leave_on(['n1'], old, IGNORING_TERM)}\n{leave_on(['n1'], old)}\n{UNTIL_TOLD}", **pinned)
    wait_census(pool, old, {"n1": 2})
    pids = {process.pid for process in sleepers(pool.n1, old)}
    second = pool.submit(f"{leave_on(['n1'], new)}\n{detach(new)}\n{UNTIL_TOLD}", **pinned)
    tell(first)
    wait_census(pool, old, {"n1": 1})
    (freed,) = pids - {process.pid for process in sleepers(pool.n1, old)}

    def reuse():
        line = f"echo {freed - 1} >/proc/sys/kernel/ns_last_pid; setpriv --reuid alice sleep {reuser} &"
        return int(pool.n1.run(f"{line} [ $! = {freed} ] || kill $!; echo $!").stdout) == freed

    wait_for(reuse, "the pid to be reused")
    wait_census(pool, new, {"n1": 2})
    assert census(pool, old) == {"n1": 1}
    wait_census(pool, old, {})
    stays(pool, new, {"n1": 2})
    assert [process.pid for process in sleepers(pool.n1, reuser)] == [freed]
    tell(second)
    assert second.wait_done()["ExitCode"] == 0


@pytest.mark.usually_on("forky")
def test_a_new_run_waits_for_what_another_job_left(tethered):
    pool, tag = tethered, new_tag()
    first = pool.submit(f"{leave_on(['n2'], tag, IGNORING_TERM)}\n{UNTIL_TOLD}", on="n1", job_max_vacate_time=12)
    wait_census(pool, tag, {"n2": 1})
    tell(first)
    wait_event(pool.n2, first, "ended")
    second = pool.submit(f"pgrep -cfx 'sleep {tag}'", user="bob", on="n2")
    wait_for(lambda: pool.n2.condor_pids("condor_starter"), "the second job's starter")
    assert census(pool, tag) == {"n2": 1}
    second.wait_done()
    assert second.output() == "0\n"


@pytest.mark.usually_on("forky")
def test_b5_jobs_and_logins_go_on_when_the_daemon_is_hung_dead_or_uninstalled(tethered):
    pool, package = tethered, "$(python3 -c 'import sysconfig; print(sysconfig.get_path(\"purelib\"))')/condor_tether"
    pool.n1.run(f"kill -STOP {daemon_pid(pool.n1)}")
    stop_daemon(pool.n2)
    pool.n3.run(f"mv {package} /var/tmp/uninstalled; kill {daemon_pid(pool.n3)}")
    try:
        logins = [pool.head.start(f"ssh {name} hostname -s", user="alice") for name in ALL]
        jobs = [pool.submit("hostname -s", on=name) for name in ALL]
        assert [login.communicate(timeout=30)[0].strip() for login in logins] == ALL
        assert [job.wait_done(60)["ExitCode"] for job in jobs] == [0, 0, 0]
        assert [job.output().strip() for job in jobs] == ALL
    finally:
        pool.n3.run(f"mv /var/tmp/uninstalled {package}")
    start_daemon(pool.n3)


@pytest.mark.usually_on("trixie")
def test_b5_the_promise_holds_with_the_disk_full(tethered, bystander):
    pool, tag, directories = tethered, new_tag(), [JOURNAL.rpartition("/")[0], "/run/condor-tether/state"]
    for directory in directories:
        pool.n2.run(
            f"mkdir -p {directory}; mount -t tmpfs -o size=4k full {directory}; ! cat /dev/zero >{directory}/filler"
        )
    try:
        job = pool.submit(f"{leave_on(['n2', 'n3'], tag)}\n{UNTIL_TOLD}", on="n2")
        wait_census(pool, tag, {"n2": 1, "n3": 1})
        assert alarms(pool.n2) >= {"journal-unwritable", "state-unsaved"}
        tell(job)
        assert job.wait_done()["ExitCode"] == 0
        wait_census(pool, tag, {})
    finally:
        pool.n2.run(f"umount --lazy {' '.join(directories)}")
    wait_event(pool.n2, job, "login")


def test_b7_ssh_to_job_and_a_checkpoint_do_not_end_the_job(tethered):
    pool, before, after = tethered, new_tag(), new_tag()
    script = f"""cd $(dirname $0)
if mkdir once; then {leave_on(["n2"], before)}; until [ -e checkpoint ]; do sleep 0.1; done; exit 85; fi
{leave_on(["n2"], after)}
{UNTIL_TOLD}"""
    transfer = {"should_transfer_files": "YES", "transfer_executable": "false", "transfer_output_files": '""'}
    job = pool.submit(script, on="n1", checkpoint_exit_code=85, **transfer)
    wait_census(pool, before, {"n2": 1})
    job.wait_running()
    assert pool.head.run(f"condor_ssh_to_job -auto-retry {job.id} hostname -s", user="alice").stdout == "n1\n"
    stays(pool, before, {"n2": 1})
    tell(job, "checkpoint")
    wait_census(pool, after, {"n2": 1})
    wait_census(pool, before, {})
    stays(pool, after, {"n2": 1})
    tell(job)
    ad = job.wait_done()
    assert (ad["ExitCode"], ad["NumShadowStarts"]) == (0, 1)
    wait_census(pool, after, {})


@pytest.mark.usually_on("trixie")
def test_b8_a_login_from_a_worker_with_no_daemon_is_a_suspect_until_root_ends_it(tethered):
    pool, ranks, own = tethered, new_tag(), new_tag()
    job = pool.submit(f"{ON_NODE_0}{leave_on(['n2'], ranks)}\n{UNTIL_TOLD}", nodes=ALL)
    wait_census(pool, ranks, {"n2": 1})
    stop_daemon(pool.n3)
    pool.n3.run(f"ssh n2 '{detach(own)}'", user="alice")
    wait_event(pool.n2, job, "suspect")
    tell(job)
    wait_census(pool, ranks, {})
    stays(pool, own, {"n2": 1})

    pid = sleepers(pool.n2, own)[0].pid
    assert report(pool.n2, f"why {pid}")["verdict"] == "suspect"
    assert [[p["pid"] for p in suspect["processes"]] for suspect in report(pool.n2, "ps")["suspects"]] == [[pid]]
    assert report(pool.n2, "ps", user="bob")["suspects"] == []
    assert "only root" in pool.n2.run(f"condor-tether end --yes {pid}", user="alice", check=False).stderr
    assert "is never ended" in pool.n2.run("condor-tether end --yes 1", check=False).stderr
    declined = pool.n2.run(f"condor-tether end {pid}", input="n\n", check=False)
    assert (declined.returncode, f"sleep {own}" in declined.stdout, census(pool, own)) == (1, True, {"n2": 1})
    pool.n2.run(f"condor-tether end {pid}", input="y\n")
    assert census(pool, own) == {}
    wait_event(pool.n2, job, "suspect-ended")


@pytest.mark.usually_on("trixie")
def test_b11_ranks_get_the_jobs_own_signal_and_all_of_its_vacate_time(tethered):
    pool = tethered
    script = """cat >rank <<END
trap 'sleep 30; touch $PWD/due; sleep 1; ssh n3 "sleep 2; touch $PWD/fresh"; ssh n2 touch $PWD/saved; exit' USR1
touch $PWD/ready; while :; do sleep 1 & wait; done
END
ssh n2 "setsid bash $PWD/rank </dev/null >/dev/null 2>&1 &"; sleep 600"""
    job = pool.submit(script, on="n1", kill_sig="SIGUSR1", job_max_vacate_time=60)
    job.wait_file("ready")
    job.remove()
    job.wait_file("due", timeout=45)
    with stopped(pool.n1, daemon_pid(pool.n1)):  # so n3 hears of the end from n2 first
        time.sleep(2)
    job.wait_file("saved", timeout=45)
    assert (job.path / "fresh").exists()
    assert not journal(pool.n2, job, "killed")
    # The node that is ending the attempt must not keep that attempt's own login waiting for the end.
    assert [login["late"] for login in journal(pool.n2, job, "login")] == [False, False]
