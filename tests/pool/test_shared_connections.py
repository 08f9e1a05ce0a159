"""One ssh connection that carries the work of several owners: each session is judged by the master's clients."""

import time

import pytest

from condor_tether.ownership.attribution.logins import SLACK
from harness import wait_for
from scenes import (
    UNTIL_TOLD,
    census,
    configure,
    daemon_pid,
    detach,
    finish,
    journal,
    master,
    new_tag,
    reload_sshd,
    report,
    restart_daemon,
    script_of,
    sleepers,
    stays,
    stopped,
    tell,
    until,
    wait_census,
    wait_daemon,
    wait_event,
)
from ssh_scenes import EXPORT, on_both_opensshs, suspected_by

SSH = f"{master()} n2"
# The packet that tells a client that it has got in, and no other, has this length.
LOSE_ONCE = """table ip lossy { chain in { type filter hook input priority 0;
    tcp sport 22 ip length 80 limit rate 1/day burst 1 packets counter drop; }; }"""
HOLD_BACK = "table ip lossy { chain out { type filter hook output priority 0; tcp dport 22 counter drop; }; }"


@pytest.fixture(autouse=True)
def _tidy(pool):
    pool.head.run("rm -f /home/*/control-*")
    yield
    pool.n1.run("nft delete table ip lossy; rm -f /home/alice/.ssh/rc", check=False)


def connections_of(host, *tags):
    return {host.read(f"/proc/{sleepers(host, tag)[0].pid}/sessionid") for tag in tags}


@on_both_opensshs
def test_b18_b21_what_others_start_over_a_jobs_master_stays_though_a_packet_is_lost(outcome):
    pool, (first, second, hers) = outcome.pool, [new_tag() for _ in range(3)]
    pool.n1.run("nft -f -", input=LOSE_ONCE)
    opener = pool.submit(f"{SSH} '{detach(first)}'\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, first, {"n2": 1})
    assert "packets 1 " in pool.n1.run("nft list table ip lossy").stdout
    pool.n1.run(f"{SSH} '{detach(hers)}'", user="alice")
    other = pool.submit(f"{SSH} '{detach(second)}'\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, second, {"n2": 1})
    assert len(connections_of(pool.n2, first, second, hers)) == 1

    tell(opener)
    opener.wait_done()
    if outcome.tethered:
        wait_census(pool, first, {})
    stays(pool, second, {"n2": 1}, 0.5)
    tell(other)
    other.wait_done()
    outcome.after_the_job(second, {"n2": 1})
    stays(pool, hers, {"n2": 1}, 0.5)


@on_both_opensshs
def test_l15_each_of_three_jobs_on_her_master_takes_its_own_and_no_others(tethered):
    pool, tags, (early, late) = tethered, [new_tag() for _ in range(3)], (new_tag(), new_tag())
    pool.n1.run(f"{SSH} '{detach(early)}'", user="alice")
    jobs = [pool.submit(f"{SSH} '{detach(tag)} exec sleep {tag}'", on="n1") for tag in tags]
    for tag in tags:
        wait_census(pool, tag, {"n2": 2})
    pool.n1.run(f"{SSH} '{detach(late)}'", user="alice")
    wait_census(pool, late, {"n2": 1})
    assert len(connections_of(pool.n2, early, late, *tags)) == 1
    assert [report(pool.n2, f"why {sleepers(pool.n2, tag)[0].pid}")["job"]["job"] for tag in tags] == [
        job.id for job in jobs
    ]
    assert report(pool.n2, "ps")["suspects"] == []
    for gone, job in enumerate(jobs, 1):
        job.remove()
        wait_census(pool, tags[gone - 1], {})
        assert [census(pool, tag) for tag in (*tags[gone:], early, late)] == [{"n2": 2}] * (3 - gone) + [{"n2": 1}] * 2


@on_both_opensshs
def test_l16_hundreds_of_sessions_at_once_all_end_with_their_jobs(tethered):
    pool, hers, sizes = tethered, new_tag(), {new_tag(): size for size in (200, 20, 20, 20)}
    pool.n2.write("/etc/ssh/sshd_config.d/many.conf", "MaxSessions 1000\n")
    reload_sshd(pool.n2)
    try:
        pool.n1.run(f"ulimit -n 4096; {SSH} '{detach(hers)}'", user="alice")
    finally:
        pool.n2.run("rm /etc/ssh/sshd_config.d/many.conf")
        reload_sshd(pool.n2)
    script = f"touch up; {until(f'../{hers}')}; for _ in $(seq {{}}); do {SSH} exec sleep {{}} & done; {UNTIL_TOLD}"
    jobs = [pool.submit(script.format(size, tag), on="n1") for tag, size in sizes.items()]
    for job in jobs:
        job.wait_file("up")
    pool.n1.run(f"touch {hers}", user="alice")
    for tag, size in sizes.items():
        wait_census(pool, tag, {"n2": size}, 90)
    pool.n1.run(f"rm {hers}", user="alice")
    assert len(connections_of(pool.n2, hers, *sizes)) == 1
    for job, tag in zip(jobs, sizes):
        wait_census(pool, tag, {"n2": sizes[tag]})
        finish(pool, job, tag)
    stays(pool, hers, {"n2": 1}, 0.5)


@on_both_opensshs
def test_l19_a_master_that_only_the_job_can_reach_is_its_own_connection(tethered, bystander):
    """Ray and ClusterShell put their sockets in /tmp. With disk limits, that lies on a volume of the job's own."""
    pool, tags = tethered, [new_tag() for _ in range(3)]
    script = f"""{master("$_CONDOR_SCRATCH_DIR")} n2 '{detach(tags[0])}'; {master("/tmp")} n2 '{detach(tags[1])}'
        echo $_CONDOR_SCRATCH_DIR >scratch.new; mv scratch.new scratch; {until("mounted")}
        {master("/tmp", "second")} n2 '{detach(tags[2])}'; {UNTIL_TOLD}"""
    job = pool.submit(script, on="n1")
    scratch = job.wait_file("scratch").strip()
    volume = f"mount -t tmpfs none {scratch} && mkdir -m 1777 {scratch}/tmp && mount --bind {scratch}/tmp /tmp"
    pool.n1.run(f"nsenter -t {script_of(pool.n1, job).pid} -m sh -c '{volume}'")
    tell(job, "mounted")
    wait_census(pool, tags[2], {"n2": 1})
    in_annex = [it for it in pool.n2.processes() if it.uid == 0 and "/tether_" in it.cgroup]
    assert len(in_annex) == len(tags)
    job.remove()
    for tag in tags:
        wait_census(pool, tag, {})


@on_both_opensshs
def test_l20_a_session_with_no_marker_ends_with_its_job_or_is_its_suspect(tethered):
    pool, hers, (mixed, unheard) = tethered, new_tag(), (new_tag(), new_tag())
    manners = {
        new_tag(): ssh for ssh in (f"{master()} -F /dev/null", f"env -i {master()}", f"{master()} -o SetEnv=A=B")
    }
    pool.n1.run(f"{SSH} '{detach(hers)}'", user="alice")
    lines = [f"{ssh} n2 '{detach(tag)}'" for tag, ssh in manners.items()]
    later = (
        f"{until('crowded')}; env -i {SSH} '{detach(mixed)}'; {until('rc')}; {master(name=2)} n2 '{detach(unheard)}'"
    )
    job = pool.submit("\n".join([*lines, "touch alone", later, UNTIL_TOLD]), on="n1")
    job.wait_file("alone")
    pool.n1.start(f"{SSH} exec sleep {hers}", user="alice")
    wait_census(pool, hers, {"n2": 2})
    tell(job, "crowded")
    wait_census(pool, mixed, {"n2": 1})
    pool.n1.run(f"touch .ssh/rc; {master(name=2)} -fN n2", user="alice")
    time.sleep(SLACK)  # or the last test's job may have sent it too
    tell(job, "rc")
    wait_for(
        lambda: suspected_by(pool.n2, unheard) == {job.id}, "the process of a user with an rc file to be a suspect"
    )

    tell(job)
    for tag in manners:
        wait_census(pool, tag, {})
    restart_daemon(pool.n2)
    assert [suspected_by(pool.n2, tag) for tag in (mixed, unheard, hers)] == [{job.id}, {job.id}, set()]
    pool.n2.run(f"condor-tether end --yes {sleepers(pool.n2, mixed)[0].pid}")
    assert [census(pool, tag) for tag in (mixed, unheard, hers)] == [{}, {"n2": 1}, {"n2": 2}]


@pytest.mark.usually_on("trixie")
def test_a_session_waits_out_a_restart_of_the_daemon_on_either_end(tethered):
    pool, (hers, *tags) = tethered, [new_tag() for _ in range(3)]
    pool.n1.run(f"{SSH} '{detach(hers)}'", user="alice")
    lines = [f"{until(tag)}; {SSH} '{detach(tag)}'" for tag in tags]
    job = pool.submit("\n".join(["touch ready", *lines, UNTIL_TOLD]), on="n1")
    job.wait_file("ready")
    for host, tag in zip((pool.n1, pool.n2), tags):
        host.run(f"kill -KILL {(pid := daemon_pid(host))}; touch {job.dir}/{tag}")
        wait_daemon(host, other_than=pid)
        wait_census(pool, tag, {"n2": 1})
    finish(pool, job, tags[0])
    wait_census(pool, tags[1], {})
    stays(pool, hers, {"n2": 1})


@pytest.mark.usually_on("trixie")
def test_with_its_source_out_of_reach_a_session_runs_and_later_its_ticket_is_proof_and_its_marker_is_not(tethered):
    pool, (tag, hers) = tethered, [new_tag() for _ in range(2)]
    job = pool.submit(f"{SSH} true; {EXPORT}; {until('go')}; {SSH} '{detach(tag)}'\n{UNTIL_TOLD}", on="n1")
    job.wait_file("job.env")
    pool.block_port(pool.n1, 296)
    tell(job, "go")
    pool.n1.run(f". {job.dir}/job.env; {SSH} '{detach(hers)}'", user="alice")
    wait_census(pool, tag, {"n2": 1})
    assert len(connections_of(pool.n2, tag, hers)) == 1
    pool.heal()
    wait_for(lambda: suspected_by(pool.n2, hers) == {job.id}, "its job to be named", 60)
    wait_for(lambda: any(it["late"] for it in journal(pool.n2, job, "login")), "its ticket to count", 60)
    finish(pool, job, tag)
    stays(pool, hers, {"n2": 1})


@pytest.mark.usually_on("forky")
def test_a_session_that_comes_and_goes_while_its_sources_startd_hangs_ends_with_the_job(tethered):
    pool = tethered

    def staged_in_time():
        tag, hers, startd = new_tag(), new_tag(), min(pool.n1.condor_pids("condor_startd"))
        pool.n1.run(f"{SSH} '{detach(hers)}'", user="alice")
        job = pool.submit(f"touch ready\n{until('go')}\n{SSH} '{detach(tag)}'\n{UNTIL_TOLD}", on="n1")
        try:
            pool.n1.run(f"until [ -e {job.dir}/ready ]; do sleep 0.01; done; kill -STOP {startd}; touch {job.dir}/go")
            wait_census(pool, tag, {"n2": 1}, timeout=60)
        finally:
            pool.n1.run(f"kill -CONT {startd}")
        is_late = wait_event(pool.n2, job, "login")["late"]
        finish(pool, job, tag)
        assert (census(pool, hers), report(pool.n2, "ps")["suspects"]) == ({"n2": 1}, [])
        return is_late

    assert staged_in_time() or staged_in_time(), "the startd was stopped too late, twice"


def held_up(pool, begin, then):
    """`then` happens while the session that `begin` opens waits for the daemon."""
    with stopped(pool.n2, daemon_pid(pool.n2)):
        begin()
        wait_for(lambda: any("--ssh-session" in it.args for it in pool.n2.processes()), "the session to be held up")
        then()


def kill_client(pool, tag):
    [client] = [it.pid for it in pool.n1.processes() if it.args.startswith("ssh ") and f"exec sleep {tag}" in it.args]
    pool.n1.run(f"kill -KILL {client}")


@on_both_opensshs
def test_a_jobs_session_that_has_lost_its_client_or_its_master_is_not_started(tethered):
    pool, (hers, *tags) = tethered, [new_tag() for _ in range(3)]

    def stop_master():
        pool.n1.run(f"{SSH} -O exit", user="alice")
        wait_for(
            lambda: not any(it.uid == 0 and ": alice" in it.args for it in pool.n2.processes()),
            "sshd to exit",
        )

    pool.n1.run(f"{SSH} '{detach(hers)}'", user="alice")
    lines = [f"{until(tag)}; {SSH} '{detach(tag)}'; touch failed-{tag}" for tag in tags]
    job = pool.submit("\n".join(["touch ready", *lines, UNTIL_TOLD]), on="n1")
    job.wait_file("ready")
    before = len(journal(pool.n2, event="denied"))
    held_up(pool, lambda: tell(job, str(tags[0])), lambda: kill_client(pool, tags[0]))
    wait_for(lambda: len(journal(pool.n2, event="denied")) == before + 1, "the first to be stopped")
    held_up(pool, lambda: tell(job, str(tags[1])), stop_master)
    wait_for(lambda: len(journal(pool.n2, event="denied")) == before + 2, "the second to be stopped")
    stays(pool, hers, {"n2": 1})
    assert [census(pool, tag) for tag in tags] == [{}, {}]


@pytest.mark.usually_on("forky")
def test_a_jobs_live_client_does_not_vouch_for_hers_whose_exit_is_still_on_its_way(tethered):
    pool, its, hers = tethered, new_tag(), new_tag()
    pool.n1.run(f"{SSH} true", user="alice")
    job = pool.submit(f"{SSH} exec sleep {its}", on="n1")
    wait_census(pool, its, {"n2": 1})

    def cut_off():
        pool.n1.run("nft -f -", input=HOLD_BACK)
        kill_client(pool, hers)
        wait_for(lambda: "packets 0 " not in pool.n1.run("nft list table ip lossy").stdout, "the news to be lost")

    held_up(pool, lambda: pool.n1.start(f"{SSH} '{detach(hers)}'", user="alice"), cut_off)
    stays(pool, hers, {}, 0.5)
    pool.n1.run("nft delete table ip lossy")
    wait_census(pool, hers, {"n2": 1})
    job.remove()
    wait_census(pool, its, {})
    stays(pool, hers, {"n2": 1})


@pytest.mark.usually_on("forky")
def test_a_copied_marker_proves_nothing(tethered):
    pool, (own, hers, bobs) = tethered, [new_tag() for _ in range(3)]
    job = pool.submit(f"{EXPORT}\n{SSH} '{detach(own)}'; touch left; {SSH} sleep 600 &\n{UNTIL_TOLD}", on="n1")
    job.wait_file("left")
    source = f"source {job.dir}/job.env"
    ways = [(pool.n1, "ssh n2"), (pool.n1, SSH), (pool.n1, "ssh -J head n2"), (pool.n3, "ssh n2")]
    ways += [(pool.head, f"ssh -o 'SendEnv {names}' n2") for names in ("CONDOR_TETHER_RUN", "CONDOR_*", "*")]
    for host, ssh in ways:
        assert "@n1" in host.run(f"{source}; {ssh} 'echo $CONDOR_TETHER_RUN; {detach(hers)}'", user="alice").stdout
    variables = pool.n1.run(f"{source}; env | grep '^CONDOR_TETHER_\\(RUN\\|TICKET_\\)'", user="alice").stdout.split()
    for host in (pool.n1, pool.head):
        host.run(f"env {' '.join(variables)} ssh -o 'SendEnv CONDOR_*' n2 '{detach(bobs)}'", user="bob")
    finish(pool, job, own)
    stays(pool, hers, {"n2": len(ways)})
    stays(pool, bobs, {"n2": 2}, 0)


@pytest.mark.usually_on("trixie")
def test_under_adopt_her_sessions_are_adopted_and_a_jobs_are_the_jobs_by_any_route(tethered):
    pool, (hers, its) = tethered, [new_tag() for _ in range(2)]
    configure([pool.n2], "TETHER_OTHER_LOGINS = adopt")
    assert "has no job on" in pool.n1.run(f"{SSH} true", user="alice", check=False).stdout
    pool.n1.run(f"{SSH} -O exit", user="alice", check=False)
    here = pool.submit(f"touch up\n{UNTIL_TOLD}", on="n2")
    here.wait_file("up")
    pool.n1.run(f"{SSH} '{detach(hers)}'", user="alice")
    guest = pool.submit(f"{SSH} exec sleep {its} & ssh -J head n2 exec sleep {its} & wait -n; touch broken", on="n1")
    wait_census(pool, its, {"n2": 2})
    finish(pool, here, hers)
    stays(pool, its, {"n2": 2})
    assert not (guest.path / "broken").exists()
    guest.remove()
    wait_census(pool, its, {})
