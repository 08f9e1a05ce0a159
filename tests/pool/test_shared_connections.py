"""One ssh connection, or one tmux server, that carries the work of several owners."""

import pytest

from scenes import (
    UNTIL_TOLD,
    add_xauth_and_screen,
    census,
    detach,
    finish,
    journal,
    master,
    new_tag,
    report,
    restart_daemon,
    sleepers,
    stays,
    tell,
    until,
    wait_census,
    wait_event,
)

ROUTES = [
    pytest.param("stock", "", id="stock", marks=pytest.mark.usually_on("trixie")),
    pytest.param("tethered", "", id="direct"),
    pytest.param("tethered", "-J n3", id="by-a-jump-host"),
]


@pytest.fixture(autouse=True)
def no_old_sockets(pool):
    pool.head.run("rm -f /home/*/control-*")


def suspected(host, tag):
    """The reason, if `ps` lists that sleeper as a suspect."""
    shown = report(host, "ps")["suspects"]
    return next((it["evidence"] for it in shown if any(p["command"] == f"sleep {tag}" for p in it["processes"])), None)


@pytest.mark.parametrize(("outcome", "route"), ROUTES, indirect=["outcome"])
def test_b18_what_others_start_over_a_jobs_master_stays(outcome, route):
    pool, ssh, (first, second, hers) = outcome.pool, f"{master()} {route} n2", [new_tag() for _ in range(3)]
    opener = pool.submit(f"{ssh} '{detach(first)}'\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, first, {"n2": 1})
    pool.n1.run(f"{ssh} '{detach(hers)}'", user="alice")
    other = pool.submit(f"{ssh} '{detach(second)}'\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, second, {"n2": 1})
    sessions = {pool.n2.read(f"/proc/{sleepers(pool.n2, tag)[0].pid}/sessionid") for tag in (first, second, hers)}
    assert len(sessions) == 1, "they did not share a connection"

    tell(opener)
    opener.wait_done()
    for tag in (second, hers):
        stays(pool, tag, {"n2": 1}, 0.7)
    if outcome.tethered:
        assert "can be shared" in suspected(pool.n2, hers)
        assert not any("htcondor" in process.cgroup for process in sleepers(pool.n2, hers))
    tell(other)


@pytest.mark.parametrize(("outcome", "route"), ROUTES, indirect=["outcome"])
def test_a_job_that_is_alone_with_its_master_is_cleaned_up(outcome, bystander, route):
    """Bob's socket is in his home folder, as Ansible's is. Alice is logged in everywhere."""
    pool, ssh, tag = outcome.pool, f"{master()} {route} n2", new_tag()
    job = pool.submit(f"for n in 1 2 3; do {ssh} '{detach(tag)}'; done\n{UNTIL_TOLD}", user="bob", on="n1")
    wait_census(pool, tag, {"n2": 3})
    tell(job)
    job.wait_done()
    outcome.after_the_job(tag, {"n2": 3})


def test_a_master_out_of_others_reach_is_proof_in_any_company(tethered, bystander):
    """Ray and ClusterShell put their sockets in /tmp, of which HTCondor gives each job its own."""
    pool, tag = tethered, new_tag()
    script = f"for folder in $_CONDOR_SCRATCH_DIR /tmp; do {master('$folder')} n2 '{detach(tag)}'; done\n{UNTIL_TOLD}"
    job = pool.submit(script, on="n1", should_transfer_files="YES", transfer_executable="false")
    wait_census(pool, tag, {"n2": 2})
    job.remove()
    wait_census(pool, tag, {})


def test_a_master_that_is_opened_in_company_is_never_proof(tethered, bystander):
    """Also if a message from PAM makes the client hear late that it is let in."""
    pool, tag, stack = tethered, new_tag(), tethered.n2.read("/etc/pam.d/sshd")
    job = pool.submit(f"{master()} n2 '{detach(tag)}'; {until('told')}; {master(name=2)} n2 '{detach(tag)}'", on="n1")
    wait_census(pool, tag, {"n2": 1})
    pool.n2.write("/etc/pam.d/sshd", f"account optional pam_echo.so Your password expires.\n{stack}")
    try:
        tell(job, "told")
        job.wait_done()
    finally:
        pool.n2.write("/etc/pam.d/sshd", stack)
    stays(pool, tag, {"n2": 2})
    assert "its user is logged in to n1" in suspected(pool.n2, tag)


def test_what_a_job_began_before_it_had_company_ends_with_it(tethered):
    pool, ssh, early, hers = tethered, f"{master()} n2", new_tag(), new_tag()
    job = pool.submit(f"{ssh} '{detach(early)}'\nsleep 2.5; touch alone\n{UNTIL_TOLD}", on="n1")
    job.wait_file("alone")
    pool.n1.run(f"{ssh} '{detach(hers)}'", user="alice")
    wait_event(pool.n2, job, "set-apart")
    restart_daemon(pool.n2)
    finish(pool, job, early)
    stays(pool, hers, {"n2": 1})
    assert suspected(pool.n2, hers)
    pool.n2.run(f"condor-tether end --yes {sleepers(pool.n2, hers)[0].pid}")
    assert census(pool, hers) == {}


@pytest.mark.usually_on("forky")
def test_a_source_that_has_been_away_vouches_for_nothing(tethered):
    pool, ssh, tag, hers = tethered, f"{master()} n2", new_tag(), new_tag()
    job = pool.submit(f"{ssh} '{detach(tag)}'\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, tag, {"n2": 1})
    pool.n1.run("condor_off -daemon TETHER; while pgrep -f '[t]ether/daemon'; do sleep 0.1; done")
    pool.n1.run(f"{ssh} '{detach(hers)}'", user="alice")
    pool.n1.run("condor_on -daemon TETHER")
    tell(job)
    wait_event(pool.n2, job, "attempt-ended")
    stays(pool, hers, {"n2": 1})


def test_her_login_through_a_jobs_tunnel_stays(tethered):
    pool, hers = tethered, new_tag()
    job = pool.submit(f"ssh -f -N -L 2222:n3:22 n2; touch ready\n{UNTIL_TOLD}", on="n1")
    job.wait_file("ready")
    pool.n1.run(f"ssh -p 2222 localhost '{detach(hers)}'", user="alice")
    tell(job)
    job.wait_done()
    stays(pool, hers, {"n3": 1})


def test_a_jobs_tmux_ends_with_it_unless_she_has_joined_it(tethered):
    pool, (ranks, unjoined, window, detached) = tethered, [new_tag() for _ in range(4)]
    script = f"""ssh n2 '{detach(ranks)}'; ssh n3 tmux -L job new -d sleep {unjoined}
        ssh n2 tmux -L job new -d sleep 600; touch ready\n{until("finish")}"""
    job = pool.submit(script, on="n1")
    job.wait_file("ready")
    commands = f"tmux -L job new -d sleep {window} \\; new -d 'setsid -f sleep {detached}; sleep 0.3'"
    pool.head.run("ssh n2 sh", user="alice", input=commands)
    wait_census(pool, detached, {"n2": 1})
    finish(pool, job, ranks)
    wait_census(pool, unjoined, {})
    for tag in (window, detached):
        stays(pool, tag, {"n2": 1}, 0.5)
    assert "tmux" in suspected(pool.n2, window)
    assert not journal(pool.n3, job, "set-apart")


@pytest.mark.usually_on("trixie")
def test_a_jobs_screen_ends_with_it_unless_she_has_joined_it(tethered):
    pool, (ranks, unjoined, window) = tethered, [new_tag() for _ in range(3)]
    add_xauth_and_screen(pool)
    screen = "SCREENDIR=/var/tmp/screens screen"
    script = f"""ssh n2 '{detach(ranks)}'; ssh n3 {screen} -dmS job sleep {unjoined}
        ssh n2 {screen} -dmS job sleep 600\n{UNTIL_TOLD}"""
    job = pool.submit(script, on="n1")
    wait_census(pool, 600, {"n2": 1})
    pool.head.run(f"ssh n2 {screen} -S job -X screen sleep {window}", user="alice")
    for tag, host in ((window, "n2"), (unjoined, "n3")):
        wait_census(pool, tag, {host: 1})
    finish(pool, job, ranks)
    wait_census(pool, unjoined, {})
    stays(pool, window, {"n2": 1}, 0.5)
    assert "screen" in suspected(pool.n2, window)
