"""Cases F1 to F9 and L10: the promise holds when something else has gone wrong."""

import pytest

from harness import wait_for
from scenes import (
    IGNORING_TERM,
    LEASE,
    ON_NODE_0,
    PEER_PORT,
    UNTIL_TOLD,
    alarms,
    census,
    configure,
    daemon_pid,
    detach,
    finish,
    in_cgroups_of_ours,
    journal,
    keeper_pid,
    leave_on,
    new_tag,
    of_user,
    report,
    restart_daemon,
    restartable,
    slot_value,
    start_daemon,
    starter_of,
    stays,
    stop_daemon,
    tell,
    until,
    wait_census,
    wait_daemon,
    wait_event,
    with_ranks,
)

pytestmark = pytest.mark.usually_on("forky")


@pytest.mark.parametrize("where", ["n1", "n3"])
def test_f1_the_old_run_is_gone_before_the_restarted_job_begins(outcome, bystander, where):
    pool, tag = outcome.pool, new_tag()
    job = pool.submit(restartable(tag), on="n1", job_max_vacate_time=6)
    wait_census(pool, tag, {"n1": 1, "n2": 1, "n3": 1})
    pool.head.run(f"condor_qedit {job.id} Requirements 'Machine == \"{where}.pool.test\"'", user="alice")
    pool.n1.run(f"kill -KILL {starter_of(pool.n1, job)}")
    assert job.wait_file("found", timeout=60) == ("0\n" if outcome.tethered else "3\n")
    if outcome.tethered:
        assert wait_for(lambda: journal(pool.n1, job, "attempt-ended"), "the end")[0]["reason"] == "starter-died"


def test_a_job_restarted_while_its_old_run_lives_has_that_run_ended_first(tethered, bystander):
    pool, tag = tethered, new_tag()
    job = pool.submit(restartable(tag), on="n1", job_lease_duration=LEASE, job_max_vacate_time=1)
    wait_census(pool, tag, {"n1": 1, "n2": 1, "n3": 1})
    wait_event(pool.n1, job, "attempt-started")
    stays(pool, tag, {"n1": 1, "n2": 1, "n3": 1})  # the restart must come in a later second than the start
    pool.head.run(f"condor_qedit {job.id} Requirements 'Machine == \"n3.pool.test\"'", user="alice")
    hung = f"{starter_of(pool.n1, job)} {pool.n1.condor_pids('condor_startd')[0]}"
    pool.n1.run(f"kill -STOP {hung}")
    try:
        pool.head.run(f"kill -KILL {pool.head.condor_pids('condor_shadow')[0]}")
        assert job.wait_file("found", timeout=90) == "0\n"
        assert journal(pool.n1, job, "attempt-ended")[0]["reason"] == "restarted"
        assert not [process for process in of_user(pool.n1) if job.dir in process.args]
    finally:
        pool.n1.run(f"kill -CONT {hung}")


def test_a_login_ends_with_a_run_whose_starter_died_before_the_startd_was_asked(outcome, bystander):
    """With the startd and the procd stopped, the run gets no name, and its script outlives the starter."""
    pool = outcome.pool

    def staged_in_time():
        tag = new_tag()
        hung = " ".join(map(str, pool.n1.condor_pids("condor_startd") + pool.n1.condor_pids("condor_procd")))
        job = pool.submit(f"mkdir once || exit\n{UNTIL_TOLD}\n{leave_on(['n2'], tag)}\ntouch left", on="n1")
        started = f"until [ -e {job.dir}/once ]; do sleep 0.01; done"
        try:
            pool.n1.run(f"{started}; kill -STOP {hung}; pkill -KILL condor_starter")
            tell(job)
            job.wait_file("left")
        finally:
            pool.n1.run(f"kill -CONT {hung}")
        outcome.after_the_job(tag, {"n2": 1})
        if not outcome.tethered or journal(pool.n2, event="login")[-1]["job"] == "?":
            return True
        job.wait_done(60)
        return False

    # A test in which something was ended is not retried, so this one has its own second try.
    assert staged_in_time() or staged_in_time(), "the startd was stopped too late, twice"


def test_a_login_that_comes_and_goes_while_its_sources_startd_hangs_ends_with_the_job(tethered, bystander):
    pool = tethered

    def staged_in_time():
        tag, startd = new_tag(), min(pool.n1.condor_pids("condor_startd"))
        job = pool.submit(f"touch ready\n{until('go')}\n{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1")
        try:
            pool.n1.run(f"until [ -e {job.dir}/ready ]; do sleep 0.01; done; kill -STOP {startd}; touch {job.dir}/go")
            wait_census(pool, tag, {"n2": 1}, timeout=60)
            unnamed = not journal(pool.n2, job, "login")
        finally:
            pool.n1.run(f"kill -CONT {startd}")
        assert wait_event(pool.n2, job, "login")["late"] == unnamed
        finish(pool, job, tag)
        return unnamed

    assert staged_in_time() or staged_in_time(), "the startd was stopped too late, twice"


def test_f2_all_is_cleaned_when_htcondor_is_back(outcome, bystander):
    pool, tag, everywhere = outcome.pool, new_tag(), {"n1": 1, "n2": 1, "n3": 1}
    job = pool.submit(f"mkdir once || exit\n{leave_on(everywhere, tag)}\nexec sleep {tag}", on="n1")
    everywhere["n1"] += 1
    wait_census(pool, tag, everywhere)
    pool.n1.run(f"kill -KILL {' '.join(map(str, filter(None, [daemon_pid(pool.n1), *pool.n1.condor_pids()])))}")
    stays(pool, tag, everywhere)
    pool.n1.start_condor()
    pool.n1.wait_condor()
    outcome.after_the_job(tag, everywhere)
    job.remove()


def test_a_daemon_that_starts_as_its_master_dies_makes_way_for_the_next_masters(tethered, bystander):
    pool, old = tethered, daemon_pid(tethered.n1)
    successor = f"pgrep -P {keeper_pid(pool.n1)} -f -- --kept | grep -vx {old}"
    condor = " ".join(map(str, pool.n1.condor_pids()))
    pool.n1.run(f"kill -KILL {old}; until new=$({successor}); do :; done; kill -STOP $new; kill -KILL {condor}")
    wait_for(lambda: not pool.n1.condor_pids(), "HTCondor to be gone")
    pool.n1.run(f"kill -CONT {daemon_pid(pool.n1)}")
    wait_for(lambda: not daemon_pid(pool.n1), "the old master's daemon to exit")
    pool.n1.start_condor()
    pool.n1.wait_condor()
    wait_daemon(pool.n1)
    finish(pool, *with_ranks(pool, ["n2"], on="n1"))


def test_f3_nothing_is_ended_when_the_schedd_and_the_shadow_come_back(tethered):
    pool, tag = tethered, new_tag()
    job = pool.submit(f"{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, tag, {"n2": 1})
    wait_for(lambda: job.ad().get("NumJobStarts") == 1, "the schedd to have the start on disk")
    pool.head.run(f"kill -KILL {pool.head.condor_pids('condor_schedd')[0]} {pool.head.condor_pids('condor_shadow')[0]}")
    wait_for(lambda: "\n023 " in job.log(), "the shadow to reconnect", 60)
    stays(pool, tag, {"n2": 1})
    tell(job)
    assert job.wait_done()["ExitCode"] == 0
    wait_census(pool, tag, {})


def test_f4_f8_a_lease_outlasts_a_blocked_port_and_a_short_cut_but_not_a_long_one(tethered):
    """n2 has only its way to the lead's port blocked, and n3 is cut off."""
    pool, tag, both = tethered, new_tag(), {"n2": 1, "n3": 1}
    job = pool.submit(f"{leave_on(both, tag)}\n{UNTIL_TOLD}", on="n1", job_lease_duration=LEASE)
    wait_census(pool, tag, both)
    pool.cut("n3")
    stays(pool, tag, both, LEASE / 3)
    pool.heal()
    pool.block_port("n1", PEER_PORT)
    pool.cut("n3")
    wait_census(pool, tag, {"n2": 1}, timeout=3 * LEASE)
    assert wait_event(pool.n3, job, "attempt-ended")["reason"] == "lease-expired"
    wait_event(pool.n2, job, "lease-renewed", timeout=LEASE)
    assert "lead-silent" in alarms(pool.n2)
    stays(pool, tag, {"n2": 1})
    pool.heal()
    wait_for(lambda: "lead-silent" not in alarms(pool.n2), "the alarm to clear")
    tell(job)
    wait_census(pool, tag, {})


def test_f8_a_blocked_port_holds_up_one_login_and_a_lasting_one_is_traced_later(tethered):
    pool, tag = tethered, new_tag()
    pool.block_port("n1", PEER_PORT)
    script = f"ssh n2 true; touch first\nssh n2 'sleep {tag} & {detach(tag)} wait' &\n{UNTIL_TOLD}"
    job = pool.submit(ON_NODE_0 + script, nodes=["n1", "n2"])
    job.wait_file("first")
    wait_census(pool, tag, {"n2": 2})
    # The second login has run its command while the question about it is still out.
    mine = [event for event in journal(pool.n2, event="login-left") if event["time"] > job.ad()["QDate"]]
    assert len(mine) == 1
    assert "peer-unreachable" in alarms(pool.n2)
    pool.heal()
    assert wait_event(pool.n2, job, "login")["late"]
    tell(job)
    wait_census(pool, tag, {})


def test_f5_daemons_restart_on_either_end_and_jobs_end_while_they_are_down(tethered, bystander):
    pool, tags = tethered, {name: new_tag() for name in ("lead down", "annex down", "lives")}
    jobs = {name: pool.submit(f"{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1") for name, tag in tags.items()}
    for tag in tags.values():
        wait_census(pool, tag, {"n2": 1})
    restart_daemon(pool.n1, "KILL")
    restart_daemon(pool.n2, "KILL")
    for name, host in (("lead down", pool.n1), ("annex down", pool.n2)):
        stop_daemon(host)
        tell(jobs[name])
        jobs[name].wait_done()
        assert census(pool, tags[name]) == {"n2": 1}
        start_daemon(host)
        wait_census(pool, tags[name], {})
    stays(pool, tags["lives"], {"n2": 1})
    tell(jobs["lives"])
    wait_census(pool, tags["lives"], {})


def test_f5_a_login_waits_out_a_restart_on_either_end(tethered):
    pool, tag = tethered, new_tag()
    steps = "".join(f"until [ -e {step} ]; do sleep 0.02; done\n{leave_on(['n2'], tag)}\n" for step in ("n1", "n2"))
    job = pool.submit(f"ssh n2 true; touch ready\n{steps}{UNTIL_TOLD}", on="n1")
    job.wait_file("ready")
    for logins, host in enumerate((pool.n1, pool.n2), 1):
        host.run(f"kill -KILL {daemon_pid(host)}; touch {job.dir}/{host.name}")
        wait_census(pool, tag, {"n2": logins})
        wait_daemon(host)
    tell(job)
    wait_census(pool, tag, {})


@pytest.mark.parametrize("acquainted", [True, False], ids=["known source", "first contact"])
def test_f5_a_login_waits_for_its_source_when_both_ends_restart(tethered, bystander, acquainted):
    """n2 has met n1 by the bystander's login. It knows no job of n1's, which would vouch for that host too."""
    pool, tag = tethered, new_tag()
    job = pool.submit(f"touch ready\n{UNTIL_TOLD}\n{leave_on(['n2'], tag)}\nsleep 600", on="n1")
    job.wait_file("ready")
    wait_for(lambda: slot_value(pool, pool.n1, "Name", "TetherHealthy =!= undefined"), "the collector to know of n1")
    stop_daemon(pool.n1)
    # Each case leaves n2 only one way to know n1 for a worker: its saved list, or the collector.
    pool.n2.run(
        "mount --bind /usr/bin/false /usr/bin/condor_status" if acquainted else "rm /run/condor-tether/workers*"
    )
    try:
        restart_daemon(pool.n2)
        tell(job)
        stays(pool, tag, {})
        start_daemon(pool.n1)
        wait_census(pool, tag, {"n2": 1})
    finally:
        pool.n2.run("umount /usr/bin/condor_status", check=acquainted)
    job.remove()
    wait_census(pool, tag, {})


def test_an_ssh_that_has_left_its_parent_is_traced_to_a_job_that_the_daemon_has_not_met(tethered, bystander):
    pool, tag = tethered, new_tag()
    configure([pool.n1], "TETHER_SWEEP_INTERVAL = 3600")
    pool.n1.run("condor-tether off")
    job = pool.submit(f"touch ready\n{UNTIL_TOLD}\n(ssh -n n2 sleep {tag} &); sleep 600", on="n1")
    job.wait_file("ready")
    pool.n1.run("condor-tether on")
    tell(job)
    wait_census(pool, tag, {"n2": 1})
    job.remove()
    wait_census(pool, tag, {})


def test_a_login_that_waits_for_a_daemon_that_dies_is_answered_by_the_next(tethered):
    pool = tethered
    job = pool.submit(f"{UNTIL_TOLD}\nssh n2 cat /proc/self/cgroup", on="n1")
    job.wait_running()
    pool.n2.run(f"kill -STOP {daemon_pid(pool.n2)}")
    tell(job)
    wait_for(lambda: pool.n2.read("/proc/net/unix").count("root-socket") > 1, "the request")
    restart_daemon(pool.n2, "KILL")
    job.wait_done()
    assert "/tether_" in job.output()


def test_a_rebooted_lead_has_ended_its_attempts(tethered):
    pool, tag = tethered, new_tag()
    job = pool.submit(f"mkdir once || exit\n{leave_on(['n2'], tag)}\nsleep 600", on="n1")
    wait_census(pool, tag, {"n2": 1})
    pool.n1.reboot()
    wait_census(pool, tag, {}, timeout=60)
    assert wait_event(pool.n2, job, "attempt-ended")["reason"] in ("lead-rebooted", "restarted")


HOPPER = "import os, signal\nsignal.signal(15, signal.SIG_IGN)\nwhile not os.fork(): pass"


def test_f6_forking_ignoring_stopping_and_nesting_leave_nothing(tethered, bystander):
    pool, tag = tethered, new_tag()
    script = f"""echo '{HOPPER}' >hopper.py
ssh n2 "nice python3 $PWD/hopper.py </dev/null >/dev/null 2>&1 &"
{leave_on(["n2"], tag, IGNORING_TERM)}
ssh n2 "sh -c 'kill -STOP \\$\\$' </dev/null >/dev/null 2>&1 &"
nest=/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)/nest/deeper
until mkdir -p $nest 2>/dev/null; do sleep 0.1; done
echo $$ >$nest/cgroup.procs && grep -c deeper /proc/self/cgroup >nested
{leave_on(["n3"], tag)}
{UNTIL_TOLD}"""
    job = pool.submit(script, on="n1", job_max_vacate_time=1)
    wait_census(pool, tag, {"n2": 1})
    # HTCondor delegates a job's cgroup only where there are controllers.
    pool.n1.run("chown -R alice /sys/fs/cgroup/htcondor/*slot*")
    wait_census(pool, tag, {"n2": 1, "n3": 1})
    assert job.read("nested") == "1\n"
    assert "T" in {process.state for process in in_cgroups_of_ours(pool.n2)}
    tell(job)
    wait_census(pool, tag, {})
    annex = f"/sys/fs/cgroup/htcondor/tether_{journal(pool.n2, job)[0]['attempt']}_2001"
    wait_for(lambda: pool.n2.run(f"test -e {annex}", check=False).returncode, "the annex to be removed")


def test_l10_bursts_of_short_logins_all_succeed_and_leave_no_state(tethered):
    pool, logins = tethered, 2000
    # The cheapest key exchange, since the pool's hosts share two cores.
    ssh = "ssh -n -o KexAlgorithms=curve25519-sha256 n2 grep -c tether_ /proc/self/cgroup"
    descriptors = f"ls /proc/{daemon_pid(pool.n2)}/fd | wc -l"
    before = int(pool.n2.run(descriptors).stdout)
    job = pool.submit(f"seq {logins} | xargs -P 64 -I @ {ssh}; touch done\n{UNTIL_TOLD}", on="n1")
    job.wait_file("done", timeout=600)
    assert (job.output(), job.error()) == ("1\n" * logins, "")
    wait_for(lambda: int(pool.n2.run(descriptors).stdout) <= before + 4, "the descriptors to be closed")
    assert int(pool.n2.run("cat /run/condor-tether/state/annex-* | wc -c").stdout) < 100_000
    assert report(pool.n2, "status")["annexes"] == 1
