"""Case S9: a job in the Docker universe, under Debian's docker.io."""

import pytest

from harness import wait_for
from scenes import journal
from vm.stage import Puppet, Sleeper

# HTCondor 25 pulls any image that it has not tagged itself, and the VM has no registry.
pytestmark = pytest.mark.suites("trixie")

# The image is empty, and the node's own programs are mounted into it.
# The VM has no second host. So a container's connection to n2's address is masqueraded as if it had left the node.
ENGINE = """set -e
echo '{"iptables": false, "ip6tables": false, "storage-driver": "vfs"}' >/etc/docker/daemon.json
systemctl start docker
chgrp condor /run/docker.sock
tar -c -C / --no-recursion bin lib lib64 tmp | docker import - localhost/empty:1
ip address add 10.77.0.12/24 dev eth0
nft -f - <<END
table ip masked { chain arriving { type nat hook input priority 100;
    iifname docker0 ip daddr 10.77.0.12 snat to 10.77.0.11 random; }; }
END
"""
MOUNTS = "-v /usr:/usr:ro -v /etc:/etc:ro -v /home:/home"
HER_CONTAINER = f"docker run --rm --user 2001:2001 {MOUNTS} localhost/empty:1"
KNOBS = f"""
DOCKER = /usr/bin/docker
DOCKER_PERFORM_TEST = false
DOCKER_EXTRA_ARGUMENTS = {MOUNTS}
"""
TO_N2 = "ssh 10.77.0.12"  # a container has its own /etc/hosts
BURN = "ulimit -t 3; while :; do :; done"


@pytest.fixture
def docker(vm):
    vm.n1.run(ENGINE, timeout=vm.patience)
    vm.n1.configure(KNOBS)
    yield vm
    vm.n1.configure(None)
    vm.n1.run("systemctl stop docker.socket docker containerd", timeout=vm.patience)
    vm.n1.run("nft delete table ip masked; ip address delete 10.77.0.12/24 dev eth0")


def test_s9_a_container_is_counted_and_its_login_ends_with_it(docker, bystander):
    node = docker.n1
    puppet = Puppet(docker, universe="docker", docker_image="localhost/empty:1")
    puppet.attempt(BURN)
    logins = [puppet.leave(through=ssh) for ssh in (f"ssh {node.address}", TO_N2)]
    hers = Sleeper(docker, lambda line: node.run(f"{HER_CONTAINER} {line}", timeout=docker.patience).stdout, TO_N2)
    assert ["/tether_" in login.cgroup for login in (*logins, hers)] == [True, True, False]
    assert journal(node, puppet.job, "login")[-1]["connection"].startswith(f"{node.address} ")

    puppet.remove()
    for login in logins:
        login.wait_ended()
    assert (bystander.alive, hers.alive) == (True, True)
    [usage] = wait_for(lambda: journal(node, puppet.job, "usage"), "the job's usage", docker.patience)
    assert usage["complete"]
    assert usage["cpu_seconds"] > 2
