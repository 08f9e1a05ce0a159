"""Cases E1 to E4, the sweep, and the kinds of slot and node that sites run."""

import pytest

from harness import wait_for
from scenes import (
    ON_NODE_0,
    UNTIL_TOLD,
    alarms,
    census,
    configure,
    detach,
    finish,
    in_cgroups_of_ours,
    journal,
    leave_on,
    new_tag,
    of_user,
    reload_sshd,
    report,
    sleepers,
    stays,
    tell,
    until,
    wait_census,
    wait_daemon,
    wait_event,
)

pytestmark = pytest.mark.usually_on("trixie")

ALL = ["n1", "n2", "n3"]
ONE_EACH = dict.fromkeys(ALL, 1)


def test_e1_what_at_starts_is_claimed_and_the_users_own_at_job_is_not(outcome):
    pool, tag, own = outcome.pool, new_tag(), new_tag()
    configure([pool.n1], "TETHER_SWEEP_INTERVAL = 5")
    pool.n1.run(f"echo exec sleep {own} | at now", user="alice")
    # `at` copies the environment, and HTCondor's procd itself ends what has these variables.
    job = pool.submit(f"unset ${{!_CONDOR_ANCESTOR*}}; echo exec sleep {tag} | at now\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, own, {"n1": 1})
    wait_census(pool, tag, {"n1": 1})
    tell(job)
    job.wait_done()
    outcome.after_the_job(tag, {"n1": 1})
    assert census(pool, own) == {"n1": 1}


def test_the_sweep_claims_a_stray_that_has_no_marker_by_its_lineage(tethered, bystander):
    pool, tag = tethered, new_tag()
    configure([pool.n1], "TETHER_SWEEP_INTERVAL = 1")
    job = pool.submit(f"env -i sleep {tag} &\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, tag, {"n1": 1})
    pool.n1.run(f"echo {sleepers(pool.n1, tag)[0].pid} >/sys/fs/cgroup/init/cgroup.procs")
    assert wait_event(pool.n1, job, "stray")["processes"][0]["command"] == f"sleep {tag}"
    tell(job)
    wait_census(pool, tag, {})


def test_the_sweep_finds_a_job_that_ran_before_the_installation(stock, bystander):
    pool, tag, later = stock, new_tag(), new_tag()
    script = f"ssh n2 '{detach(tag)} sleep {tag}' &\nuntil [ -e more ]; do sleep 0.1; done\n{leave_on(['n3'], later)}"
    job = pool.submit(f"{ON_NODE_0}{script}\n{UNTIL_TOLD}", nodes=["n1", "n2"])
    wait_census(pool, tag, {"n2": 2})
    pool.each("condor-tether setup --mode enforce")
    assert wait_event(pool.n2, job, "login")["late"]
    pool.n2.run("condor-tether doctor")
    tell(job, "more")
    wait_census(pool, later, {"n3": 1})
    tell(job)
    assert job.wait_done()["ExitCode"] == 0
    wait_census(pool, tag, {})
    wait_census(pool, later, {})


def test_the_sweep_finds_a_login_that_pam_missed_and_raises_an_alarm(tethered, bystander):
    pool, tag = tethered, new_tag()
    configure([pool.n2], "TETHER_SWEEP_INTERVAL = 1")
    pool.n2.run("sed -i.orig /pam_tether/d /etc/pam.d/sshd; mv /etc/ssh/sshrc /etc/ssh/sshrc.orig")
    try:
        job = pool.submit(f"ssh n2 '{detach(tag)} sleep {tag}' &\n{UNTIL_TOLD}", on="n1")
        assert wait_event(pool.n2, job, "login")["late"]
        assert "pam-missed" in alarms(pool.n2)
    finally:
        pool.n2.run("mv /etc/pam.d/sshd.orig /etc/pam.d/sshd; mv /etc/ssh/sshrc.orig /etc/ssh/sshrc")
    wait_census(pool, tag, {"n2": 2})
    tell(job)
    wait_census(pool, tag, {})


# As a site's setuid helper would: a named namespace, routed through the node, with the caller's command in it.
ROUTED = r"""
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    if (setuid(0) || system("PATH=/usr/sbin:/usr/bin; nsenter -t 1 -m sh -ec 'ip netns add job;"
        "ip link add to-job up type veth peer eth0 netns job; ip address add 10.88.0.1/24 dev to-job;"
        "ip -n job address add 10.88.0.2/24 dev eth0; ip -n job link set eth0 up;"
        "ip -n job route add default via 10.88.0.1'"))
        return 1;
    execlp("nsenter", "nsenter", "-t", "1", "-m", "nsenter", "--net=/run/netns/job", "setpriv", "--reuid=alice",
        "--regid=alice", "--init-groups", "sh", "-c", argv[1], NULL);
}
"""


def test_e2_a_job_in_a_routed_namespace_is_attributed_and_its_namespace_is_reported(outcome, bystander):
    pool, tag = outcome.pool, new_tag()
    pool.n1.run("gcc -x c -o /usr/local/bin/routed - && chmod 4755 /usr/local/bin/routed", input=ROUTED)
    pool.n1.run("sysctl -qw net.ipv4.ip_forward=1; ip netns add of-the-site")
    pool.n2.run("ip route replace 10.88.0.0/24 via 10.77.0.11")
    configure([pool.n1, pool.n2], "TETHER_SWEEP_INTERVAL = 1")
    listener = "python3 -c 'import socket, time; s = socket.create_server((\"\", 4040)); time.sleep(600)'"
    script = f"""cat >inside <<'END'
{listener} </dev/null >/dev/null 2>&1 &
{leave_on(["n1", "n2"], tag)}
END
ssh n1 "routed 'sh $PWD/inside'"
{UNTIL_TOLD}"""
    try:
        job = pool.submit(script, nodes=["n1"])
        wait_census(pool, tag, {"n1": 1, "n2": 1})
        reaches = "timeout 2 bash -c ': </dev/tcp/10.88.0.2/4040'"
        wait_for(lambda: pool.n1.run(reaches, check=False).returncode == 0, "the listener")
        tell(job)
        job.wait_done()
        outcome.after_the_job(tag, {"n1": 1, "n2": 1})
        if outcome.tethered:
            wait_event(pool.n1, job, "namespace")
            assert [event["name"] for event in journal(pool.n1, job, "namespace")] == ["job"]
        assert (pool.n1.run(reaches, check=False).returncode == 0) is not outcome.tethered
        assert pool.n1.run("ls /run/netns").stdout == "job\nof-the-site\n"
    finally:
        pool.n1.run("ip link delete to-job; ip -all netns delete", check=False)


def test_e2_t6_a_runs_own_namespace_is_evidence_and_those_named_after_it_stay(tethered, bystander):
    """The stray has no marker and no parent in the job, and was never seen inside it."""
    pool, witness, tag = tethered, new_tag(), new_tag()
    configure([pool.n1], "TETHER_SWEEP_INTERVAL = 1")
    job = pool.submit(f"unshare -Ucn sleep {witness} &\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, witness, {"n1": 1})
    pool.n1.run(f"nsenter -t {sleepers(pool.n1, witness)[0].pid} -n setpriv --reuid alice sleep {tag} &")
    assert "network namespace" in wait_event(pool.n1, job, "stray")["evidence"]
    wait_for(lambda: in_cgroups_of_ours(pool.n1), "the stray to be moved")
    pool.n1.run(f"kill {sleepers(pool.n1, witness)[0].pid} {sleepers(pool.n1, tag)[0].pid}")
    wait_census(pool, witness, {})
    try:
        # The kernel hands out the lowest free inode number, which is often the one that has just gone.
        names = pool.n1.run("for name in a b c d e; do ip netns add $name; done; ls /run/netns").stdout
        tell(job)
        wait_event(pool.n1, job, "usage")
        assert (pool.n1.run("ls /run/netns").stdout, journal(pool.n1, job, "namespace")) == (names, [])
    finally:
        pool.n1.run("ip -all netns delete")


HOLDER = """import ctypes, mmap, sys, time
libc = ctypes.CDLL(None)
for key, name in ((7001, "own"), (7002, "shared")):
    libc.shmat(libc.shmget(key, 4096, 0o1600), None, 0)
    globals()[name] = open(f"/dev/shm/{name}", "w")
older = open("/dev/shm/older")
print(flush=True)
time.sleep(600)"""
SHARER = """import ctypes, time
ctypes.CDLL(None).shmat(ctypes.CDLL(None).shmget(7002, 0, 0), None, 0)
file = open("/dev/shm/shared")
print(flush=True)
time.sleep(600)"""


@pytest.mark.parametrize("remove", [False, True])
def test_e3_leftover_ipc_is_reported_and_on_request_removed_unless_in_use(tethered, remove):
    pool = tethered
    configure([pool.n2], f"TETHER_REMOVE_IPC = {remove}")
    pool.n2.write("/var/tmp/holder.py", HOLDER)
    pool.n2.run("touch /dev/shm/older", user="alice")
    try:
        job = pool.submit(f"ssh n2 python3 /var/tmp/holder.py | (read; touch held) &\n{UNTIL_TOLD}", on="n1")
        job.wait_file("held")
        assert pool.n2.start(f"exec python3 -c '{SHARER}'", user="alice").stdout.readline() == "\n"
        tell(job)
        objects = wait_event(pool.n2, job, "ipc")["objects"]
        verdicts = sorted((entry["kind"], entry["in_use"], entry["removed"]) for entry in objects)
        assert verdicts == [
            ("file", False, remove),
            ("file", True, False),
            ("shm", False, remove),
            ("shm", True, False),
        ]
        left = pool.n2.run("ls /dev/shm; awk 'NR > 1 {print $1}' /proc/sysvipc/shm").stdout.split()
        assert sorted(left) == (["7002", "older", "shared"] if remove else ["7001", "7002", "older", "own", "shared"])
    finally:
        pool.n2.run("rm -f /dev/shm/*; ipcrm --all")


def leaves_nothing(pool, **commands):
    """A job that logs in to every node, from n1 and from an annex."""
    tag = new_tag()
    script = (
        f"{leave_on(['n1', 'n2'], tag)}\nssh n2 ssh -f n3 sleep {tag} '>/dev/null 2>&1'\n{detach(tag)}\n{UNTIL_TOLD}"
    )
    job = pool.submit(ON_NODE_0 + script, **commands)
    wait_census(pool, tag, {"n1": 2, "n2": 1, "n3": 1})
    stays(pool, tag, {"n1": 2, "n2": 1, "n3": 1})
    tell(job)
    assert job.wait_done()["ExitCode"] == 0
    wait_census(pool, tag, {})
    return job


@pytest.mark.parametrize("knob", ["BASE_CGROUP =", "USE_PID_NAMESPACES = true"])
@pytest.mark.usually_on("forky")
def test_e4_the_promise_holds_without_htcondors_cgroups_and_in_pid_namespaces(tethered, bystander, knob):
    # 23.9 itself cannot start a job that has both a pid namespace and a cgroup.
    configure([tethered.n1], f"{knob}\nBASE_CGROUP =" if tethered.suite == "trixie" else knob)
    leaves_nothing(tethered, on="n1")
    wait_for(lambda: not tethered.n1.run("find /sys/fs/cgroup -name 'tether_*'").stdout, "our cgroups to go")


def test_e4_the_promise_holds_on_nodes_with_no_usable_cgroups(tethered):
    pool = tethered
    try:
        pool.n1.reboot(cgroups="readonly")
        pool.n2.reboot(cgroups="readonly")
        pool.n3.reboot(cgroups="absent")
        for host, tracking in zip(pool.workers, ("lineage", "lineage", "private-cgroup2")):
            wait_daemon(host)
            assert report(host, "status")["tracking"] == tracking
        assert "lineage" in pool.n1.run("condor-tether doctor", check=False).stdout
        own = new_tag()
        pool.n1.run(leave_on(ALL, own), user="alice")
        leaves_nothing(pool, on="n1")
        assert census(pool, own) == ONE_EACH
    finally:
        for host in pool.workers:
            host.reboot()
            wait_daemon(host)


@pytest.mark.usually_on("forky")
def test_partitionable_slots(tethered, bystander):
    pool = tethered
    pool.n1.write(
        "/etc/condor/config.d/51-slots.conf",
        "NUM_SLOTS_TYPE_1 = 1\nSLOT_TYPE_1 = 100%\nSLOT_TYPE_1_PARTITIONABLE = true\n",
    )
    try:
        pool.n1.restart_condor()
        wait_daemon(pool.n1)
        job = leaves_nothing(pool, on="n1")
        assert journal(pool.n1, job, "attempt-started")[0]["slot"].startswith("slot1_")
        # 23.9 sometimes claims such a slot for a parallel job and never starts it.
        if pool.suite == "forky":
            leaves_nothing(pool, on="n1", machine_count=2)
    finally:
        pool.n1.run("rm /etc/condor/config.d/51-slots.conf")
        pool.n1.restart_condor()
        wait_daemon(pool.n1)


def test_a_slot_accounts_login_is_the_jobs_only_as_the_jobs_owner(tethered):
    pool, owner, third_party = tethered, new_tag(), new_tag()
    pool.n1.run("id slot || useradd -m -d /var/lib/slot -u 3001 slot")
    pool.n1.run("for user in alice bob; do install -o slot -m 600 /home/$user/.ssh/id_ed25519 ~slot/$user; done")
    accounts = "".join(f"SLOT{number}_USER = slot\n" for number in range(1, 5))
    configure([pool.n1], f"{accounts}STARTER_ALLOW_RUNAS_OWNER = false")
    logins = "".join(
        f"ssh -i ~slot/{user} {user}@n2 '{detach(tag)}'\n" for user, tag in (("alice", owner), ("bob", third_party))
    )
    job = pool.submit(f"{logins}exec sleep 600", on="n1", should_transfer_files="YES")
    wait_census(pool, third_party, {"n2": 1})
    assert (census(pool, owner), [p.args for p in of_user(pool.n1)]) == ({"n2": 1}, [])
    job.remove()
    wait_census(pool, owner, {})
    stays(pool, third_party, {"n2": 1})


@pytest.fixture
def sshd_as_before_10(tethered):
    """There the child that authenticates has the name of the one that then runs as the user."""
    host, drop_in = tethered.n2, "/etc/ssh/sshd_config.d/older.conf"
    host.run("cp /usr/lib/openssh/sshd-auth /root/sshd-session")
    host.write(drop_in, "SshdAuthPath /root/sshd-session\n")
    reload_sshd(host)
    yield tethered
    host.run(f"rm {drop_in}")
    reload_sshd(host)


def test_a_login_that_a_sweep_meets_before_it_has_authenticated_is_its_jobs(sshd_as_before_10, bystander):
    pool, tag = sshd_as_before_10, new_tag()
    configure([pool.n2], "TETHER_SWEEP_INTERVAL = 1")
    slow = f'exec 3<>/dev/tcp/n2/22; cat <&3 & read -r version; echo "$version" >&3; {until("go")}; exec cat >&3'
    script = f"cat >slow <<'END'\n{slow}\nEND\nssh -o ProxyCommand='bash slow' n2 '{detach(tag)}'\n{UNTIL_TOLD}"
    job = pool.submit(script, on="n1")
    wait_for(lambda: pool.n2.run("pgrep -u sshd -x sshd-session", check=False).stdout, "the login to begin")
    stays(pool, tag, {}, 3)
    tell(job, "go")
    wait_census(pool, tag, {"n2": 1})
    finish(pool, job, tag)
    assert [login["late"] for login in journal(pool.n2, job, "login")] == [False]
