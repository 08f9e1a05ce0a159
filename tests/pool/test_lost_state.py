"""Case F13: with its state damaged or gone, a daemon ends no rank early and leaves none unnoticed."""

import contextlib

import pytest

from harness import in_parallel, wait_for
from scenes import (
    STATE,
    alarms,
    census,
    finish,
    restart_daemon,
    sleepers,
    start_daemon,
    stays,
    stop_daemon,
    tell,
    wait_annex_removed,
    wait_census,
    wait_daemon,
    with_ranks,
)

DAMAGE = {
    "empty": ": >$file",
    "cut-short": "truncate -s $(($(stat -c %s $file) / 2)) $file",
    "garbage": r"printf '\377\000[{garbage' >$file",
    "deleted": "rm $file",
}
FORGET_THE_COPY = """
import os, sys
for name in {"trusted.condor-tether"}.intersection(os.listxattr(sys.argv[1])):
    os.removexattr(sys.argv[1], name)
"""


@contextlib.contextmanager
def daemons_down(hosts):
    try:
        in_parallel(stop_daemon, hosts)
        yield
    finally:
        in_parallel(start_daemon, hosts)


def damage(host, how):
    host.run(f"set -e; files=$(find {STATE} -type f | grep .); for file in $files; do {DAMAGE[how]}; done")


@contextlib.contextmanager
def ranks_that_last_as_long_as_their_jobs(pool):
    """n2 leads one job, and holds a rank of another."""
    jobs = {host: with_ranks(pool, [host.name], on=lead) for lead, host in (("n2", pool.n3), ("n1", pool.n2))}
    annexes = {host: sleepers(host, tag)[0].cgroup for host, (_, tag) in jobs.items()}
    yield
    for host, (job, tag) in jobs.items():
        stays(pool, tag, {host.name: 1}, 1.5)
        finish(pool, job, tag)
        wait_annex_removed(host, annexes[host])


@pytest.mark.parametrize(
    ("how", "where"),
    [
        pytest.param("empty", "n2", marks=pytest.mark.usually_on("trixie")),
        pytest.param("cut-short", "n2", marks=pytest.mark.usually_on("forky")),
        pytest.param("garbage", "n2", marks=pytest.mark.usually_on("trixie")),
        pytest.param("deleted", "n1+n2+n3", marks=pytest.mark.usually_on("forky")),
    ],
)
def test_f13_ranks_live_and_end_with_their_job_after_a_restart_on_damaged_state(tethered, bystander, how, where):
    hosts = [tethered.host(name) for name in where.split("+")]
    with ranks_that_last_as_long_as_their_jobs(tethered), daemons_down(hosts):
        for host in hosts:
            damage(host, how)


@pytest.mark.usually_on("forky")
def test_f13_an_annex_with_no_record_at_all_is_reported_and_left_to_root(tethered, bystander):
    pool = tethered
    job, tag = with_ranks(pool, ["n2"], on="n1")
    (rank,) = sleepers(pool.n2, tag)
    assert "/tether_" in rank.cgroup
    annex = f"/sys/fs/cgroup{rank.cgroup}"
    try:
        with daemons_down([pool.n2]):
            damage(pool.n2, "deleted")
            pool.n2.run(f"python3 - {annex}", input=FORGET_THE_COPY)
        wait_for(lambda: "annex-unknown" in alarms(pool.n2), "the alarm")
        doctor = pool.n2.run("condor-tether doctor", check=False)
        assert (doctor.returncode, "annex-unknown" in doctor.stdout) == (1, True)
        assert census(pool, tag) == {"n2": 1}
        tell(job)
        job.wait_done()
        stays(pool, tag, {"n2": 1}, 2)
        pool.n2.run(f"condor-tether end --yes {rank.pid}")
        wait_census(pool, tag, {})
    finally:
        pool.n2.run(f"echo 1 >{annex}/cgroup.kill", check=False)
        wait_for(lambda: pool.n2.run(f"rmdir {annex}; test -e {annex}", check=False).returncode, "the annex to go")
        restart_daemon(pool.n2)


@pytest.mark.usually_on("trixie")
def test_the_daemon_answers_again_and_knows_its_jobs_after_its_directory_is_deleted(tethered, bystander):
    pool = tethered
    try:
        with ranks_that_last_as_long_as_their_jobs(pool):
            pool.n2.run("rm -rf /run/condor-tether")
            wait_daemon(pool.n2, timeout=40)
        finish(pool, *with_ranks(pool, ["n2"], on="n1"))
    finally:
        restart_daemon(pool.n2)
