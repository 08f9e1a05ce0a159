"""Cases S12 and S13: each way in which a starter or an sshd can be started, and the wait at a job's end."""

import json

import pytest

from harness import wait_for
from harness.cache import CHECKOUT
from harness.job import HELD, Job, submit_description
from scenes import (
    IGNORING_TERM,
    ON_NODE_0,
    UNTIL_TOLD,
    configure,
    finish,
    journal,
    leave_on,
    new_tag,
    report,
    restart_daemon,
    start_daemon,
    stays,
    stop_daemon,
    tell,
    wait_census,
    wait_daemon,
    wait_event,
    with_ranks,
)

NO_INTERPRETER = "#!/no/such/shell\n"
# Later tests find the head's jobs in the journals by their ids alone.
WITH_SCHEDD = "DAEMON_LIST = $(DAEMON_LIST) SCHEDD\nSCHEDD_CLUSTER_INITIAL_VALUE = 500000"


def notes(host, topic):
    found = json.loads(host.run("condor-tether doctor --json", check=False).stdout)["findings"]
    return "\n".join(it["text"] for it in found if it["topic"] == topic and it["level"] != "ok")


def hold_of(job, ad):
    """Why it is held, once it is no longer idle or running."""
    ad = wait_for(lambda: (now := ad())["JobStatus"] > 2 and now, f"{job} to be held", 90)
    assert ad["JobStatus"] == HELD, ad.get("ExitCode")
    return ad["HoldReasonCode"], ad["HoldReasonSubCode"], ad["HoldReason"].replace(job.dir, "").split(": ", 1)[-1]


def restart(host):
    host.restart_condor()
    wait_daemon(host)


class LocalJob(Job):
    """In the local universe of n1's own schedd."""

    def __init__(self, pool, script):
        self._host, directory = pool.n1, f"/home/alice/local{new_tag()}"
        self._host.run(f"mkdir {directory}; cd {directory}; cat >job; chmod +x job", user="alice", input=script)
        description = submit_description(directory, "alice", [], {"universe": "local"})
        answer = self._host.run("condor_submit -terse -", user="alice", input=description).stdout
        super().__init__(pool, int(answer.partition(".")[0]), "alice", directory, 1)

    def _query(self, line):
        return next(iter(json.loads(self._host.run(f"{line} -json", check=False).stdout.strip() or "[]")), None)

    def _act(self, tool):
        self._host.run(f"{tool} {self.cluster}", user="alice")


@pytest.fixture
def with_schedd(stock):
    configure([stock.n1], WITH_SCHEDD)
    wait_for(lambda: stock.n1.run("condor_q -totals", check=False).returncode == 0, "the schedd of n1")
    yield stock
    stock.n1.run("condor_rm -all; condor_rm -all -forcex", check=False)
    configure([stock.n1], None)
    wait_for(lambda: not stock.n1.condor_pids("condor_schedd"), "the schedd of n1 to stop")


def test_s12_a_local_job_is_held_as_on_stock_and_its_ranks_end_with_it(with_schedd, bystander):
    pool = with_schedd

    def start():
        tag = new_tag()
        job = LocalJob(pool, f"#!/bin/bash\n{leave_on(['n1', 'n2'], tag)}\n{UNTIL_TOLD}\n")
        wait_census(pool, tag, {"n1": 1, "n2": 1})
        return job, tag

    broken, (leaking, leaked) = LocalJob(pool, NO_INTERPRETER), start()
    on_stock = hold_of(broken, broken.ad)
    assert on_stock[:2] == (6, 2)
    tell(leaking)
    leaking.wait_done()

    pool.each("condor-tether setup --mode enforce")
    broken, exiting, (removed, tag) = LocalJob(pool, NO_INTERPRETER), start(), start()
    in_a_slot, its_tag = with_ranks(pool, ["n2"], on="n1")
    assert hold_of(broken, broken.ad) == on_stock
    finish(pool, *exiting)
    assert exiting[0].wait_done()["ExitCode"] == 0
    stays(pool, tag, {"n1": 1, "n2": 1})
    removed.remove()
    wait_census(pool, tag, {})
    assert wait_event(pool.n2, removed, "ended")["schedd"] == pool.n1.fqdn
    stays(pool, its_tag, {"n2": 1})
    stays(pool, leaked, {"n1": 1, "n2": 1}, 0)
    finish(pool, in_a_slot, its_tag)
    assert "scheduler and grid universes" in notes(pool.n1, "jobs")


def test_a_job_that_cannot_be_executed_is_held_while_the_daemon_is_off_or_down(tethered):
    pool = tethered
    pool.n2.run("condor-tether off")
    stop_daemon(pool.n3)
    # The last one's first starter still takes the daemon to be restarting.
    jobs = [pool.submit(NO_INTERPRETER, on=host) for host in pool.workers]
    up, off, down = (hold_of(job, job.ad) for job in jobs)
    assert (up[:2], off, down) == ((6, 2), up, up)

    # A site's wrapper still runs, whichever knob names it, and wherever.
    pool.n3.write("/usr/local/bin/site-wrapper", '#!/bin/sh\nSITE=yes exec "$@"\n', 0o755)
    for knob, file in (("USER_JOB_WRAPPER", "50-test.conf"), ("TETHER_SITE_WRAPPER", "zz-site.conf")):
        pool.n3.write(f"/etc/condor/config.d/{file}", f"{knob} = /usr/local/bin/site-wrapper\n")
        try:
            job = pool.submit("echo $SITE", on="n3")
            job.wait_done()
        finally:
            pool.n3.run(f"rm /etc/condor/config.d/{file}")
        assert job.output() == "yes\n"

    start_daemon(pool.n3)
    job = pool.submit("echo ${CONDOR_TETHER_RUN:+marked}", on="n3")
    job.wait_done()
    assert job.output() == "marked\n"


FETCH = """#!/bin/sh
cat >/dev/null
mv /var/tmp/work/ad /var/tmp/work/taken 2>/dev/null && cat /var/tmp/work/taken
"""
OTHER_STARTERS = """
SLOT4_JOB_HOOK_KEYWORD = SITE
SITE_HOOK_FETCH_WORK = /usr/local/bin/fetch
FetchWorkDelay = 1
VALID_COD_USERS = alice
SECOND = $(STARTD)
SECOND_ARGS = -local-name SECOND
SECOND.STARTD_NAME = second
SECOND.STARTD_LOG = $(LOG)/SecondLog
SECOND.STARTD_ADDRESS_FILE = $(LOG)/.second_address
SECOND.STARTD_CLAIM_ID_FILE = $(LOG)/.second_claim_id
SECOND.EXECUTE = /var/lib/condor/second
DC_DAEMON_LIST = + SECOND
DAEMON_LIST = $(DAEMON_LIST) SECOND
"""
SECOND_SSHD = "/usr/sbin/sshd -p 2222 -o PidFile=/run/second.pid -o PAMServiceName=second"


@pytest.fixture
def with_other_starters(tethered):
    host = tethered.n1
    host.write("/usr/local/bin/fetch", FETCH, 0o755)
    host.run("install -d -o condor /var/tmp/work /var/lib/condor/second")
    configure([host], OTHER_STARTERS)
    yield tethered
    tethered.head.run("condor_rm -all; condor_rm -all -forcex", check=False)
    host.run("kill $(cat /run/second.pid); rm /etc/pam.d/second", check=False)
    configure([host], None)
    wait_for(lambda: len(host.condor_pids("condor_startd")) == 1, "the second startd to stop")
    restart(host)


@pytest.mark.usually_on("forky")
def test_s13_what_is_not_covered_runs_as_on_stock_and_doctor_names_it(with_other_starters, bystander):
    pool, host, tag = with_other_starters, with_other_starters.n1, new_tag()
    second = {"on": "n1", "requirements": 'regexp("@second@", Name)'}
    script = f"#!/bin/bash\n{leave_on(['n2'], tag)}\n"
    host.write("/usr/local/bin/fetched", f"{script}touch /home/alice/fetched\n", 0o755)
    ad = 'Cmd = "/usr/local/bin/fetched"\nOwner = "alice"\nUser = "alice@pool.test"\nIwd = "/home/alice"\n'
    ad += "JobUniverse = 5\nRequestCpus = 1\nRequestMemory = 1\nRequestDisk = 1\nRequirements = true\n"
    host.run("cat >/var/tmp/work/new; mv /var/tmp/work/{new,ad}", input=ad)
    job, broken = pool.submit(script, **second), pool.submit(NO_INTERPRETER, **second)
    assert (job.wait_done()["ExitCode"], hold_of(broken, broken.ad)[:2]) == (0, (6, 2))
    wait_for(lambda: pool.read_home("/home/alice/fetched") is not None, "the fetched job")
    finish(pool, *with_ranks(pool, ["n2"], on="n1", requirements='!regexp("@second@", Name)'))
    stays(pool, tag, {"n2": 2})
    host.write("/var/tmp/by-hand.ad", ad.replace("/usr/local/bin/fetched", "/bin/sleep") + f'Args = "{new_tag()}"\n')
    host.start("condor_starter -f -job-input-ad /var/tmp/by-hand.ad")
    wait_for(lambda: any(p.args.startswith("/bin/sleep") for p in host.processes()), "the job that is started by hand")
    named, kinds = notes(host, "jobs"), ("a second startd", "a hook fetches", "On Demand", "no startd or schedd")
    assert [kind for kind in kinds if kind not in named] == [], named
    assert notes(pool.n2, "jobs") == ""

    host.run(f"grep -v pam_tether /etc/pam.d/sshd >/etc/pam.d/second; {SECOND_SSHD}")
    pid = wait_for(lambda: host.run("cat /run/second.pid", check=False).stdout.strip(), "the second sshd")
    assert f"the sshd with pid {pid}: /etc/pam.d/second does not run our helper" in notes(host, "sshd")
    host.run("cp /etc/pam.d/sshd /etc/pam.d/second")
    assert notes(host, "sshd") == ""
    job = pool.submit(f"{leave_on(['-p 2222 n1'], tag := new_tag())}\n{UNTIL_TOLD}", on="n2")
    wait_census(pool, tag, {"n1": 1})
    finish(pool, job, tag)


@pytest.fixture
def restarted_afterwards(tethered):
    """A function that sets knobs on some workers. A startd keeps some of them until it is restarted."""
    changed = []
    yield lambda hosts, text: (changed.extend(hosts), configure(hosts, text))
    tethered.reset()
    configure(changed, None)
    for host in changed:
        restart(host)


def test_the_exit_hook_knob_loses_no_output_and_doctor_names_it_until_the_restart(tethered, restarted_afterwards):
    pool, tag = tethered, new_tag()
    assert notes(pool.n1, "hooks") == ""
    restarted_afterwards([pool.n1], "TETHER_EXIT_HOOK = true")
    assert "TETHER_EXIT_HOOK in /etc/condor/config.d/50-test.conf, line 1 takes effect only" in notes(pool.n1, "hooks")
    restart(pool.n1)
    assert notes(pool.n1, "hooks") == ""

    its_bystander = new_tag()
    pool.n1.start(f"ssh n2 sleep {its_bystander}", user="alice")
    wait_census(pool, its_bystander, {"n2": 1})
    script = f"{leave_on(['n2'], tag, IGNORING_TERM)}\nhead -c 20M /dev/zero >result\ncd $(dirname $0); {UNTIL_TOLD}"
    job = pool.submit(script, on="n1", should_transfer_files="YES", transfer_executable="false", job_max_vacate_time=2)
    wait_census(pool, tag, {"n2": 1})
    tell(job)
    ad = job.wait_done()
    assert (ad["NumShadowStarts"], ad["ChirpTetherEnded"], (job.path / "result").stat().st_size) == (1, 1, 20 << 20)
    stays(pool, tag, {}, 0)
    stays(pool, its_bystander, {"n2": 1}, 0)

    configure([pool.n1], None)
    assert "turning off TETHER_POST_CMD or TETHER_EXIT_HOOK takes effect only" in notes(pool.n1, "hooks")


# For HTCondor alone. It nests its cgroups only if the kernel lists no v1 hierarchy, and under this knob its startd
# exits without the memory controller's memory.stat. The machine that runs the pool may fail on both counts.
AS_ON_A_WORKER = (
    (CHECKOUT / "bench/guest/only-v2.c").read_text()
    + r"""
#include <dlfcn.h>
#include <stdio.h>
FILE *fopen(const char *path, const char *mode) {
    static char stat[] = "anon 0\nshmem 0\n";
    FILE *file = ((FILE *(*)(const char *, const char *))dlsym(RTLD_NEXT, "fopen"))(path, mode);
    return file || fnmatch("/sys/fs/cgroup/*/memory.stat", path, 0) ? file : fmemopen(stat, strlen(stat), "r");
}
"""
)


@pytest.mark.suites("forky")
def test_the_main_scene_with_each_daemon_in_a_cgroup_of_its_own(tethered, restarted_afterwards):
    pool, ranks, mine = tethered, new_tag(), new_tag()
    restarted_afterwards([pool.n1, pool.n2], "CGROUP_ALL_DAEMONS = true")
    for host in (pool.n1, pool.n2):
        aliases = "-Wl,--defsym=open64=open,--defsym=fopen64=fopen"
        host.run(f"gcc -shared -fPIC {aliases} -x c -o /var/tmp/worker.so -", input=AS_ON_A_WORKER)
        host.stop_condor()
        host.run("env -i PATH=/usr/sbin:/usr/bin LD_PRELOAD=/var/tmp/worker.so condor_master >/dev/null 2>&1")
        host.wait_condor()
        wait_daemon(host)
    for source, target in ((pool.n1, "n2"), (pool.n2, "n1")):
        source.start(f"ssh {target} sleep {mine}", user="alice")
    everywhere, two = {"n1": 1, "n2": 1, "n3": 1}, {"n1": 1, "n2": 1}
    script = f"{ON_NODE_0}cat /proc/self/cgroup >cgroup\n{leave_on(everywhere, ranks)}\n{UNTIL_TOLD}"
    parallel = pool.submit(script, nodes=["n1", "n2"])
    wait_census(pool, ranks, everywhere, 60)
    assert "/STARTER_" in parallel.read("cgroup")
    vanilla, tag = with_ranks(pool, two, on="n1")
    assert [line["place"] for line in journal(pool.n1, vanilla, "login")] == ["slot"]
    wait_census(pool, mine, two)

    # The master ends all that is in a daemon's cgroup when that daemon exits.
    stop_daemon(pool.n2)
    start_daemon(pool.n2)
    restart_daemon(pool.n1)
    stays(pool, ranks, everywhere)
    parallel.remove()
    wait_census(pool, ranks, {})
    stays(pool, tag, two)
    finish(pool, vanilla, tag)
    stays(pool, mine, two, 0)
    assert [report(host, "status")["alarms"] for host in (pool.n1, pool.n2)] == [[], []]
