"""Faults of condor.service."""

import pytest

from harness import wait_for
from scenes import PEER_PORT
from vm.stage import Puppet, Sleeper, set_knobs, setting

PROGRAMS = ("condor_master", "condor_startd", "condor_starter")
# The VM is the only worker. This stands in for the daemon of a second one, where a job runs as alice.
# Its Owner is bob, so that it can log in as either.
# Usage: lead.py [WHY-THE-JOB-HAS-ENDED]
LEAD = f"""
import json, socketserver, sys
job = dict(id="7.0", schedd="head.pool.test", user="alice@pool.test", owner="bob", slots=["slot1@n2.pool.test"])
origin = dict(attempt="guest", job=job, lead="n2.pool.test", uid=2001, route=[], limits=dict(memory_mb=100, cpus=1))
answers = dict(
    hello=dict(type="hello", node="n2.pool.test", incarnation="", nonce=""),
    whose=dict(type="found", finding=dict(evidence="its ssh is in a slot", origin=origin)),
    watch=dict(type="state", attempt="guest", known=True, ended="".join(sys.argv[1:])),
)
class Lead(socketserver.StreamRequestHandler):
    def handle(self):
        for asked in map(json.loads, self.rfile):
            answer = dict(answers.get(asked["type"], dict(type="done")), v=1, id=asked.get("id"))
            self.wfile.write(json.dumps(answer).encode() + b"\\n")
socketserver.ThreadingTCPServer.allow_reuse_address = True
server = socketserver.ThreadingTCPServer(("", {PEER_PORT}), Lead)
open("/run/lead-listens", "w").close()
server.serve_forever()
"""
PAM = "/etc/pam.d/common-session"
BOBS = "/sys/fs/cgroup/user.slice/user-2002.slice"
ON_N2 = "nsenter --net=/run/netns/n2"
N2 = """set -e; ip netns add n2; ip link add to-n2 up type veth peer eth0 netns n2; ip route add 10.77.0.12 dev to-n2
ip -n n2 address add 10.77.0.12/24 dev eth0; ip -n n2 link set eth0 up"""


def forget_jobs(vm):
    # By force, or the shadow would look for its starter for the whole lease.
    vm.n1.run("condor_rm -all; condor_rm -all -forcex", check=False)
    # A minute after its start, 23.9's schedd tries again to reconnect a parallel job, and crashes if that is gone.
    vm.n1.run(f"kill -KILL {min(vm.n1.condor_pids('condor_schedd'))}")
    vm.n1.wait_condor()


def crash_under_a_job(vm):
    """Kill HTCondor's worker side and our daemon at once, bring the service back, and give the job's login."""
    # It must not start again, or its new run would be a second reason to end the login.
    login = Puppet(vm, machine_count=1, requirements="NumJobStarts == 0").leave()
    cgroup = login.cgroup
    daemon = [process.pid for process in vm.n1.processes() if "tether/daemon" in process.args]
    assert bool(daemon) == ("/tether_" in cgroup)
    victims = [*daemon, *(pid for program in PROGRAMS for pid in vm.n1.condor_pids(program))]
    pids = " ".join(map(str, victims))
    # Stopped first, so that none of them sees another die.
    vm.n1.run(f"kill -STOP {pids} && kill -KILL {pids}")
    # On its own, systemd would wait a minute.
    vm.n1.run("systemctl restart condor", timeout=vm.patience)
    vm.n1.wait_condor()
    return login, cgroup


def login_survives(vm):
    login, _ = crash_under_a_job(vm)
    forget_jobs(vm)
    return login.alive


# Slow, and the unit is the same in both suites. Forky's VM has case E1 instead.
@pytest.mark.suites("trixie")
@pytest.mark.on_stock(scene=login_survives)
def test_f2_all_is_cleaned_when_the_service_is_back(vm, stock, bystander):
    assert stock is True
    login, annex = crash_under_a_job(vm)
    login.wait_ended()
    wait_for(lambda: vm.n1.read_file(f"/sys/fs/cgroup{annex}/cgroup.procs") is None, "the annex to go", vm.patience)
    assert bystander.alive
    forget_jobs(vm)

    # systemd has made the service's cgroups anew, and the node works as before.
    puppet = Puppet(vm, machine_count=1)
    login = puppet.leave()
    assert vm.n1.read_file(f"/sys/fs/cgroup{login.cgroup}/memory.max") == f"{128 << 20}\n"
    puppet.job.remove()
    login.wait_ended()
    assert bystander.alive


@pytest.mark.suites("forky")
def test_f18_a_guest_outlives_a_restart_of_the_service_in_each_mode_and_ends_with_its_job(vm, bystander):
    node, peers = vm.n1, "TETHER_PEERS = 10.77.0.0/24"

    def from_n2(user):
        there = f"cd /; {ON_N2} setpriv --reuid {user} --regid {user} --init-groups"
        return Sleeper(vm, lambda line: node.run(f"{there} {line}", timeout=vm.patience).stdout)

    def restart(commands):
        before = node.read_file("/var/log/condor/TetherLog").count("the mode is")
        node.run(commands, timeout=vm.patience)
        assert all(guest.alive for guest in guests)
        log = "/var/log/condor/TetherLog"
        wait_for(lambda: node.read_file(log).count("the mode is") > before, "the daemon", vm.patience)
        node.wait_condor()

    node.write("/run/lead.py", LEAD)
    node.run(f"{N2}; systemd-run --unit lead {ON_N2} python3 -I /run/lead.py")
    try:
        set_knobs(vm, peers)
        # The reconfiguration that was waited for may have been an earlier test's.
        wait_for(lambda: "10.77.0.0" in node.read_file("/run/condor-tether/settings.json"), "the peers", vm.patience)
        wait_for(lambda: node.read_file("/run/lead-listens") is not None, "the lead", vm.patience)
        guests = [from_n2("alice")]
        # As at a site that does without pam_systemd, where a user has no slice.
        node.run(f"sed -i.kept /pam_systemd/d {PAM}; rmdir {BOBS}/condor-tether {BOBS}", check=False)
        guests.append(from_n2("bob"))
        node.run(f"mv {PAM}.kept {PAM}")
        assert [setting(vm, guest.cgroup, "memory.max") for guest in guests] == [str(100 << 20)] * 2
        restart("systemctl restart condor")
        # A later login joins the same annex.
        guests.append(from_n2("alice"))
        assert (guests[2].cgroup, guests[1].cgroup) == (guests[0].cgroup, "/condor-tether/tether_guest_2002")

        set_knobs(vm, f"{peers}\nTETHER_MODE = audit")
        restart("systemctl stop condor; rm /run/condor-tether/state/*; systemctl start condor")
        set_knobs(vm, peers)
        assert all(guest.alive for guest in guests)
        node.run(f"systemctl stop lead; systemd-run --unit lead-2 {ON_N2} python3 -I /run/lead.py exited")
        for guest in guests:
            guest.wait_ended()
        assert bystander.alive
    finally:
        node.run("systemctl stop lead lead-2; ip netns delete n2", check=False)
        set_knobs(vm, None)
