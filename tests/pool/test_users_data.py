"""Cases T2 to T4: what bob puts into an ad, a name or a config of his own does nothing to alice's job."""

import shlex

import pytest

from harness import in_parallel, wait_for
from scenes import (
    UNTIL_TOLD,
    configure,
    finish,
    leave_on,
    new_tag,
    of_user,
    report,
    restart_daemon,
    start_daemon,
    stop_daemon,
    stopped,
    until,
    wait_census,
    wait_event,
)

SLOW = {"MY.X0": 1, **{f"MY.X{n}": f"X{n - 1} + X{n - 1}" for n in range(1, 41)}}
# What we read, and what condor_status does to sort the ads. On stock, nothing evaluates these.
READ = ("ChirpTetherEarlierCpu", "Name", "Spared")


def test_t2_an_ad_that_is_slow_to_evaluate_costs_no_other_job_anything(tethered, bystander):
    pool, bobs_tag, tag = tethered, new_tag(), new_tag()
    configure([pool.n1], "MachineMaxVacateTime = ifThenElse(SlotID > 0, 1, 600)")
    odd = {f"MY.{name}": "X40" for name in READ} | {"MY.LastRemoteHost": f'"{"9" * 5000}"'}
    odd |= {"MY.CumulativeRemoteSysCpu": f'"{"9" * 5000}"', "job_max_vacate_time": "X9"}
    deaf = leave_on(["n2"], bobs_tag, 'trap \\"\\" TERM; ')
    bobs = pool.submit(f"{deaf}\n{UNTIL_TOLD}", user="bob", on="n1", **SLOW, **odd)
    wait_census(pool, bobs_tag, {"n2": 1})

    configure([pool.n1, pool.n2], 'TETHER_ENFORCE_IF = Spared =!= true && Owner != "nobody"')
    alices = pool.submit(f"{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1", **{"MY.Spared": "false"})
    wait_census(pool, tag, {"n2": 1})
    finish(pool, alices, tag)
    for host in (pool.n1, pool.n2):
        wait_for(lambda host=host: [it["enforced"] for it in attempts_of(host, bobs)] == [False], "bob's to be audited")
    assert bobs.id in pool.head.run(f"condor-tether explain {bobs.id}", user="bob").stdout

    configure([pool.n1, pool.n2], None)
    wait_for(lambda: attempts_of(pool.n2, bobs)[0]["enforced"], "bob's job to be enforced")
    finish(pool, bobs, bobs_tag)


def attempts_of(host, job):
    return [attempt for attempt in report(host, "ps")["jobs"] if attempt["job"] == job.id]


MAPPER = r"""
import mmap, os, sys
os.makedirs(folder := os.path.expanduser("~/a\r /dev/shm"), exist_ok=True)
files = [open(path, "w+b", 0) for path in ("/dev/shm/mine", f"{folder}/file")]
maps = [file.write(b"x") and mmap.mmap(file.fileno(), 1) for file in files]
os.spawnlp(os.P_WAIT, "sleep", "sleep", sys.argv[1])
"""


@pytest.mark.usually_on("forky")
def test_t3_odd_names_of_files_and_mounts_stop_neither_an_end_nor_the_daemon(tethered, bystander):
    pool, bobs_tag, tag = tethered, new_tag(), new_tag()
    points = " ".join(shlex.quote(f"/home/bob/{name}") for name in ("a\rb", "c\u00a0d"))
    pool.n2.write("/home/bob/mapper.py", MAPPER)
    pool.n2.run(f"for point in {points}; do mkdir $point; mount -t tmpfs none $point; done")  # as fusermount would
    try:
        restart_daemon(pool.n2, "TERM")
        bobs = pool.submit(f"ssh -f n2 python3 mapper.py {bobs_tag}\n{UNTIL_TOLD}", user="bob", on="n1")
        alices = pool.submit(f"{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1")
        for each in (bobs_tag, tag):
            wait_census(pool, each, {"n2": 1})
        finish(pool, bobs, bobs_tag)
        assert "/dev/shm/mine" in str(wait_event(pool.n2, bobs, "ipc"))
        finish(pool, alices, tag)
    finally:
        pool.n2.run(f"umount {points}; rmdir {points}; rm -f /dev/shm/mine")


SITE_FILE = "/var/lib/condor-tether/site-programs"
SITE = """USER_JOB_WRAPPER = /usr/local/bin/site-wrapper
STARTER_JOB_HOOK_KEYWORD = SITE
SITE_HOOK_UPDATE_JOB_INFO = /usr/local/bin/site-update
"""
BOBS_CONFIG = "USER_JOB_WRAPPER =\nTETHER_SITE_WRAPPER =\nTETHER_HOOK_KEYWORD = MINE\nSITE_HOOK_UPDATE_JOB_INFO =\n"


@pytest.fixture
def with_sites_programs(tethered):
    for host in (tethered.n1, tethered.n2):
        host.write("/usr/local/bin/site-wrapper", '#!/bin/sh\nWRAPPED=yes exec "$@"\n', 0o755)
        host.write("/usr/local/bin/site-update", "#!/bin/sh\ncat >/dev/null; touch /home/$(id -un)/updated\n", 0o755)
    yield tethered
    tethered.head.run("rm -f /home/*/updated /home/bob/.condor/user_config")


@pytest.mark.usually_on("forky")
def test_t4_a_users_own_config_does_not_spare_him_the_sites_wrapper_and_hook(with_sites_programs):
    pool = with_sites_programs
    configure([pool.n1, pool.n2], SITE)
    pool.n1.run("condor-tether off")
    stop_daemon(pool.n2)
    pool.n2.run("rm -r /run/condor-tether")  # as after a reboot
    pool.n1.run("mkdir -p .condor; cat >.condor/user_config", user="bob", input=BOBS_CONFIG)
    assert pool.n1.run("condor_config_val USER_JOB_WRAPPER", user="bob", check=False).returncode
    for host in ("n1", "n2"):
        script = f"echo $WRAPPED; {until('$HOME/updated')}"
        for job in [pool.submit(script, user=user, on=host) for user in ("alice", "bob")]:
            assert (job.wait_done()["NumShadowStarts"], job.output()) == (1, "yes\n")
        pool.head.run("rm /home/*/updated")


def test_a_job_goes_back_to_idle_while_the_sites_wrapper_is_not_known_and_shows_nobody_its_files(with_sites_programs):
    """On n1 our wrapper sends it back. On n2 the prepare hook does, where HTCondor is new enough for one."""
    pool, hosts = with_sites_programs, with_sites_programs.workers[:2]
    configure([pool.n1], SITE + "TETHER_HOOKS = false")
    configure([pool.n2], SITE)
    in_parallel(stop_daemon, hosts)
    # Starters take the daemon to have been up just now, however long this test takes.
    lately = "cd /run/condor-tether; rm lock; echo TETHER_HEARTBEAT = 9999999999 >heartbeat.conf"
    in_parallel(lambda host: host.run(f"rm {SITE_FILE}; {lately}"), hosts)
    jobs = [pool.submit("echo $WRAPPED", on=host) for host in hosts]
    wrapper = wait_for(lambda: of_user(pool.n1), "the wrapper")[0]
    with stopped(pool.n1, wrapper.ppid):
        find = "find /var/lib/condor/execute -name .job_wrapper_failure"
        scratch = wait_for(lambda: pool.n1.run(f"{find} -printf %h").stdout, "the error file")
        # The startd goes on writing .update.ad there, which is the slot's public ad.
        files = pool.n1.run(f"find {scratch} -type f ! -name .job_wrapper_failure ! -name '.update.ad*'").stdout.split()
        assert any(path.endswith("/.job.ad") for path in files)
        assert pool.n1.run(f"cat {' '.join(files)}; ls {scratch}", user="bob", check=False).stdout == ""
    for job in jobs:
        wait_for(lambda job=job: SITE_FILE in job.log(), "the job to be sent back")
        assert (job.ad()["JobStatus"] in (1, 2), job.output()) == (True, "")
    in_parallel(start_daemon, hosts)
    assert all(host.read(SITE_FILE).startswith("wrapper /usr/local/bin/site-wrapper\n") for host in hosts)
