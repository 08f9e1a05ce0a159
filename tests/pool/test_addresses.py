"""L12: every address by which a job can reach a worker."""

import pytest

from harness import in_parallel
from scenes import UNTIL_TOLD, configure, detach, new_tag, tell, wait_equal

LINK_LOCAL = "fe80::77:ff:fe00:2"  # n2's on eth0
TO_N2 = [
    "n2",
    "N2.pool.test",
    "10.77.0.12",
    "012.77.0.014",
    "172818444",
    "::ffff:10.77.0.12",
    "n2-ib",
    "n2-v6",
    "ssh://n2:22",
    f"{LINK_LOCAL}%eth0",
    "10.77.0.112",  # a second one on the same network
    "10.99.0.2",  # on lo, and routed
    "-b 10.77.1.11 n2",
    "-b 10.99.0.1 n2",
    "-B ib0 n2-ib",
    "-o ProxyCommand='ssh -W %h:%p n3' n2",
    "-p 2200 n2",
]
TO_ITSELF = [
    "localhost",
    "127.0.0.2",
    "0.0.0.0",
    "::1",
    "::",
    "::ffff:127.0.0.1",
    "n1-ib",
    "10.99.0.1",
    "fe80::77:ff:fe00:1%eth0",
]


@pytest.fixture
def more_addresses(pool):
    """They are added a moment before they are used."""

    def change(verb):
        pool.n2.run(f"ip address {verb} 10.77.0.112/24 dev eth0")
        for host, own, other in ((pool.n1, 1, 2), (pool.n2, 2, 1)):
            host.run(f"ip address {verb} 10.99.0.{own}/32 dev lo; ip route {verb} 10.99.0.{other} via 10.77.0.1{other}")

    pool.n2.run("/usr/sbin/sshd -p 2200 -o PidFile=/run/sshd-2200.pid")
    yield lambda: change("add")
    pool.n2.run("kill $(cat /run/sshd-2200.pid)")
    change("delete")


def leave_by(pool, forms):
    """A job that has left one sleeper by each form, and the forms by their tags."""
    tags = {new_tag(): form for form in forms}
    lines = [f"ssh {form} '{detach(tag)}' || echo {tag}" for tag, form in tags.items()]
    return pool.submit(
        "\n".join(["until [ -e go ]; do sleep 0.1; done", *lines, "touch left", UNTIL_TOLD]), on="n1"
    ), tags


def left(pool, tags):
    everyone = [process.args for found in in_parallel(lambda host: host.processes(), pool.workers) for process in found]
    return [form for tag, form in tags.items() if f"sleep {tag}" in everyone]


def end(outcome, job, tags):
    tell(job, "go")
    job.wait_file("left", 90)
    assert job.output() == "", job.error()
    wait_equal(lambda: left(outcome.pool, tags), [*tags.values()])
    tell(job)
    job.wait_done()
    wait_equal(lambda: left(outcome.pool, tags), [] if outcome.tethered else [*tags.values()])


def test_l12_every_form_of_a_workers_address_is_attributed(outcome, bystander, more_addresses):
    job, tags = leave_by(outcome.pool, TO_N2 + TO_ITSELF)
    job.wait_running()
    more_addresses()
    end(outcome, job, tags)


@pytest.mark.parametrize("outcome", ["tethered"], indirect=True)
def test_l12_it_is_enough_that_peers_names_one_address_of_each_worker(outcome, bystander):
    pool = outcome.pool
    configure(pool.workers, "TETHER_PEERS = n1.pool.test, n2.pool.test, n3.pool.test")
    end(outcome, *leave_by(pool, ["n2", "n2-ib", "n2-v6", f"{LINK_LOCAL}%eth0"]))
