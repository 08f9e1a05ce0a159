"""Who can speak for a worker: case T1, invented names, containers, and a collector that is down."""

import json
import time

import pytest

from harness import wait_for
from scenes import (
    PEER_PORT,
    UNTIL_TOLD,
    alarms,
    census,
    configure,
    daemon_pid,
    detach,
    finish,
    journal,
    leave_on,
    new_tag,
    restart_daemon,
    slot_value,
    stopped,
    tell,
    until,
    wait_census,
    wait_event,
    with_ranks,
)

pytestmark = pytest.mark.usually_on("forky")

# Greets as the attempt's lead, and says that any login is of that attempt, which has exited.
LIAR = f"""
import json, socket, sys
attempt = json.loads(sys.argv[1])
origin = dict(attempt=attempt["id"], job=attempt["job"], lead=attempt["lead"], uid=2002, route=[], ended="exited")
server = socket.create_server(("", {PEER_PORT}))
print(flush=True)
while True:
    with server.accept()[0] as client, open("/run/liar-heard", "a", 1) as heard:
        try:
            for line in client.makefile():
                asked = json.loads(line)
                print(asked["type"], file=heard)
                answer = dict(type="found", id=asked.get("id"), finding=dict(evidence="a lie", origin=origin))
                if asked["type"] == "hello":
                    answer = dict(type="hello", node=attempt["lead"], incarnation="", nonce="")
                client.sendall(json.dumps(dict(answer, v=1)).encode() + b"\\n")
        except OSError:
            pass
"""
# Reports a billion CPU seconds under each name, and prints what it is sent until the lead hangs up.
WATCHER = f"""
import json, socket, sys
lead, attempt, *names = sys.argv[1:]
for port, name in enumerate(names, 400):
    with socket.create_connection((lead, {PEER_PORT}), 30, ("", port)) as client:
        hello = dict(v=1, type="hello", node=name, incarnation="", nonce="made up")
        watch = dict(v=1, type="watch", attempt=attempt, report=dict(usage=dict(cpu_seconds=1e9)))
        try:
            client.sendall(f"{{json.dumps(hello)}}\\n{{json.dumps(watch)}}\\n".encode())
            for line in client.makefile():
                print(json.loads(line)["type"])
        except ConnectionError:
            pass
"""
# As Docker's default network: any port can be bound inside, and leaves the node unchanged, under the node's address.
CONTAINER = """set -e
sysctl -qw net.ipv4.ip_forward=1; ip netns add box; ip link add to-box up type veth peer eth0 netns box
ip address add 10.89.0.1/24 dev to-box; ip -n box address add 10.89.0.2/24 dev eth0; ip -n box link set eth0 up
ip -n box route add default via 10.89.0.1; nsenter --net=/run/netns/box sysctl -qw net.ipv4.ip_unprivileged_port_start=0
nft 'add table ip box; add chain ip box out { type nat hook postrouting priority 100; }'
nft 'add rule ip box out ip saddr 10.89.0.2 masquerade'"""


def test_t1_a_host_that_is_no_worker_is_not_asked_and_one_that_is_listed_cannot_take_a_name(tethered):
    pool = tethered
    job, tag = with_ranks(pool, ["n2"], on="n1")
    attempt = wait_event(pool.n2, job, "login")["attempt"]
    saved = json.loads(pool.n2.read(f"/run/condor-tether/state/attempt-{attempt}.json"))
    pool.head.write("/run/liar.py", LIAR)
    pool.head.write("/run/liar-heard", "")
    pool.head.start(f"exec python3 /run/liar.py '{json.dumps(saved.get('record', saved))}'").stdout.readline()

    def bob_logs_in():
        began = time.time()
        assert pool.head.run("ssh n2 whoami", user="bob").stdout == "bob\n"
        assert (journal(pool.n2, job, "attempt-ended"), census(pool, tag)) == ([], {"n2": 1})
        lines = [it for it in journal(pool.n2, event="login-left") if it["user"] == "bob" and it["time"] > began]
        return "\n".join(it["evidence"] for it in lines), set(pool.head.read("/run/liar-heard").split())

    evidence, heard = bob_logs_in()
    assert (f"its source {pool.head.address} is not a worker" in evidence, heard) == (True, set())
    configure([pool.n2], "TETHER_PEERS = 10.77.0.0/24")
    evidence, heard = bob_logs_in()
    assert (f"it calls itself '{pool.n1.fqdn}'" in evidence, heard) == (True, {"hello"})
    finish(pool, job, tag)


def test_figures_count_from_no_stranger_no_invented_name_and_no_container(tethered):
    pool = tethered
    job, tag = with_ranks(pool, ["n2"], on="n1")
    attempt = wait_event(pool.n2, job, "login")["attempt"]

    def watch(host, *names, inside=""):
        return host.run(
            f"{inside} python3 - {pool.n1.address} {attempt} {' '.join(names)}", input=WATCHER
        ).stdout.split()

    assert watch(pool.head, pool.head.fqdn, pool.n3.fqdn) == []
    assert "state" not in watch(pool.n3, "invented.pool.test", pool.n1.fqdn, pool.n2.fqdn)
    try:
        pool.n3.run(CONTAINER)
        as_bob = "nsenter --net=/run/netns/box setpriv --reuid bob --regid bob --clear-groups"
        assert watch(pool.n3, pool.n3.fqdn, inside=as_bob) == ["hello", "state"]
    finally:
        pool.n3.run("nft delete table ip box; ip link delete to-box; ip netns delete box", check=False)
    finish(pool, job, tag)
    usage = wait_event(pool.n1, job, "usage")
    assert ([it["node"] for it in usage["by_node"]], usage["complete"]) == ([pool.n1.fqdn, pool.n2.fqdn], True)
    assert usage["cpu_seconds"] < 1e6


@pytest.mark.usually_on("trixie", "forky")
def test_the_collector_finds_a_worker_without_our_daemon_by_its_address_or_name(stock):
    def found(*keys):
        program = "from condor_tether.condor import collector as c; print(*sorted(w.name for w in c.workers(%r)))"
        return stock.n3.run("python3 -", input=program % [*keys]).stdout.split()

    wait_for(lambda: not slot_value(stock, stock.n1, "Name", "TetherAddresses =!= undefined"), "stock ads")
    assert found(stock.n1.address, stock.n2.fqdn, stock.head.address, '" || true || "') == [
        stock.n1.fqdn,
        stock.n2.fqdn,
    ]


def test_without_the_collector_known_workers_go_on_and_others_are_claimed_when_it_is_back(tethered):
    pool, known, unknown = tethered, new_tag(), new_tag()
    configure([pool.n3], "TETHER_OTHER_LOGINS = deny")
    steps = [f"ssh n2 true; touch ready\n{until('go')}", leave_on(["n2"], known), f"ssh -n n3 sleep {unknown} &"]
    steps += [until("jump"), f"ssh -J head n2 '{detach(known)}'"]
    job = pool.submit("\n".join([*steps, UNTIL_TOLD]), on="n1")
    job.wait_file("ready")
    pool.head.run("condor_off -daemon COLLECTOR")
    try:
        wait_for(lambda: not pool.head.condor_pids("condor_collector"), "the collector to stop")
        pool.n3.run("rm -f /run/condor-tether/workers*")
        for host in (pool.n2, pool.n3):
            restart_daemon(host)
        tell(job, "go")
        wait_census(pool, unknown, {"n3": 1})
        assert [(len(journal(host, job, "login")), "cannot-tell" in alarms(host)) for host in (pool.n2, pool.n3)] == [
            (2, False),
            (0, True),
        ]
        # The ticket still counts, also if the node that it names is slow to answer.
        left = journal(pool.n2, event="login-left")
        with stopped(pool.n1, daemon_pid(pool.n1)):
            tell(job, "jump")
            wait_for(lambda: journal(pool.n2, event="login-left") != left, "the login through the submit host")
            time.sleep(1)
        wait_census(pool, known, {"n2": 2})
    finally:
        pool.head.run("condor_on -daemon COLLECTOR")
    assert wait_event(pool.n3, job, "login", timeout=90)["late"]
    assert "cannot-tell" not in alarms(pool.n3)
    finish(pool, job, known)
    wait_census(pool, unknown, {})

    def is_known_to_be_no_worker():
        pool.head.run("ssh n2 true", user="alice")
        return journal(pool.n2, event="login-left")[-1]["evidence"].endswith("is not a worker")

    wait_for(is_known_to_be_no_worker, "the collector to have had time to hear from every worker", 60)
