"""The modes, the switch, suspension, and the knobs that say who may do what."""

import pytest

from harness import wait_for
from scenes import (
    ON_NODE_0,
    UNTIL_TOLD,
    configure,
    daemon_pid,
    is_frozen,
    journal,
    leave_on,
    new_tag,
    report,
    restart_daemon,
    sleepers,
    stays,
    tell,
    wait_census,
    wait_event,
)

pytestmark = pytest.mark.usually_on("trixie")

BOTH = {"n2": 1, "n3": 1}


def ends_its_ranks(pool, expected_left=None, **commands):
    tag = new_tag()
    job = pool.submit(f"{leave_on(BOTH, tag)}\n{UNTIL_TOLD}", on="n1", **commands)
    wait_census(pool, tag, BOTH)
    tell(job)
    job.wait_done()
    wait_census(pool, tag, expected_left or {})
    stays(pool, tag, expected_left or {}, 0.5 if expected_left else 0)
    return job


def test_audit_mode_leaks_as_stock_does_and_names_each_process(tethered):
    pool, tag = tethered, new_tag()
    pool.each("condor-tether setup --mode audit")
    burn = "until [ -e $PWD/burn ]; do sleep 0.1; done; ulimit -t 1; exec sha1sum /dev/zero"
    burner = f"ssh n3 \"setsid sh -c '{burn}' >/dev/null 2>&1 &\""
    job = pool.submit(f"{ON_NODE_0}{burner}\n{leave_on(['n1', 'n2', 'n2'], tag)}\nsleep 600", nodes=["n1", "n2"])
    wait_census(pool, tag, {"n1": 1, "n2": 2})
    job.remove()
    for host in (pool.n1, pool.n2):
        named = wait_event(host, job, "would-end")["processes"]
        assert sorted((p["pid"], p["command"]) for p in named) == sorted((p.pid, p.args) for p in sleepers(host, tag))
    stays(pool, tag, {"n1": 1, "n2": 2})

    configure([pool.n3], "TETHER_SWEEP_INTERVAL = 1")
    tell(job, "burn")

    def summary(user="root"):
        return [row for row in report(pool.head, "audit --pool", user, check=False)["jobs"] if row["job"] == job.id]

    (row,) = wait_for(lambda: [row for row in summary() if row["core_hours"] and row["nodes"] == 3], "the summary")
    assert (row["owner"], row["ended"]) == ("alice", 0)
    assert row["leaked"] >= 4
    assert 0.5 <= row["core_hours"] * 3600 < 3
    assert summary("bob") == []
    assert job.id in pool.n2.run("condor-tether audit").stdout

    pool.each("condor-tether setup --mode enforce")
    wait_census(pool, tag, {})


def test_enforce_if_lets_a_job_opt_out(tethered):
    configure([tethered.n1], 'TETHER_ENFORCE_IF = Owner == "alice" && MY.WantTether =!= false')
    ends_its_ranks(tethered)
    job = ends_its_ranks(tethered, BOTH, **{"MY.WantTether": "false"})
    wait_event(tethered.n2, job, "would-end")


def test_exempt_users_and_groups_are_untouched(tethered):
    configure([tethered.n2], "TETHER_EXEMPT_USERS = carol, alice")
    configure([tethered.n3], "TETHER_EXEMPT_GROUPS = bob")
    ends_its_ranks(tethered, {"n2": 1})
    ends_its_ranks(tethered, {"n3": 1}, user="bob")


def test_other_logins_deny_tells_the_user_why_and_never_stops_root_or_the_exempt(tethered):
    pool, deny = tethered, "TETHER_OTHER_LOGINS = deny\nTETHER_EXEMPT_USERS = bob"
    configure([pool.n2], deny)
    for source, options in ((pool.head, ""), (pool.n1, ""), (pool.n1, "-tt")):
        refused = source.run(f"ssh {options} n2 touch got-in", user="alice", check=False)
        assert refused.returncode != 0
        assert "login refused: alice has no job on n2.pool.test" in refused.stdout + refused.stderr
    assert pool.read_home("/home/alice/got-in") is None
    forward = "ssh -W n3:22 n2 </dev/null"
    assert "SSH-2.0" in pool.n1.run(forward, user="bob").stdout
    assert "SSH-2.0" not in pool.n1.run(forward, user="alice", check=False).stdout
    ends_its_ranks(pool)

    job = pool.submit(f"touch started\n{UNTIL_TOLD}", on="n2")
    job.wait_file("started")
    assert pool.head.run("ssh n2 whoami", user="alice").stdout == "alice\n"
    for config in (deny, f"{deny}\nTETHER_KILL_GRACE = soon"):
        configure([pool.n2], config)
        assert [pool.head.run("ssh n2 whoami", user=user).stdout for user in ("root", "bob")] == ["root\n", "bob\n"]
    restart_daemon(pool.n2)
    assert pool.head.run("ssh n2 whoami", user="bob").stdout == "bob\n"


def test_guests_deny_refuses_only_a_job_with_no_slot_here(tethered):
    pool = tethered
    configure([pool.n2, pool.n3], "TETHER_GUESTS = deny")
    job = pool.submit(f"{ON_NODE_0}ssh n2 hostname -s; ssh n3 hostname -s", nodes=["n1", "n2"])
    job.wait_done()
    assert job.output().startswith(f"n2\ncondor-tether: login refused: job {job.id} has no slot on n3.pool.test")
    assert pool.n1.run("ssh n3 whoami", user="alice").stdout == "alice\n"


def test_peers_limits_whom_a_node_asks_and_answers(tethered):
    pool = tethered
    configure([pool.n2], "TETHER_PEERS = n1.pool.test")
    configure([pool.n3], "TETHER_PEERS = 10.77.0.12/31")
    ends_its_ranks(pool, {"n3": 1})
    assert "is not a worker" in journal(pool.n3, event="login-left")[-1]["evidence"]
    assert "closed the connection" in pool.n1.run("condor-tether doctor n3", check=False).stdout.replace(
        "reset by peer", "closed the connection"
    )


def test_a_key_file_shuts_out_a_node_without_the_key_and_keys_can_be_rotated(tethered):
    pool, old, new = tethered, "o" * 32, "n" * 32

    def give(keys):
        for host, text in zip(pool.workers, keys):
            host.write("/etc/condor/tether.key", text + "\n", 0o600)
        configure(pool.workers, "TETHER_KEY_FILE = /etc/condor/tether.key")

    give([f"{new}\n{old}", f"{old}\n{new}", "x" * 32])
    ends_its_ranks(pool, {"n3": 1})
    give([new] * 3)
    restart_daemon(pool.n3)  # it would not wait for a source that has just failed
    ends_its_ranks(pool)


def test_a_key_file_that_goes_bad_keeps_the_old_keys_and_after_a_restart_shuts_the_node_out(tethered):
    pool, knob = tethered, "TETHER_KEY_FILE = /etc/condor/tether.key"
    for host in pool.workers:
        host.write("/etc/condor/tether.key", "k" * 32, 0o600)
    configure(pool.workers, knob)
    for host in (pool.n2, pool.n3):
        host.run("chmod 644 /etc/condor/tether.key")
    configure([pool.n2], knob)
    restart_daemon(pool.n3)
    assert all("open to others" in report(host, "status")["problem"] for host in (pool.n2, pool.n3))
    ends_its_ranks(pool, {"n3": 1})


def test_a_config_that_htcondor_cannot_parse_keeps_the_settings_and_denies_nobody(tethered):
    pool = tethered
    configure([pool.n2], "TETHER_OTHER_LOGINS = deny")
    assert pool.n1.run("ssh n2 true", user="bob", check=False).returncode != 0
    pool.n2.run("echo 'if (' >>/etc/condor/config.d/50-test.conf")
    restart_daemon(pool.n2)
    status = report(pool.n2, "status")
    assert (status["mode"], status["healthy"]) == ("enforce", False)
    assert "50-test.conf" in status["problem"]
    for user in ("root", "bob"):
        assert pool.n1.run("ssh n2 echo in", user=user).stdout == "in\n"
    ends_its_ranks(pool)


@pytest.mark.usually_on("forky")
def test_suspension_reaches_every_node_and_off_thaws_with_the_daemon_hung(tethered):
    pool, tag = tethered, new_tag()
    job = pool.submit(f"{leave_on(BOTH, tag)}\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, tag, BOTH)
    for frozen in (True, False, True):
        configure([pool.n1], f"WANT_SUSPEND = true\nSUSPEND = {frozen}\nCONTINUE = {not frozen}")
        wait_for(lambda: {is_frozen(pool.n2, tag), is_frozen(pool.n3, tag)} == {frozen}, "the freezer")  # noqa: B023

    pool.n2.run(f"kill -STOP {daemon_pid(pool.n2)}; condor-tether off")
    assert (is_frozen(pool.n2, tag), is_frozen(pool.n3, tag)) == (False, True)
    pool.n2.run(f"kill -CONT {daemon_pid(pool.n2)}")
    job.remove()
    wait_census(pool, tag, {"n2": 1})
    stays(pool, tag, {"n2": 1})
    assert report(pool.n2, "status")["off"]
    pool.n2.run("condor-tether on")
    wait_census(pool, tag, {})
