"""Jobs are traced where names do not resolve, under a system account, and from behind the worker's own NAT."""

import pytest

from harness import in_parallel, wait_for
from scenes import (
    ON_NODE_0,
    STATE,
    UNTIL_TOLD,
    alarms,
    census,
    configure,
    detach,
    journal,
    leave_on,
    master,
    new_tag,
    remove,
    report,
    restart_daemon,
    sleepers,
    stays,
    tell,
    wait_census,
    wait_daemon,
    wait_event,
)

ONE_EACH = {"n1": 1, "n2": 1, "n3": 1}
NO_DNS = "NO_DNS = true\nDEFAULT_DOMAIN_NAME = pool.test\nCONDOR_HOST = 10.77.0.10"
NO_DNS += '\nDedicatedScheduler = "DedicatedScheduler@head.pool.test"'


@pytest.fixture
def short_names(tethered):
    """Each worker knows the others by their short names alone."""
    pool, hosts = tethered, tethered.n1.read("/etc/hosts")

    def shorten(host):
        others = "|".join(other.name for other in pool.workers if other is not host)
        host.run(rf"sed -Ei 's/ ({others})\.pool\.test//' /etc/hosts")
        restart_daemon(host)  # it would remember the addresses

    in_parallel(shorten, pool.workers)
    yield pool
    in_parallel(lambda host: host.write("/etc/hosts", hosts), pool.workers)


@pytest.fixture
def no_dns(tethered):
    """HTCondor names each worker after its address, and only it can resolve those names."""
    pool, names = tethered, {host: host.fqdn for host in tethered.workers}

    def restart(host, knobs):
        host.stop_condor()
        host.configure(knobs, "51-no-dns.conf")
        host.run(f"rm -f {STATE}/* /run/condor-tether/workers*")  # they are of its other name
        host.start_condor()
        name = f"{host.address.replace('.', '-')}.pool.test" if knobs else names[host]
        listed = f"condor_status -constraint 'Machine == \"{name}\" && TetherHealthy' -af Name"
        wait_for(lambda: pool.head.run(listed).stdout.count("\n") == 4, f"the slots of {name}", 2 * pool.patience)
        wait_daemon(host)

    try:
        in_parallel(lambda host: restart(host, NO_DNS), pool.workers)
        yield pool
    finally:
        pool.head.run("condor_rm -all", check=False)
        in_parallel(lambda host: restart(host, None), pool.workers)
        wait_for(lambda: "10-77" not in pool.head.run("condor_status -any -af Name").stdout, "those names to go")


@pytest.mark.usually_on("forky")
@pytest.mark.parametrize("names", ["short_names", "no_dns"])
def test_s10_nothing_is_left_of_a_parallel_job_whose_workers_names_do_not_resolve(tethered, request, names):
    """The job has a slot on every worker. One rank comes by a hop, and one over a master."""
    pool, tag, hers = request.getfixturevalue(names), new_tag(), new_tag()
    pool.n1.run(leave_on(ONE_EACH, hers), user="alice")
    ranks = f"{leave_on(['n1', 'n2'], tag)}\nssh n2 ssh n3 sleep {tag} &\n{master()} n3 '{detach(tag)}'"
    job = pool.submit(f"{ON_NODE_0}{ranks}\nsleep 600", machine_count=9)
    wait_census(pool, tag, {**ONE_EACH, "n3": 2}, 60)
    lead = wait_event(pool.n2, job, "login")["route"][0]
    assert sum(done.returncode == 0 for done in pool.each(f"getent hosts {lead}", check=False)) <= 1
    remove(pool, job)
    wait_census(pool, tag, {})
    assert (census(pool, hers), [alarms(host) for host in pool.workers]) == (ONE_EACH, [set()] * 3)


PORTAL = """set -e
id galaxy || useradd --system --uid 899 --home-dir /home/galaxy --shell /bin/bash --password '*' galaxy
[ -e /home/galaxy ] || { mkdir /home/galaxy; cp -r /home/alice/.ssh /home/galaxy; chown -R galaxy: /home/galaxy; }"""


@pytest.fixture
def portal(pool):
    for host in pool.hosts:
        host.run(PORTAL)
    yield "galaxy"
    pool.head.run("condor_rm -all", user="galaxy", check=False)
    pool.each("setpriv --reuid galaxy bash -c 'kill -KILL -1'", check=False)


def test_s11_a_system_accounts_ranks_end_with_their_job_and_its_own_logins_stay(outcome, portal):
    """Its own logins are neither refused nor adopted. Root can end its job's suspect, and nothing else of its."""
    pool, tag, own, suspect = outcome.pool, new_tag(), new_tag(), new_tag()
    configure(pool.workers, "TETHER_OTHER_LOGINS = adopt")
    her_master = f"{master(name='hidden')} -J head n3"
    pool.n1.run(f"{her_master} true", user=portal)
    ranks = f"{leave_on(['n1', 'n2'], tag)}\n{master()} n3 '{detach(tag)}'\n{her_master} '{detach(suspect)}'"
    job = pool.submit(f"{ranks}\n{UNTIL_TOLD}", user=portal, nodes=["n1"])
    wait_census(pool, suspect, {"n3": 1})
    wait_census(pool, tag, ONE_EACH)
    pool.n2.run(leave_on(ONE_EACH, own), user=portal)
    wait_census(pool, own, ONE_EACH)
    tell(job)
    job.wait_done()
    wait_census(pool, tag, {} if outcome.tethered else ONE_EACH)
    if outcome.tethered:
        assert wait_event(pool.n2, job, "ended")["owner"] == portal
        its, unproved = (sleepers(pool.n3, each)[0].pid for each in (own, suspect))
        assert report(pool.n3, f"why {unproved}")["verdict"] == "suspect"
        assert "system account" in pool.n3.run(f"condor-tether end --yes {its}", check=False).stderr
        pool.n3.run(f"condor-tether end --yes {unproved}")
        wait_census(pool, suspect, {})
    stays(pool, own, ONE_EACH)


# As a container engine does: a network namespace behind a bridge, whose traffic leaves under the node's address.
BRIDGE = """set -e
sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
ip link add engine up type bridge; ip address add 10.89.0.1/24 dev engine; ip address add fd89::1/64 dev engine nodad
for n in 2 3; do
    ip netns add box$n; ip link add to-box$n up master engine type veth peer eth0 netns box$n
    ip -n box$n link set eth0 up; ip -n box$n address add 10.89.0.$n/24 dev eth0
    ip -n box$n address add fd89::$n/64 dev eth0 nodad
    ip -n box$n route add default via 10.89.0.1; ip -n box$n route add default via fd89::1
done
nft 'add table inet engine; add chain inet engine out { type nat hook postrouting priority 100; }'
nft 'add rule inet engine out iifname engine masquerade'
cp /usr/bin/nsenter /usr/local/bin/enter; chmod 4755 /usr/local/bin/enter"""
NO_BRIDGE = """nft delete table inet engine; for link in engine to-box2 to-box3; do ip link delete $link; done
ip -all netns delete; rm /usr/local/bin/enter; sysctl -qw net.ipv6.conf.all.forwarding=0"""
# Hers and the job's have the same port, so the kernel gives the later one another.
FROM_PORT = """import socket, sys
kept = socket.create_connection(("n2", 22), source_address=("", int(sys.argv[1])))
socket.send_fds(socket.socket(fileno=1), [b"0"], [kept.fileno()])"""


def in_box(number):
    """As in a container, ssh sends neither a marker nor a ticket."""
    plain = "-F /dev/null -q -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    return f"enter --net=/run/netns/box{number} setpriv --reuid alice env -i /usr/bin/ssh -n {plain}"


def test_a_login_from_behind_the_workers_nat_is_traced_and_her_own_containers_is_not(outcome, request):
    pool, tag, hers, port = outcome.pool, new_tag(), new_tag(), 20000 + new_tag() % 10000
    request.addfinalizer(lambda: pool.n1.run(NO_BRIDGE, check=False))
    pool.n1.run(BRIDGE)
    pool.n1.write("/usr/local/bin/from-port", f"#!/usr/bin/python3\n{FROM_PORT}\n", 0o755)
    from_port = f"-o ProxyUseFdpass=yes -o 'ProxyCommand /usr/local/bin/from-port {port}'"
    shared = "-o ControlMaster=auto -o ControlPersist=600 -o ControlPath=/home/alice/control-box"
    # Her container has the port on the wire that the job's socket has on the host.
    pool.n1.start(f"{in_box(3)} {from_port} n2 sleep {hers}", user="alice")
    wait_census(pool, hers, {"n2": 1})
    lines = [f"{in_box(2)} {target} '{detach(tag)}'" for target in ("n2", "n2-v6", f"{from_port} n2")]
    lines += [f"ssh -n {from_port} n2 sleep {tag} &", f"{in_box(2)} {shared} n2 true", "touch left", UNTIL_TOLD]
    job = pool.submit("\n".join(lines), on="n1")
    job.wait_file("left")
    wait_census(pool, tag, {"n2": 4})
    # The last goes over the job's master, from another network namespace.
    for ssh in (in_box(3), in_box(2), f"{in_box(3)} {shared}"):
        pool.n1.run(f"{ssh} n2 '{detach(hers)}'", user="alice")
    tell(job)
    job.wait_done()
    wait_census(pool, tag, {} if outcome.tethered else {"n2": 4})
    stays(pool, hers, {"n2": 4})
    if outcome.tethered:
        sources = {line["connection"].split()[0] for line in journal(pool.n2, job, "login")}
        assert sources == {pool.n1.address, "fd77::11"}
