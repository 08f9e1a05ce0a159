"""A pool is upgraded from the released commit, node by node, under running jobs."""

import pytest

from harness import released_wheel
from scenes import daemon_pid, finish, report, with_ranks
from upgrade_scenes import upgrade_node_by_node

pytestmark = pytest.mark.usually_on("trixie")

PAM = "/etc/pam.d/sshd"
# Run by the new release. A job, its hooks and a login start between each two of the files that `setup` replaces.
FILE_BY_FILE = '''
import subprocess
from condor_tether.install import edits, libexec

folder = libexec.LOCAL
starts = f"""
    set -e
    {folder}/prepare; {folder}/prepare-early; {folder}/update; {folder}/exit
    LD_LIBRARY_PATH=/jobs/own {folder}/wrapper /usr/bin/printenv LD_LIBRARY_PATH
    ssh n1 echo in
"""
for edit in libexec.edits(folder):
    with edits.applied([edit]):
        done = subprocess.run(["su", "alice", "-c", starts], input="", capture_output=True, text=True)
        print(edit.path.name, done.returncode, *done.stdout.split(), *done.stderr.split()[-12:])
'''


@pytest.fixture
def released(stock):
    try:
        stock.each("rm -rf /run/condor-tether")  # the old daemon need not read a later one's state
        stock.install(released_wheel(stock.suite))
        stock.each("condor-tether setup --mode enforce")
        yield stock
    finally:
        stock.reset()
        stock.each("condor-tether setup --undo", check=False)
        stock.install()


def upgrade(pool, host):
    old = daemon_pid(host)
    pool.install(on=[host])
    host.run("condor-tether setup")
    status = report(host, "status")
    assert status["pid"] != old, "setup has left the old daemon running"
    assert status["mode"] == "enforce"
    assert "each ssh session is covered" in host.run("condor-tether doctor", check=False).stdout
    assert not {"lib", "login", "pam-session"} & {*host.run("ls /usr/local/libexec/condor-tether").stdout.split()}


def test_the_pam_exec_line_blocks_no_login_once_its_program_is_gone_and_setup_replaces_it(released):
    pool, host, folder = released, released.n2, "/usr/local/libexec/condor-tether"
    with_module = host.read(PAM)
    host.run("condor-tether setup --sessions")
    host.run(f"sed -i '/pam_tether/c session optional pam_exec.so quiet type=open_session {folder}/pam-session' {PAM}")
    # As the upgrade of a package leaves a node whose files the site ships itself.
    pool.install(on=[host])
    host.run(f"rm {folder}/pam-session")
    for user in ("alice", "root"):
        done = pool.head.run("ssh n2 echo in", user=user)
        assert done.stdout + done.stderr == "in\n"
    doctor = host.run("condor-tether doctor", check=False)
    assert (doctor.returncode, "runs a program that is gone" in doctor.stdout) == (1, True)

    upgrade(pool, host)
    assert host.read(PAM) == with_module
    assert host.run("grep -c ssh-session /etc/ssh/sshrc; ls /etc/ssh/ssh_config.d | grep tether; :").stdout == "1\n"
    finish(pool, *with_ranks(pool, ["n2"], on="n1"))


def test_jobs_and_logins_can_start_at_every_step_of_an_upgrade(released):
    pool = released
    pool.install(on=[pool.n1])
    steps = pool.n1.run("python3 -I", input=FILE_BY_FILE, timeout=120).stdout.splitlines()
    assert {"daemon", "tether.conf", "pam-session"} <= {step.split()[0] for step in steps}
    assert [step for step in steps if step.split()[1:] != ["0", "/jobs/own", "in"]] == []
    pool.n1.run("condor-tether setup")


def test_an_upgrade_node_by_node_ends_no_rank_early_and_leaves_none(released, bystander):
    pool = released
    earlier, tag = upgrade_node_by_node(pool, pool.workers, lambda host: upgrade(pool, host))

    story = pool.n2.run(f"condor-tether explain {earlier.id}", check=False).stdout
    for words in ("login from 10.77.0.11, by the route n1 > n2", "ended 1 process with SIGTERM", f"sleep {tag}"):
        assert words in story
    pool.install(on=[pool.head])
    assert "ended 1 process with SIGTERM" in pool.head.run(f"condor-tether explain {earlier.id}", check=False).stdout
