"""The harness does what the other tests rely on."""

import collections

import pytest

from harness import USERS, CommandFailed, CommandTimedOut, HostDown, wait_for

pytestmark = pytest.mark.usually_on("forky")

VERSIONS = {"trixie": "23.9.", "forky": "25."}
LAUNCHERS = {
    "openmpi": "mpirun.openmpi --host n1:2,n2:2,n3:2 rank-openmpi",
    "mpich": "mpiexec.hydra -launcher ssh -hosts n1:2,n2:2,n3:2 -n 6 rank-mpich",
}


@pytest.fixture(autouse=True)
def _reset(pool):
    yield
    pool.reset()


def owned_by(host, user):
    return [process for process in host.processes() if process.uid == USERS[user]]


def reaches(source, target, port=22):
    return source.run(f"timeout 2 bash -c ': </dev/tcp/{target}/{port}'", check=False).returncode == 0


def test_each_worker_offers_four_slots_of_the_suites_version(pool):
    assert f"CondorVersion: {VERSIONS[pool.suite]}" in pool.head.run("condor_version").stdout
    slots = pool.head.run("condor_status -af Name").stdout.split()
    assert collections.Counter(map(pool.host, slots)) == dict.fromkeys(pool.workers, 4)


def test_commands_report_failure_and_leave_background_children(pool):
    with pytest.raises(CommandFailed, match="went wrong"):
        pool.n1.run("echo went $(echo wrong) >&2; false")
    with pytest.raises(CommandTimedOut):
        pool.n1.run("sleep 60", timeout=0.2)
    pid = int(pool.n1.run("sleep 600 & echo $!", user="bob").stdout)
    wait_for(lambda: [p.args for p in owned_by(pool.n1, "bob")] == ["sleep 600"], "the child to exec")
    assert [(p.pid, p.ppid, p.cgroup) for p in owned_by(pool.n1, "bob")] == [(pid, 1, "/init")]
    pool.reset()
    assert not owned_by(pool.n1, "bob")


def test_files_belong_to_one_host_and_keep_their_bytes(pool):
    pool.n1.write("/var/tmp/harness/file", b"\xff\r\n")
    assert pool.n1.read("/var/tmp/harness/file") == "\udcff\r\n"
    assert [done.returncode for done in pool.each("test -e /var/tmp/harness/file", check=False)] == [0, 1, 1]


@pytest.mark.parametrize(("name", "address"), [("n2", "10.77.0.12"), ("n2-v6", "fd77::12"), ("n2-ib", "10.77.1.12")])
def test_ssh_works_on_every_network(pool, name, address):
    for user in ("alice", "root"):
        assert pool.n1.run(f"ssh {name} 'echo $SSH_CONNECTION'", user=user).stdout.split()[2] == address


def test_faults_drop_traffic_until_healed(pool):
    pool.cut("n2")
    assert [reaches(pool.n1, name) for name in ("n2", "n2-v6", "n2-ib", "n3")] == [False, False, False, True]
    pool.heal()
    pool.block_port(pool.n2, 22)
    assert (reaches(pool.n1, "n2"), reaches(pool.n1, "n2", 9618), reaches(pool.n2, "n1")) == (False, True, True)
    pool.heal()
    assert reaches(pool.n1, "n2")


def test_a_pinned_job_runs_there_and_again_after_a_vacate(pool):
    job = pool.submit("hostname -s >>starts; [ $(wc -l <starts) = 2 ] || sleep 600; echo done", on="n3")
    assert pool.host(job.wait_running()["RemoteHost"]) is pool.n3
    job.wait_file("starts")
    job.vacate()
    assert job.wait_done()["ExitCode"] == 0
    assert (job.read("starts"), job.output()) == ("n3\nn3\n", "done\n")


def test_parallel_jobs_of_two_users_run_on_the_nodes_given(pool):
    for user, nodes in (("alice", ["n2", "n1", "n3"]), ("bob", ["n3", "n3", "n1"])):
        job = pool.submit("hostname -s; touch ran.$_CONDOR_PROCNO; sleep 600", user=user, nodes=nodes)
        for node, name in enumerate(nodes):
            job.wait_file(f"ran.{node}")
            assert job.output(node) == f"{name}\n"
        job.remove()
        assert job.wait_done()["Owner"] == user


@pytest.mark.parametrize("mpi", LAUNCHERS)
def test_mpi_ranks_form_one_world_across_the_workers(pool, mpi):
    output = pool.n1.run(f"{LAUNCHERS[mpi]} 'hostname -s'", user="alice").stdout
    assert sorted(output.split()) == ["n1", "n1", "n2", "n2", "n3", "n3"]


def test_configure_takes_effect_before_it_returns(pool):
    pool.n1.configure("HARNESS_PROBE = 7", "60-probe.conf")
    assert pool.n1.run("condor_config_val -startd HARNESS_PROBE").stdout == "7\n"
    pool.n1.configure(None, "60-probe.conf")
    assert pool.n1.run("condor_config_val -startd HARNESS_PROBE", check=False).stdout.startswith("Not defined")


def test_a_reboot_keeps_only_the_disk(pool):
    pool.n3.run("touch /run/mark /var/tmp/mark")
    pool.n3.power_off()
    with pytest.raises(HostDown):
        pool.n3.run("true")
    pool.n3.reboot(cgroups="absent")
    assert pool.n3.run("ls /run/mark /var/tmp/mark /sys/fs/cgroup/*", check=False).stdout == "/var/tmp/mark\n"
    pool.n3.reboot()
    assert pool.submit("true", on="n3").wait_done()["ExitCode"] == 0
