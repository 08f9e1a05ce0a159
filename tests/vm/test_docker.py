"""Case S9: a job in the Docker universe, under Debian's docker.io."""

import pytest

from harness import wait_for
from scenes import journal
from vm.stage import Puppet

# HTCondor 25 pulls any image that it has not tagged itself, and the VM has no registry.
pytestmark = pytest.mark.suites("trixie")

# The image is empty, and the node's own programs are mounted into it.
ENGINE = """set -e
echo '{"bridge": "none", "iptables": false, "ip6tables": false, "storage-driver": "vfs"}' >/etc/docker/daemon.json
systemctl start docker
chgrp condor /run/docker.sock
tar -c -C / --no-recursion bin lib lib64 tmp | docker import - localhost/empty:1
"""
KNOBS = """
DOCKER = /usr/bin/docker
DOCKER_PERFORM_TEST = false
DOCKER_EXTRA_ARGUMENTS = -v /usr:/usr:ro -v /etc:/etc:ro -v /home:/home
"""
BURN = "ulimit -t 3; while :; do :; done"


@pytest.fixture
def docker(vm):
    vm.n1.run(ENGINE, timeout=vm.patience)
    vm.n1.configure(KNOBS)
    yield vm
    vm.n1.configure(None)
    vm.n1.run("systemctl stop docker.socket docker containerd", timeout=vm.patience)


def test_s9_a_container_is_counted_and_its_login_ends_with_it(docker, bystander):
    node = docker.n1
    puppet = Puppet(docker, universe="docker", docker_image="localhost/empty:1", docker_network_type="host")
    puppet.attempt(BURN)
    login = puppet.leave()
    assert "/tether_" in login.cgroup

    puppet.remove()
    login.wait_ended()
    assert bystander.alive
    [usage] = wait_for(lambda: journal(node, puppet.job, "usage"), "the job's usage", docker.patience)
    assert usage["complete"]
    assert usage["cpu_seconds"] > 2
