"""Bob's processes use up his own share of the readers of /proc, and nobody else's. Nor can they pass for HTCondor's."""

import contextlib
import os
import shutil
import subprocess
import tracemalloc

import pytest

from condor_tether.condor import starters
from condor_tether.linux import libc, listing, peeking, processes
from harness import wait_for

ALICE, BOB = 2001, 2002


@pytest.fixture
def sleepers(_isolated_and_tidy):
    started = []

    def sleepers(uid, count, *arguments, **environment):
        options = {"user": uid, "env": environment, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        for _ in range(count):
            started.append(subprocess.Popen(["/bin/sh", "-c", "echo; read _", *arguments], **options))
            started[-1].stdout.readline()
        return [child.pid for child in started[-count:]]

    yield sleepers
    for child in started:
        child.communicate()


@contextlib.contextmanager
def hanging(numbers, fifo):
    """A read of their environments hangs, as that of a pipe with a silent writer does."""
    os.mkfifo(fifo)
    paths = [b"/proc/%d/environ" % number for number in numbers]
    with open(fifo, "r+b", 0):
        for path in paths:
            libc.call("mount", bytes(fifo), path, None, 4096, None)  # MS_BIND
        try:
            yield
        finally:
            for path in paths:
                libc.call("umount2", path, 2)  # MNT_DETACH


def test_stuck_readers_are_counted_for_each_user(sleepers, tmp_path, monkeypatch):
    monkeypatch.setattr(peeking, "PATIENCE", 0.05)
    alices, bobs = sleepers(ALICE, 3, MARK="alice's"), sleepers(BOB, 70, MARK="bob's")
    with hanging(bobs, tmp_path / "fifo"):
        assert peeking.variable("MARK", bobs) == {}
        monkeypatch.setattr(peeking, "PATIENCE", 30)
        assert peeking.variable("MARK", alices + bobs) == dict.fromkeys(alices, "alice's")
        assert len(peeking._stuck) == peeking.MOST_STUCK_OF_ONE_USER
    wait_for(lambda: peeking.variable("MARK", bobs) == dict.fromkeys(bobs, "bob's"), "bob's readers to return")


def test_long_command_lines_and_environments_cost_little_memory(sleepers, monkeypatch):
    monkeypatch.setattr(peeking, "PATIENCE", 30)
    long = ["x" * 100_000] * 9
    alices = sleepers(ALICE, 2, MARK="alice's")
    bobs = sleepers(BOB, 50, *long, MARK=long[0], **{f"V{number}": text for number, text in enumerate(long)})
    tracemalloc.start()
    try:
        described = listing.describe(processes.look_at(alices + bobs), 30)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
        marks = peeking.variable("MARK", alices + bobs)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert [len(line["command"]) for line in described[2:]] == [peeking.LONGEST_COMMAND] * 50
    assert (len(marks), marks[alices[0]]) == (52, "alice's")
    whole = peeking.peek("cmdline", alices + bobs)
    assert whole.keys() > set(alices)
    assert sum(len(whole.get(number, b"")) for number in bobs) <= peeking.MOST_BYTES_OF_ONE_USER


@pytest.mark.parametrize(
    ("uid", "copy", "is_one"),
    [(0, shutil.copy, True), (BOB, shutil.copy, False), (0, os.symlink, False)],
    ids=["root's", "bob's", "another program of root's under that name"],
)
def test_t5_a_starter_is_known_by_its_uid_and_executable(uid, copy, is_one):
    programs = [f"/run/{name}" for name in ("condor_startd", "condor_starter")]
    for program in programs:
        copy("/bin/sh", program)
    command = [programs[0], "-c", f"{programs[1]} -c 'echo $$; read _'; true"]
    with subprocess.Popen(command, user=uid, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as startd:
        starter = processes.look(int(startd.stdout.readline()))
        found = [starters.is_starter(starter, master=os.getpid())]
        for program in programs:
            os.rename(program, f"{program};1f")  # as an upgrade does
            os.unlink(f"{program};1f")
        found.append(starters.is_starter(starter, master=os.getpid()))
    assert (starter.name, found) == ("condor_starter", [is_one] * 2)
