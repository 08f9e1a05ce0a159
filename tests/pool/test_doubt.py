"""Cases F11, F12 and F14: what the daemon cannot find out is no ground to end, forget or refuse anything."""

import contextlib
import time

import pytest

from harness import wait_for
from scenes import (
    LEASE,
    UNTIL_TOLD,
    alarms,
    census,
    configure,
    daemon_pid,
    finish,
    journal,
    leave_on,
    new_tag,
    report,
    restart_daemon,
    sleepers,
    ssh_to_job,
    stays,
    stopped,
    tell,
    unresolvable,
    until,
    wait_census,
    wait_daemon,
    with_ranks,
)

REPEATS_START = """#!/usr/bin/python3
import os, socket
for _ in range(300):
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect("/run/condor-tether/socket")
        daemon.sendall(b'{"v":1,"verb":"start","hint":"","chirp":""}\\n')
        daemon.makefile().readline()
open("asked", "w").close()
os.execvp("bash", ["bash", "-c", %r])
"""


def descriptors(host):
    return set(map(int, host.run(f"ls /proc/{daemon_pid(host)}/fd").stdout.split()))


@contextlib.contextmanager
def short_of_descriptors(host, spare=0):
    """With a few to spare, the daemon accepts a request and runs out at a later step."""
    prlimit, used = f"prlimit --pid {daemon_pid(host)}", descriptors(host)
    usual = int(host.run(f"{prlimit} --nofile --noheadings --output SOFT").stdout)
    # Below 3, none becomes free when another is closed.
    limit = sorted(set(range(len(used) + spare)) - used)[spare - 1] + 1 if spare else 3
    host.run(f"{prlimit} --nofile={limit}:")
    try:
        yield
    finally:
        host.run(f"{prlimit} --nofile={usual}:")


def alarms_since(host, began):
    return {alarm["code"] for alarm in journal(host, event="alarm") if alarm["time"] >= began}


@pytest.mark.usually_on("trixie")
def test_f11_an_ssh_to_job_that_closes_while_the_lead_has_no_descriptor_ends_nothing(tethered, bystander):
    pool, began = tethered, time.time()
    job, tag = with_ranks(pool, ["n2"], on="n1")
    close = ssh_to_job(pool, job, pool.n1)
    with short_of_descriptors(pool.n1):
        close()
        pool.n1.run("timeout 2 condor-tether status", check=False)
        stays(pool, tag, {"n2": 1})
    wait_daemon(pool.n1)
    stays(pool, tag, {"n2": 1}, 2)
    assert not journal(pool.n1, job, "attempt-ended")
    wait_for(lambda: "cannot-tell" in alarms_since(pool.n1, began), "the alarm")
    wait_for(lambda: "cannot-tell" not in alarms(pool.n1), "the alarm to clear", 60)
    finish(pool, job, tag)


@pytest.mark.usually_on("trixie")
@pytest.mark.parametrize("spare", [0, 1, 2, 3])
def test_f11_a_job_that_starts_while_the_lead_is_short_of_descriptors_is_protected_later(tethered, bystander, spare):
    pool, tag, began = tethered, new_tag(), time.time()
    with short_of_descriptors(pool.n1, spare):
        job = pool.submit(f"touch ready\n{until('go')}\n{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1")
        job.wait_file("ready")
    wait_daemon(pool.n1)
    tell(job, "go")
    wait_census(pool, tag, {"n2": 1})
    stays(pool, tag, {"n2": 1})
    finish(pool, job, tag)
    if not spare:
        assert "cannot-tell" in alarms_since(pool.n1, began)
    wait_for(lambda: "cannot-tell" not in alarms(pool.n1), "the alarm to clear", 60)


@pytest.mark.usually_on("forky")
@pytest.mark.parametrize(("name", "spare"), [("n1", 0), ("n2", 1), ("n2", 2)])
def test_f11_a_short_login_waits_out_a_short_lack_of_descriptors_on_either_end(tethered, bystander, name, spare):
    pool, tag = tethered, new_tag()
    job = pool.submit(f"ssh n2 true; touch ready\n{until('go')}\n{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1")
    job.wait_file("ready")
    with short_of_descriptors(getattr(pool, name), spare):
        tell(job, "go")
        time.sleep(1.5)
    wait_census(pool, tag, {"n2": 1})
    finish(pool, job, tag)


@pytest.mark.usually_on("forky")
def test_f11_a_job_cannot_use_up_the_descriptors_by_repeating_start(tethered, bystander):
    pool, tag = tethered, new_tag()
    before = len(descriptors(pool.n1))
    job = pool.submit(REPEATS_START % f"{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1")
    job.wait_file("asked")
    wait_census(pool, tag, {"n2": 1})
    assert len(descriptors(pool.n1)) < before + 30
    finish(pool, job, tag)


@pytest.mark.usually_on("trixie")
def test_f12_the_schedd_renews_the_lease_while_the_lead_and_the_collector_hang(tethered, bystander):
    pool = tethered
    job, tag = with_ranks(pool, ["n2"], on="n1", job_lease_duration=LEASE)
    stays(pool, tag, {"n2": 1}, 2)

    def renewed():
        assert census(pool, tag) == {"n2": 1}, "the rank of a running job was ended"
        return journal(pool.n2, job, "lease-renewed")

    with stopped(pool.n1, daemon_pid(pool.n1)), stopped(pool.head, pool.head.condor_pids("condor_collector")[0]):
        wait_for(renewed, "the lease to be renewed", 4 * LEASE)
        stays(pool, tag, {"n2": 1})
    wait_for(lambda: "lead-silent" not in alarms(pool.n2), "the alarm to clear")
    finish(pool, job, tag)


@pytest.mark.usually_on("forky")
@pytest.mark.parametrize("other_logins", ["allow", "deny"])
def test_f14_a_login_from_a_peer_whose_name_does_not_resolve_is_claimed_all_the_same(tethered, bystander, other_logins):
    pool, lasting, detached = tethered, new_tag(), new_tag()
    configure([pool.n2], f"TETHER_PEERS = n1.pool.test, n3.pool.test\nTETHER_OTHER_LOGINS = {other_logins}")
    script = f"""{leave_on(["n2"], detached)}; echo $? >status.new; mv status.new status
ssh -n n2 sleep {lasting} &
{UNTIL_TOLD}"""
    with unresolvable("n1", on=pool.n2):
        restart_daemon(pool.n2)  # it would remember the address
        job = pool.submit(script, on="n1")
        assert job.wait_file("status") == "0\n", job.error()
        for tag in (detached, lasting):
            wait_census(pool, tag, {"n2": 1})
        wait_for(lambda: "name-unresolved" in alarms(pool.n2), "the alarm")
        verdicts = [report(pool.n2, f"why {sleepers(pool.n2, tag)[0].pid}")["verdict"] for tag in (detached, lasting)]
        assert verdicts == ["job", "job"]
    finish(pool, job, lasting)
    wait_census(pool, detached, {})


@pytest.mark.usually_on("forky")
def test_a_daemon_that_starts_while_its_own_name_does_not_resolve_answers_under_that_name(tethered, bystander):
    pool = tethered
    job, tag = with_ranks(pool, ["n2"], on="n1")
    try:
        with unresolvable("n2", on=pool.n2):
            restart_daemon(pool.n2)
            status = report(pool.n2, "status")
            assert (status["node"], status["mode"]) == (pool.n2.fqdn, "enforce")
            stays(pool, tag, {"n2": 1})
            finish(pool, job, tag)
    finally:
        restart_daemon(pool.n2)
