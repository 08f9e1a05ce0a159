"""`setup --sessions`: the right owner for each ssh session, where its connection cannot tell."""

import pytest

from harness import in_parallel, wait_for
from scenes import (
    UNTIL_TOLD,
    add_xauth_and_screen,
    daemon_pid,
    detach,
    finish,
    journal,
    master,
    new_tag,
    reload_sshd,
    report,
    stays,
    tell,
    until,
    wait_census,
    wait_daemon,
)

FILES = "/etc/ssh/sshrc /etc/ssh/ssh_config.d/*tether* /etc/ssh/sshd_config.d/*tether*"
EXPORT = "export -p | grep -v _CONDOR_ >job.env.new; mv job.env.new job.env"
NAT = """table ip masked { chain out { type nat hook postrouting priority 100;
    ip daddr 10.77.0.12 tcp dport 22 snat to 10.88.0.1; }; }"""


def set_up(host):
    printed = host.run("condor-tether setup --sessions").stdout
    reload_sshd(host)
    return printed


@pytest.fixture
def ssh_restored(tethered):
    tethered.head.run("rm -f /home/*/control-*")
    yield tethered
    for host in tethered.workers:
        host.run(f"rm -f {FILES} /etc/ssh/sshd_config.d/site.conf /home/alice/.ssh/rc")
    in_parallel(reload_sshd, tethered.workers)


@pytest.fixture
def pool_with_sessions(ssh_restored):
    in_parallel(set_up, ssh_restored.workers)
    return ssh_restored


def test_b18_each_job_loses_what_it_started_over_one_master_and_nothing_else(pool_with_sessions):
    pool, ssh, (first, second, hers, late) = pool_with_sessions, f"{master()} n2", [new_tag() for _ in range(4)]
    opener = pool.submit(f"{ssh} '{detach(first)}'\n{until('again')}\n{ssh} '{detach(late)}'\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, first, {"n2": 1})
    pool.n1.run(f"{ssh} '{detach(hers)}'", user="alice")
    other = pool.submit(f"{ssh} '{detach(second)}'\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, second, {"n2": 1})
    tell(opener, "again")
    wait_census(pool, late, {"n2": 1})
    assert len({line["connection"] for job in (opener, other) for line in journal(pool.n2, job, "login")}) == 1

    finish(pool, opener, first)
    wait_census(pool, late, {})
    stays(pool, second, {"n2": 1}, 0.5)
    finish(pool, other, second)
    stays(pool, hers, {"n2": 1}, 0.5)


ROUTES = {
    "her-master": f"{master()} n2",
    "the-submit-host": "ssh -J head n2",
    "her-master-by-the-submit-host": f"{master('$HOME', 'far')} -J head n2",
    "nat": "ssh n2",
}


def over_every_route(pool):
    """A job that has left a sleeper by each route, and she by each as well. Returns the job, its tags and hers."""
    own, hers = {route: new_tag() for route in ROUTES}, new_tag()
    pool.n1.run("ip address add 10.88.0.1/32 dev lo")
    pool.n2.run("ip route add default via 10.77.0.11")
    try:
        for ssh in ROUTES.values():
            pool.n1.run(f"{ssh} '{detach(hers)}'", user="alice")
        pool.n1.run("nft -f -", input=NAT)
        lines = [f"{ssh} '{detach(own[route])}'" for route, ssh in ROUTES.items()]
        job = pool.submit("\n".join([*lines, "touch left", UNTIL_TOLD]), on="n1")
        job.wait_file("left")
        for ssh in ROUTES.values():
            pool.n1.run(f"{ssh} '{detach(hers)}'", user="alice")
    finally:
        pool.n1.run("nft delete table ip masked; ip address delete 10.88.0.1/32 dev lo", check=False)
        pool.n2.run("ip route delete default")
    return job, own.values(), hers


@pytest.mark.parametrize("name", ["n1", "n2"])
def test_a_session_waits_out_a_restart_of_the_daemon_on_either_end(pool_with_sessions, name):
    pool, ssh, (its, hers) = pool_with_sessions, f"{master()} n2", [new_tag() for _ in range(2)]
    pool.n1.run(f"{ssh} '{detach(hers)}'", user="alice")
    job = pool.submit(f"touch ready\n{until('go')}\n{ssh} '{detach(its)}'\n{UNTIL_TOLD}", on="n1")
    job.wait_file("ready")
    host = getattr(pool, name)
    pid = daemon_pid(host)
    host.run(f"kill -KILL {pid}; touch {job.dir}/go")
    wait_daemon(host, other_than=pid)
    wait_census(pool, its, {"n2": 1})
    finish(pool, job, its)
    stays(pool, hers, {"n2": 1})


@pytest.mark.parametrize("shared", [True, False], ids=["her-master", "direct"])
def test_a_young_run_that_the_startd_cannot_name_at_once_keeps_its_session(pool_with_sessions, shared):
    pool, (its, hers) = pool_with_sessions, [new_tag() for _ in range(2)]
    pool.n1.run(f"{master()} n2 '{detach(hers)}'", user="alice")
    address = pool.n1.run("condor_config_val STARTD_ADDRESS_FILE").stdout.strip()
    pool.n1.run(f"mv {address} {address}.hidden")
    try:
        ssh = master() if shared else "ssh"
        job = pool.submit(f"{until('go')}\ntouch asking; {ssh} n2 '{detach(its)}'\n{UNTIL_TOLD}", on="n1")
        pool.n1.run(f"touch {job.dir}/go; {until(f'{job.dir}/asking')}; sleep 1.5; mv {address}.hidden {address}")
    finally:
        pool.n1.run(f"mv -n {address}.hidden {address}", check=False)
    wait_census(pool, its, {"n2": 1})
    finish(pool, job, its)
    stays(pool, hers, {"n2": 1})


def cut_off(pool, begin, what):
    """The session that `begin` opens over her master loses that, or its client, while it waits for the daemon."""
    ssh, pid = f"{master()} n2", daemon_pid(pool.n2)
    pool.n1.run(f"{ssh} true", user="alice")
    if what == "master, after a restart of its daemon":
        pool.n1.run(f"kill -KILL {(old := daemon_pid(pool.n1))}")
        wait_daemon(pool.n1, other_than=old)
    pool.n2.run(f"kill -STOP {pid}")
    try:
        begin()
        wait_for(lambda: any("--ssh-session" in it.args for it in pool.n2.processes()), "the session to be held up")
        if what == "client":
            [client] = [it.pid for it in pool.n1.processes() if it.args.startswith("ssh ") and "setsid" in it.args]
            pool.n1.run(f"kill {client}")
        else:
            pool.n1.run(f"{ssh} -O exit", user="alice")
            wait_for(lambda: not any("alice [priv]" in it.args for it in pool.n2.processes()), "sshd to exit")
    finally:
        pool.n2.run(f"kill -CONT {pid}")


@pytest.mark.parametrize("what", ["master, after a restart of its daemon", "client"])
def test_a_session_that_is_cut_off_ends_with_its_job_unless_she_has_used_the_marker(pool_with_sessions, what):
    """The job also has a live client, which must not vouch for her session."""
    pool, ssh, (its, hers) = pool_with_sessions, f"{master()} n2", [new_tag() for _ in range(2)]
    job = pool.submit(f"ssh n3 sleep 600 &\n{EXPORT}\n{until('go')}\n{ssh} '{detach(its)}'\n{UNTIL_TOLD}", on="n1")
    job.wait_file("job.env")
    cut_off(pool, lambda: tell(job, "go"), what)
    wait_census(pool, its, {"n2": 1})
    sourced = f"source {job.dir}/job.env; {ssh} 'echo $$ >cut-off; {detach(hers)}'"
    cut_off(pool, lambda: pool.n1.start(sourced, user="alice"), what)
    wait_census(pool, hers, {"n2": 1})
    finish(pool, job, its)
    stays(pool, hers, {"n2": 1})
    assert "clients have had" in journal(pool.n2, job, "login")[0]["evidence"]
    session = int(pool.read_home("/home/alice/cut-off"))
    [line] = [e for e in journal(pool.n2, event="login-left") if e["pid"] == session]
    assert "is not one job's alone" in line["evidence"]


def test_l14_a_jobs_commands_end_with_it_by_any_route_and_hers_stay(pool_with_sessions):
    pool = pool_with_sessions
    job, own, hers = over_every_route(pool)
    tell(job)
    for tag in own:
        wait_census(pool, tag, {})
    stays(pool, hers, {"n2": 2 * len(ROUTES)})


def test_l14_without_sessions_they_stay_and_are_reported(ssh_restored):
    pool = ssh_restored
    job, own, _ = over_every_route(pool)
    tell(job)
    job.wait_done()
    listed = [process["command"] for process in report(pool.n2, "ps --unowned")["unowned"]]
    assert [tag for tag in own if f"sleep {tag}" in listed] == [*own]


def test_a_marker_alone_proves_nothing(pool_with_sessions):
    pool, (own, hers, bobs) = pool_with_sessions, [new_tag() for _ in range(3)]
    script = f"{EXPORT}\n{master()} n2 '{detach(own)}'; ssh n2 sleep 600 & touch left\n{UNTIL_TOLD}"
    job = pool.submit(script, on="n1")
    job.wait_file("left")
    source = f"source {job.dir}/job.env"
    pool.head.write("/etc/ssh/ssh_config.d/send.conf", "SendEnv CONDOR_TETHER_RUN\n")
    ways = [(pool.n1, "ssh n2"), (pool.n1, f"{master()} n2"), (pool.n1, "ssh -J head n2"), (pool.n3, "ssh n2")]
    for host, ssh in [*ways, (pool.head, "ssh n2")]:
        assert "@n1" in host.run(f"{source}; {ssh} 'echo $CONDOR_TETHER_RUN; {detach(hers)}'", user="alice").stdout
    marker = pool.n1.run(f"{source}; echo $CONDOR_TETHER_RUN", user="alice").stdout.strip()
    for host in (pool.n1, pool.head):
        host.run(f"CONDOR_TETHER_RUN={marker} ssh n2 '{detach(bobs)}'", user="bob")
    pool.head.run("rm /etc/ssh/ssh_config.d/send.conf")
    finish(pool, job, own)
    stays(pool, hers, {"n2": len(ways) + 1})
    stays(pool, bobs, {"n2": 2}, 0)


def log_in_with_its_marker(pool, job, tag):
    pool.head.run(f"source {job.dir}/job.env; ssh -o SendEnv=CONDOR_TETHER_RUN n2 '{detach(tag)}'", user="alice")


def test_a_client_that_never_gets_through_vouches_for_no_session(pool_with_sessions):
    """She logs in from the submit host with the job's marker, while the job's own client is still on its way there."""
    pool, hers = pool_with_sessions, new_tag()
    stalled = "ssh -o ProxyCommand=\"sh -c 'touch waiting; exec sleep 600'\" n2 true &"
    job = pool.submit(f"{EXPORT}\n{stalled}\n{UNTIL_TOLD}", on="n1")
    job.wait_file("waiting")
    log_in_with_its_marker(pool, job, hers)
    tell(job)
    job.wait_done()
    stays(pool, hers, {"n2": 1})
    assert "no ssh client of that job" in journal(pool.n2, event="login-left")[-1]["evidence"]


def test_a_client_whose_session_was_refused_vouches_for_no_other(pool_with_sessions):
    """An open, direct login keeps the job's session through the submit host from being matched. Then that closes."""
    pool, hers = pool_with_sessions, new_tag()
    script = f"""{EXPORT}
        ssh -n n2 "cd $PWD; touch direct; {until("relayed")}" & direct=$!
        {until("direct")}
        ssh -n -J head n2 "cd $PWD; touch relayed; {until("done")}" &
        wait $direct; sleep 0.5; touch ready
        {UNTIL_TOLD}"""
    job = pool.submit(script, on="n1")
    job.wait_file("ready")
    log_in_with_its_marker(pool, job, hers)
    tell(job)
    job.wait_done()
    tell(job, "done")
    stays(pool, hers, {"n2": 1})


def test_her_session_that_takes_the_place_of_the_jobs_is_given_back(pool_with_sessions):
    """The job's client has connected, but the shell of its session is slow to get to sshrc."""
    pool, hers = pool_with_sessions, new_tag()
    rc = pool.n2.read("/etc/ssh/sshrc")
    slow = f"if mv ~/slow ~/waiting 2>/dev/null; then {until('~/resume')}; fi"
    pool.n2.write("/etc/ssh/sshrc", f"{slow}\n{rc}")
    job = pool.submit(f"{EXPORT}\ntouch ~alice/slow; ssh -J head n2 true; touch done\n{UNTIL_TOLD}", on="n1")
    try:
        wait_for(lambda: pool.read_home("/home/alice/waiting") is not None, "the job's session to be held up")
        log_in_with_its_marker(pool, job, hers)
        assert journal(pool.n2, job, "login"), "her session was not taken for the job's"
    finally:
        pool.head.run("touch resume; sleep 1; rm -f resume slow waiting", user="alice")
    job.wait_file("done")
    tell(job)
    job.wait_done()
    stays(pool, hers, {"n2": 1})


def test_every_manner_of_client_vouches_through_the_submit_host(pool_with_sessions):
    pool, own = pool_with_sessions, new_tag()
    manners = ["ssh", "ssh -n", "ssh -f", "ssh -tt", master(name="first"), master(name="first"), "ssh 2>/dev/null"]
    lines = [f"{ssh} -J head n2 '{detach(own)} sleep 0.2'; sleep 0.6" for ssh in manners]
    together = f"for _ in 1 2 3 4; do ssh -n -J head n2 '{detach(own)}' & done; wait"
    job = pool.submit("\n".join([together, *lines, "touch left", UNTIL_TOLD]), on="n1")
    job.wait_file("left")
    wait_census(pool, own, {"n2": len(manners) + 4})
    finish(pool, job, own)


def what_works(pool):
    """Each as a job would run it, so that our line in sshrc is run too."""

    def as_alice(line):
        return pool.n1.run(f"export CONDOR_TETHER_RUN=x@n1.pool.test; {line}", user="alice").stdout.strip()

    cookies = as_alice(
        "rm -f .Xauthority; DISPLAY=:7 ssh -Y n2 'xauth list unix:${DISPLAY#*:} 2>&1' | grep -c COOKIE; :"
    )
    listing = as_alice("echo 'ls /etc/hostname /etc/passwd' | sftp -q -b - n2")
    as_alice("echo 'echo from rc >~/rc-ran' >.ssh/rc; rm -f rc-ran; ssh n2 true; rm .ssh/rc")
    forced = pool.n1.run("CONDOR_TETHER_RUN=x@n1.pool.test ssh n2 asked", user="bob").stdout
    return cookies, listing, as_alice("cat rc-ran"), forced


def test_x11_sftp_rc_files_and_forced_commands_work_as_before_and_undo_leaves_nothing(ssh_restored, suite):
    pool, host = ssh_restored, ssh_restored.n2
    add_xauth_and_screen(pool)
    host.write("/etc/ssh/sshd_config.d/site.conf", "Match User bob\n  ForceCommand echo not $SSH_ORIGINAL_COMMAND\n")
    reload_sshd(host)
    before, files = what_works(pool), host.run("find /etc/ssh -type f | sort | xargs md5sum").stdout
    assert (before[0], *before[2:]) == ("1", "from rc", "not asked\n")

    assert "sshd needs a reload" in set_up(host)
    set_up(pool.n1)
    assert what_works(pool) == before
    assert "nothing to do" in host.run("condor-tether setup --sessions --check").stdout
    assert "sshd needs a reload" in host.run("condor-tether setup --undo --sessions").stdout
    assert host.run("find /etc/ssh -type f | sort | xargs md5sum").stdout == files

    sites = '#!/bin/sh\nread -r protocol cookie; echo "$protocol" >~/sshrc-ran; exit\n'
    host.write("/etc/ssh/sshrc", sites)
    set_up(host)
    assert what_works(pool)[0] == "0"
    pool.n1.run("CONDOR_TETHER_RUN=x DISPLAY=:7 ssh -Y n2 true", user="alice")
    assert pool.read_home("/home/alice/sshrc-ran") == "MIT-MAGIC-COOKIE-1\n"
    host.run("condor-tether setup --undo")
    assert host.read("/etc/ssh/sshrc") == sites
    assert not host.run("find /etc/ssh -name '*tether*'").stdout


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("echo NoSuchOption yes >>/etc/ssh/sshd_config", "NoSuchOption"),
        ("sed -i /^Include/d /etc/ssh/sshd_config", "sshd does not read"),
        ("sed -i /^Include/d /etc/ssh/ssh_config", "ssh does not read"),
    ],
)
@pytest.mark.usually_on("forky")
def test_setup_changes_nothing_where_the_files_would_not_work(tethered, damage, complaint):
    host = tethered.n2
    host.run(f"cp -a /etc/ssh/ssh_config /etc/ssh/sshd_config /root; {damage}")
    done = host.run("condor-tether setup --sessions", check=False)
    host.run("cp -a /root/ssh_config /root/sshd_config /etc/ssh")
    assert (done.returncode, complaint in done.stderr) == (1, True), done.stderr
    assert not host.run(f"ls {FILES}", check=False).stdout
