"""Any name that the kernel accepts from a user comes back from our readers as it was, and changes nothing else."""

import contextlib
import functools
import mmap
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from arbitrary import file_names, texts
from condor_tether.condor import holds
from condor_tether.daemon.sensors import unowned
from condor_tether.handles import Holding
from condor_tether.linux import (
    cgroups,
    descriptors,
    leftovers,
    libc,
    listing,
    mounts,
    peeking,
    processes,
    sockets,
    ssh_clients,
    terminal_servers,
)
from condor_tether.ownership.model.facts import Program
from condor_tether.text import printable

BOB = 2002


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """On a busy machine, a read that is only slow must not count as one that hangs."""
    monkeypatch.setattr(peeking, "PATIENCE", 30)


def test_names_of_mounts(tmp_path):
    before, tree = mounts.of(os.getpid()), cgroups.Tree.find("/run/unused")
    for name in file_names(200, b" cgroup2 ", b"1 2 0:3 "):
        point = bytes(tmp_path) + b"/" + name
        os.mkdir(point)
        libc.call("mount", name, point, b"tmpfs", 0, None)
        os.mkdir(point + b"/" + name)
        libc.call("mount", point + b"/" + name, point, None, 4096, None)  # MS_BIND
        device = "{}:{}".format(*(part(os.stat(point).st_dev) for part in (os.major, os.minor)))
        new = [mounts.Mount(device, root, os.fsdecode(point), "tmpfs") for root in ("/", "/" + os.fsdecode(name))]
        assert sorted(mounts.of(os.getpid())) == sorted(before + new)
        assert cgroups.Tree.find("/run/unused") == tree
        assert not mounts.is_private(os.getpid(), os.fsdecode(point + b"/socket"))
        for _ in new:
            libc.call("umount", point)
        os.rmdir(point)


@contextlib.contextmanager
def child_that(action):
    """A fork that has done this, and waits."""
    ours, theirs = socket.socketpair()
    if not (number := os.fork()):
        try:
            ours.close()
            _kept = action()
            theirs.send(b".")
            theirs.recv(1)
        finally:
            os._exit(0)
    theirs.close()
    try:
        assert ours.recv(1) == b"."
        yield number
    finally:
        ours.close()
        os.waitpid(number, 0)


def test_names_of_processes():
    for name in texts(100, b") Z 1 ", b"\nUid:\t0\t0", longest=15, without=b"\0"):
        with child_that(lambda name=name: (libc.call("prctl", 15, name), os.setuid(BOB))) as number:  # PR_SET_NAME
            seen = processes.look(number)
            assert (seen.name, seen.parent, seen.dead) == (os.fsdecode(name), os.getpid(), False)
            assert (processes.name_of(number), processes.real_uid(number)) == (seen.name, BOB)
            assert printable(listing.describe([seen])[0]["program"]).isprintable()


def test_names_of_cgroups(start, cgroup):
    _, pid = start("")
    tree = cgroups.Tree.find("/run/unused")
    for name in file_names(200, b"0::", b"_a_b", b"(deleted)"):
        path = f"{cgroup.path}/x" + os.fsdecode(name.replace(b"\n", b""))  # the kernel refuses a newline
        os.mkdir(path)
        Path(path, "cgroup.procs").write_text(str(pid.number))
        assert (tree.path_of(pid.number), cgroups.numbers(cgroup)) == (path, [pid.number])
        assert (cgroups.slot_above(path), cgroups.in_container(pid.number)) == ("", False)
        Path(cgroup.path, "cgroup.procs").write_text(str(pid.number))
        os.rmdir(path)
    assert cgroups.slot_above(cgroup.path + "/long" * 1000 + "/_a_b") == ""


def test_names_of_mapped_and_open_files(tmp_path):
    def mapping(*paths):
        files = [open(path, "r+b") for path in paths]  # noqa: SIM115
        return [libc.call("mmap", 0, 1, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0) for file in files]

    Path("/dev/shm/unused").write_text("x")
    [unused] = leftovers.ipc_of(0)
    forged = b"0-1 r--s 0 0:1 %d /dev/shm/" % unused.inode
    for name in [b"a\r ", *file_names(100, forged.partition(b"/")[0], longest=100)]:
        elsewhere, shared = Path(tmp_path, os.fsdecode(name), "dev/shm/unused"), Path("/dev/shm", os.fsdecode(name))
        elsewhere.parent.mkdir(parents=True, exist_ok=True)
        for path in (elsewhere, shared):
            path.write_text("x")
        with child_that(functools.partial(mapping, elsewhere, shared)) as number:
            assert [file.name for file in leftovers.used_by([number], leftovers.ipc_of(0), 30)] == [str(shared)]
        with child_that(functools.partial(open, elsewhere)) as number:
            assert str(elsewhere) in processes.open_files(number)
        shared.unlink()
    os.unlink(unused.name)


def test_variables_and_arguments():
    for text in filter(None, texts(100, b"MARK=", b"SSH_CONNECTION=", without=b"\0")):
        environment = {b"_" + text.replace(b"=", b""): b"MARK=no", b"A": text, b"MARK": text, b"_CONDOR_SLOT": text}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(["/bin/sh", "-c", "echo; read _", text], env=environment, **pipes) as child:
            child.stdout.readline()
            assert peeking.variable("MARK", [child.pid]) == {child.pid: os.fsdecode(text)}
            assert peeking.command_lines([child.pid])[child.pid] == f"/bin/sh -c echo; read _ {os.fsdecode(text)}"
            clues = peeking.peek("environ", [child.pid], keep=unowned._clues)[child.pid]
            origin = unowned._origin(processes.look(child.pid), clues, 0)
            assert origin == f"left by a job in {os.fsdecode(text)}"


def test_the_program_that_started_a_process_is_named_only_to_its_own_user_and_root(monkeypatch):
    monkeypatch.setattr(cgroups, "name_of", lambda number: "/")
    with child_that(lambda: os.setuid(BOB)) as number:
        process = processes.look(number)
        monkeypatch.setattr(processes, "ancestors", lambda _: map(processes.look, [os.getpid(), 1]))
        origins = [unowned._origin(process, b"", asker) for asker in (0, BOB)]
    assert origins == [f"started by {processes.name_of(os.getpid())}", "started by another user's program"]


def test_names_of_sockets(tmp_path, monkeypatch):
    def listen(path):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        listener.listen()
        return listener

    monkeypatch.chdir(tmp_path)
    with child_that(functools.partial(listen, b"\0lock/slot1_1")) as starter:
        inode = max(descriptors.of(starter).sockets.values())
        forged = b"\n0: 2 0 00010000 0001 01 %d @a" % inode  # a row of /proc/net/unix
        for name in file_names(40, forged, b"dir_1", longest=80):
            paths = [b"\0" + name + b"/forged", name]
            with child_that(lambda paths=paths: [*map(listen, paths)]) as number:
                table, own = sockets.unix_table(number), descriptors.of(number).sockets.values()
                assert [table[it].path for it in own if it in table and table[it].listens] == [*map(os.fsdecode, paths)]
                assert not any(mounts.is_private(number, os.fsdecode(path)) for path in paths)
                assert ssh_clients.Snapshot(0).ends(number).accepted == {}
                assert holds._endpoint(starter) == "slot1_1"
            os.unlink(name)


def test_names_and_arguments_of_programs(tmp_path):
    shutil.copy("/bin/sh", program := bytes(tmp_path / "sh"))
    for name, words in zip(file_names(100, b" (deleted)"), texts(100, b"-o", b"--", b"-", b"\0-", b"ssh: ", b" [mux]")):
        os.rename(program, program := bytes(tmp_path) + b"/" + name + b"_")
        command = [program, "-c", "echo; read _", *words.replace(b"N", b"").split(b"\0")]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            assert processes.executable_name(child.pid) == os.fsdecode(name + b"_")
            assert (ssh_clients.program_of(child.pid), ssh_clients.has_command(child.pid)) == (Program.OTHER, True)
            assert terminal_servers.joinable(Holding().following([processes.look(child.pid).pid])) == {}
