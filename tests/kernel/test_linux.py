"""The kernel does what the daemon relies on."""

import os
import resource
import signal
import socket
import sys
from pathlib import Path

import pytest

from condor_tether.handles import Holding, Pid
from condor_tether.linux import cgroups, harm, holdings, namespaces, network, processes, sockets, sshd
from condor_tether.linux.sockets import Connection
from harness import wait_for


def release(child):
    child.stdin.write(b"\n")
    return child.stdout.readline()


def send(holding, number):
    return harm.signal_each(holding, [number], lambda _: True)


def test_a_cgroup_keeps_and_kills_what_detaches_and_nothing_else(start, cgroup):
    (child, pid), (bystander, _) = start("(setsid env -i sleep 600 &); echo"), start("")
    holding = Holding(cgroup)
    assert harm.move(cgroup, pid)
    release(child)
    child.wait()
    wait_for(lambda: [process.name for process in holdings.members(holding)] == ["sleep"], "the sleeper")
    assert not harm.remove_cgroup(cgroup)
    harm.kill_cgroup(cgroup)
    wait_for(lambda: harm.remove_cgroup(cgroup), "the cgroup to empty")
    assert bystander.poll() is None


@pytest.mark.parametrize("with_cgroup", [True, False])
def test_a_running_family_is_taken_whole(start, cgroup, with_cgroup):
    (child, pid), (bystander, _) = start("sleep 600 & sh -c 'sleep 600 & echo; wait' & wait"), start("")
    release(child)
    holding = harm.take(Holding(cgroup if with_cgroup else None), Holding().following([pid]), lambda _: True)
    child.kill()
    child.wait()
    assert (len(holdings.members(holding)), holding.by_lineage) == (3, not with_cgroup)
    send(holding, signal.SIGKILL)
    wait_for(lambda: not holdings.populated(holding), "the family to die")
    assert bystander.poll() is None


def test_a_cgroup_that_reuses_the_name_is_neither_read_nor_killed(start, cgroup):
    bystander, pid = start("echo")
    os.rmdir(cgroup.path)
    os.mkdir(cgroup.path)
    assert harm.move(cgroups.at(cgroup.path), pid)
    harm.kill_cgroup(cgroup)
    send(Holding(cgroup), signal.SIGKILL)
    assert (cgroups.numbers(cgroup), release(bystander)) == ([], b"\n")


def test_a_cgroup_of_htcondors_is_never_killed():
    os.makedirs("/sys/fs/cgroup/jobs/slot1", exist_ok=True)
    with pytest.raises(PermissionError):
        harm.kill_cgroup(cgroups.at("/sys/fs/cgroup/jobs/slot1"))


def test_a_signal_does_not_reach_a_process_that_reuses_the_number(start):
    bystander, pid = start("echo; read _")
    send(Holding(family=(Pid(pid.number, pid.start - 1),)), signal.SIGKILL)
    assert release(bystander) == b"\n"
    send(Holding(family=(pid,)), signal.SIGKILL)
    assert bystander.wait() == -signal.SIGKILL


def test_a_process_named_like_a_stat_line_or_like_sshd_fools_nobody(start):
    child, pid = start(
        'read name; printf %s "$name" >/proc/self/comm; echo; read name; printf sshd >/proc/self/comm; echo; read _'
    )
    child.stdin.write(b"\n")
    child.stdin.write(b"a) Z 1 (b\n")
    child.stdout.readline()
    seen = processes.find(pid)
    assert (seen.name, seen.parent, seen.dead) == ("a) Z 1 (b", os.getpid(), False)
    release(child)
    assert (processes.find(pid).name, sshd.is_privileged(processes.find(pid))) == ("sshd", False)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_each_end_of_a_connection_is_found_and_a_listener_is_none(start, address):
    with socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET) as listener:
        port = listener.getsockname()[1]
        program = f"import socket; s = socket.create_connection(('{address}', {port})); print(flush=True); input()"
        child, pid = start(f'exec {sys.executable} -c "{program}"')
        release(child)
        accepted, (_, client_port, *_) = listener.accept()
        with accepted:
            connection = Connection(address, client_port, address, port)
            assert sockets.held_by(sockets.client_end(connection), pid.number)
            assert sockets.held_by(sockets.server_end(connection), os.getpid())
            assert sshd.connection_of(processes.look(os.getpid())) == connection
            assert sockets.server_end(Connection(address, 1, address, port)) is None
            with socket.create_connection((address, port)):  # as a PAM module's own
                assert sshd.connection_of(processes.look(os.getpid())) == connection
            assert port in sockets.listening(os.getpid()).values()


def test_a_connection_in_another_namespace_is_found_only_there(start):
    program = "import socket as s; l = s.create_server(('', 22)); "
    program += "c = s.create_connection(('127.0.0.1', 22), 5, ('', 40000)); print(flush=True); input()"
    child, pid = start(f'exec unshare -n sh -c \'ip link set lo up; exec "$0" -c "$1"\' {sys.executable} "{program}"')
    release(child)
    connection = Connection("127.0.0.1", 40000, "127.0.0.1", 22)
    assert list(namespaces.foreign(processes.numbers()).values()) == [[pid.number]]
    assert sockets.held_by(namespaces.inside(pid.number, lambda: sockets.client_end(connection)), pid.number)
    assert sockets.client_end(connection) is None


def test_the_survey_has_subnets_and_gateways_but_no_default_route():
    steps = [
        "link add near type veth peer name far",
        "address add 10.9.0.1/24 dev near",
        "link set near up",
        "link set far up",
    ]
    steps += ["route add 10.8.0.0/16 via 10.9.0.2", "route add default via 10.9.0.3"]
    assert [os.system(f"ip {step}") for step in steps] == [0] * len(steps)
    found = network.survey()
    os.system("ip link delete near")
    assert "10.9.0.0/24" in map(str, found.subnets)
    assert [found.is_local(address) for address in ("10.9.0.1", "10.9.0.2")] == [True, False]
    assert [found.gateway_to(address) for address in ("10.8.3.4", "192.0.2.1")] == ["10.9.0.2", None]


def test_a_new_address_or_route_is_noticed_once():
    changes = network.Changes()
    assert not changes.any_since_asked()
    for step in ("address add 10.7.0.1/24 dev lo", "route add 10.6.0.0/16 via 10.7.0.2"):
        assert os.system(f"ip {step}") == 0
        assert [changes.any_since_asked(), changes.any_since_asked()] == [True, False]
    os.system("ip address delete 10.7.0.1/24 dev lo")


def test_a_number_that_is_reused_has_another_inode(start):
    child, old = start("")
    before = processes.inodes()[old.number]
    child.kill()
    child.wait()
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(old.number - 1))
    _, new = start("")
    assert (new.number, processes.inodes()[new.number] == before) == (old.number, False)


def test_a_crowd_is_signalled_in_batches_that_spare_a_stale_number_and_the_chosen(start, cgroup, monkeypatch):
    child, pid = start("for _ in $(seq 600); do sleep 600 & done; echo; wait")
    (bystander, outsider), (chosen, spared) = start("echo"), start("echo")
    holding = Holding(cgroup)
    harm.move(cgroup, pid)
    harm.move(cgroup, spared)
    release(child)
    # As if a member had exited, and the bystander had been given its number.
    with monkeypatch.context() as patch:
        stale, numbers = [[outsider.number]], cgroups.numbers
        patch.setattr(cgroups, "numbers", lambda cgroup: stale.pop() if stale else numbers(cgroup))
        assert (send(holding, signal.SIGTERM), stale) == (0, [])
    assert send(Holding(family=(Pid(outsider.number, outsider.start - 1),)), signal.SIGTERM) == 0
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert harm.signal_each(holding, [signal.SIGTERM], lambda number: number != spared.number) == 601
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    wait_for(lambda: holdings.numbers(holding) == [spared.number], "the crowd to die")
    assert release(bystander) == release(chosen) == b"\n"


@pytest.mark.parametrize("look", ["alive", "populated", "members", "inodes"])
def test_with_no_free_descriptor_a_look_fails_and_never_says_gone(start, cgroup, look):
    _, pid = start("")
    assert harm.move(cgroup, pid)
    sees_it = {
        "alive": lambda: processes.alive(pid),
        "populated": lambda: cgroups.populated(cgroup),
        "members": lambda: [process.pid for process in holdings.members(Holding(cgroup))] == [pid],
        "inodes": lambda: pid.number in processes.inodes(),
    }[look]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with pytest.raises(OSError, match="Too many open files"):
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            sees_it()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sees_it()


def test_a_process_whose_first_thread_has_exited_is_no_zombie(start):
    program = "import ctypes, os, threading; threading.Thread(target=os.read, args=(0, 1)).start(); "
    child, pid = start(f'exec {sys.executable} -c "{program}ctypes.CDLL(None).pthread_exit(None)"')
    child.stdin.write(b"\n")
    wait_for(lambda: b") Z " in processes.read(f"/proc/{pid.number}/stat"), "the first thread to exit")
    seen = processes.find(pid)
    assert (seen.dead, seen.state == "Z", processes.alive(pid)) == (False, False, True)
    child.kill()
    wait_for(lambda: not processes.alive(pid), "the other thread to exit")
    assert processes.find(pid).state == "Z"
