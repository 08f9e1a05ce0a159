"""Cases B6 and L11, and each hook under a real starter."""

import functools

import pytest

from harness import wait_for
from scenes import (
    IGNORING_TERM,
    UNTIL_TOLD,
    configure,
    leave_on,
    new_tag,
    stop_daemon,
    tell,
    until,
    wait_census,
    wait_event,
)

# In C, since a shell or Python would itself change what it is to show.
MIRROR = r"""
#include <stdio.h>
#include <stdlib.h>
#include <fcntl.h>
#include <unistd.h>
extern char **environ;
static void show(const char *path) { FILE *f = fopen(path, "r"); for (int c; (c = getc(f)) != EOF;) putchar(c); }
int main(int argc, char **argv) {
    for (int fd = 0; fd < 1024; fd++) if (fcntl(fd, F_GETFD) != -1) printf("fd %d\n", fd);
    for (int i = 0; i < argc; i++) printf("argument <%s>\n", argv[i]);
    for (char **entry = environ; *entry; entry++) printf("variable %s\n", *entry);
    show("/proc/self/limits"); show("/proc/self/status"); show("/proc/self/cgroup");
    return 42;
}
"""
HOSTILE = (
    "PYTHONHOME=/nowhere PYTHONPATH=/var/tmp/foreign LD_LIBRARY_PATH=/var/tmp/foreign LANG=C "
    "BASH_FUNC_module%%='() { echo; }' LATIN1=$'caf\\xe9' EMPTY="
).replace("BASH_FUNC_module%%=", "'BASH_FUNC_module%%'=")
# What differs between any two jobs.
PER_JOB = (
    "CHIRP",
    "STARTER_PID",
    "_CONDOR_ANCESTOR",
    "_CONDOR_INHERIT",
    "_CONDOR_PRIVATE",
    "/execute/",
    "_CONDOR_JOB_IWD",
)
COMPARED = ("fd ", "argument", "variable", "Max ", "SigBlk", "SigIgn", "SigCgt", "Umask", "Uid", "Groups", "0::", "two")


def mirror(pool):
    """What a job with a hostile environment sees of itself, and its exit code."""
    pool.n1.run("gcc -x c -o /usr/local/bin/mirror - && mkdir -p /var/tmp/foreign", input=MIRROR)
    pool.n1.run("cd /var/tmp/foreign; for name in libm.so.6 libz.so.1 libexpat.so.1; do echo junk >$name; done")
    description = f"""executable = /usr/local/bin/mirror
transfer_executable = false
should_transfer_files = NO
MY.Arguments = "'' 'one\\ntwo' -c"
getenv = PYTHON*, LD_*, LANG, BASH_FUNC*, LATIN1, EMPTY
requirements = Name == "slot1@{pool.n1.fqdn}"
output = mirror.out
log = mirror.log
queue
"""
    submit = f"rm -f mirror.*; cat >mirror.sub; env {HOSTILE} condor_submit -terse mirror.sub"
    job = pool.head.run(submit, user="alice", input=description).stdout.split()[0]
    code = wait_for(lambda: pool.head.run(f"condor_history -limit 1 {job} -af ExitCode").stdout, "the job to end")
    lines = pool.head.read("/home/alice/mirror.out").split("\n")
    return code, [line for line in lines if line.startswith(COMPARED) and not any(part in line for part in PER_JOB)]


def test_b6_a_job_sees_what_it_sees_on_stock(stock):
    pool = stock
    code, expected = mirror(pool)
    assert code == "42\n"
    assert {"argument <>", "variable LATIN1=caf\udce9", "variable BASH_FUNC_module%%=() { echo; }"} <= set(expected)
    pool.n1.run("condor-tether setup --mode enforce")
    tethered_code, seen = mirror(pool)
    markers = [
        line for line in seen if line.startswith(("variable CONDOR_TETHER_RUN=", "variable CONDOR_TETHER_TICKET"))
    ]
    assert (tethered_code, len(markers)) == (code, 3)
    assert sorted(line for line in seen if line not in markers) == sorted(expected)


def test_a_job_keeps_its_cgroup_and_gets_its_output_transferred(tethered):
    job = tethered.submit("cat /proc/self/cgroup >result", on="n1", should_transfer_files="YES")
    assert job.wait_done()["NumShadowStarts"] == 1
    assert "0::/htcondor/" in job.read("result")
    assert "execute_slot" in job.read("result")


SITE = """USER_JOB_WRAPPER = /usr/local/bin/site-wrapper
STARTER_JOB_HOOK_KEYWORD = SITE
SITE_HOOK_PREPARE_JOB = /usr/local/bin/site-prepare
SITE_HOOK_UPDATE_JOB_INFO = /usr/local/bin/site-update
"""


@pytest.mark.usually_on("forky")
def test_l11_the_sites_wrapper_and_hooks_run_with_and_without_the_daemon(tethered):
    pool, tag = tethered, new_tag()
    program = functools.partial(pool.n1.write, mode=0o755)
    program("/usr/local/bin/site-wrapper", '#!/bin/sh\nWRAPPED=yes exec "$@"\n')
    program("/usr/local/bin/site-prepare", "#!/bin/sh\ngrep -q ^ClusterId && echo 'Arguments = \"prepared\"'\n")
    program("/usr/local/bin/site-update", "#!/bin/sh\ncat >/home/alice/updated\n")
    configure([pool.n1], SITE)
    for daemon_runs in (True, False):
        job = pool.submit(f"echo $WRAPPED $1\n{leave_on(['n2'] * daemon_runs, tag)}\n{UNTIL_TOLD}", on="n1")
        wait_for(lambda: " = " in (pool.read_home("/home/alice/updated") or ""), "the site's update hook")
        wait_census(pool, tag, {"n2": 1} if daemon_runs else {})
        tell(job)
        job.wait_done()
        assert job.output() == "yes prepared\n"
        wait_census(pool, tag, {})
        stop_daemon(pool.n1)
        pool.n1.run("rm /home/alice/updated")


@pytest.mark.suites("forky")
@pytest.mark.parametrize("knobs", ["", "BASE_CGROUP ="], ids=["slots-cgroup", "our-cgroup"])
def test_an_update_hook_that_is_older_than_the_job_is_not_taken_for_it(tethered, bystander, knobs):
    """The starter's update timer runs while the job is still being prepared."""
    pool, tag, program = tethered, new_tag(), functools.partial(tethered.n1.write, mode=0o755)
    pool.n1.run("rm -f /home/alice/updating")
    program("/usr/local/bin/site-wrapper", '#!/bin/sh\nexec "$@"\n')
    program("/usr/local/bin/site-prepare", f"#!/bin/sh\ncat >/dev/null; {until('/home/alice/updating')}\n")
    program("/usr/local/bin/site-update", "#!/bin/sh\ncat >/dev/null; touch /home/alice/updating; exec sleep 60\n")
    configure([pool.n1], SITE + knobs)
    show = "grep ^0:: /proc/self/cgroup"
    job = pool.submit(f"{show} >own; ssh n1 {show} >login\n{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, tag, {"n2": 1})
    own, login = job.read("own"), job.read("login")
    assert "tether_run_" in own if knobs else login == own, (own, login)
    tell(job)
    job.wait_done()
    wait_census(pool, tag, {})

    pool.n1.run("rm /home/alice/updating")
    program("/usr/local/bin/site-wrapper", "#!/nowhere\n")
    broken = pool.submit("true", on="n1")
    assert wait_for(lambda: broken.ad().get("HoldReasonCode"), "the hold") == 6


APPTAINER = """SINGULARITY = /usr/bin/apptainer
SINGULARITY_BIND_EXPR = "/usr /etc /home"
SINGULARITY_JOB = true
SINGULARITY_RUN_TEST_BEFORE_JOB = false
SINGULARITY_IMAGE_EXPR = "/var/lib/image"
"""


def test_l11_a_job_in_apptainer_has_its_logins_attributed(outcome, bystander):
    pool, tag = outcome.pool, new_tag()
    pool.n1.run(
        "mkdir -p /var/lib/image/{usr,etc,home,proc,sys,dev,tmp,var/tmp,srv}; cp -P /bin /sbin /lib* /var/lib/image"
    )
    configure(
        [pool.n1],
        APPTAINER,
    )
    # Root's files belong to nobody in a user namespace, and ssh would refuse its own config.
    ssh = "ssh -F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    job = pool.submit(f"cd $(dirname $0); echo $APPTAINER_CONTAINER\n{ssh} -f n2 sleep {tag}\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, tag, {"n2": 1})
    tell(job)
    job.wait_done()
    assert job.output() == "/var/lib/image\n"
    outcome.after_the_job(tag, {"n2": 1})


@pytest.mark.suites("forky")
def test_the_update_hook_puts_usage_into_the_job_ad(tethered):
    """The daemon cannot do it for a job that started while it was down, so here only the hook can."""
    pool = tethered
    stop_daemon(pool.n1)
    job = pool.submit("touch started; sleep 600", on="n1")
    job.wait_file("started")
    pool.n1.run("condor_on -daemon TETHER")
    wait_for(lambda: job.ad().get("ChirpTetherProcesses") == 2, "the figures")


@pytest.mark.suites("forky")
def test_without_the_hooks_a_restart_still_meets_nothing_of_the_last_run(tethered, bystander):
    pool, tag = tethered, new_tag()
    configure([pool.n1], "TETHER_HOOKS = false\nTETHER_EXIT_HOOK = true")
    assert "the hooks are off, by TETHER_HOOKS" in pool.n1.run("condor-tether doctor").stdout
    hook_lines = "cat /var/log/condor/StarterLog.slot* | grep -c HOOK_"
    before = pool.n1.run(hook_lines, check=False).stdout
    count = f"ssh n2 \"pgrep -cfx 'sleep {tag}'\" >>met"
    job = pool.submit(f"{count}\n{leave_on(['n2'], tag, IGNORING_TERM)}\n{UNTIL_TOLD}", on="n1", job_max_vacate_time=2)
    wait_census(pool, tag, {"n2": 1})
    job.vacate()
    wait_for(lambda: len(job.read("met").split()) == 2, "the second run")
    tell(job)
    assert job.wait_done()["ChirpTetherAttempt"]
    wait_census(pool, tag, {})
    assert (job.read("met").split(), pool.n1.run(hook_lines, check=False).stdout) == (["0", "0"], before)


@pytest.mark.suites("forky")
def test_the_exit_hook_holds_the_job_until_its_last_writer_is_gone(tethered):
    pool, tag = tethered, new_tag()
    pool.n1.write(
        "/usr/local/bin/site-exit",
        f"#!/bin/sh\necho $1 $(ssh n2 \"pgrep -cfx 'sleep {tag}'\") >/home/alice/at-exit\n",
        0o755,
    )
    configure(
        [pool.n1],
        "TETHER_EXIT_HOOK = true\nSTARTER_JOB_HOOK_KEYWORD = SITE\nSITE_HOOK_JOB_EXIT = /usr/local/bin/site-exit",
    )
    job = pool.submit(f"{leave_on(['n2'], tag, IGNORING_TERM)}\n{UNTIL_TOLD}", on="n1", job_max_vacate_time=3)
    wait_census(pool, tag, {"n2": 1})
    tell(job)
    assert job.wait_done()["ExitCode"] == 0
    assert wait_for(lambda: pool.read_home("/home/alice/at-exit"), "the site's hook") == "exit 0\n"
    wait_event(pool.n2, job, "killed")
