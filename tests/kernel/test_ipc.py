"""Semaphores and queues, of which the kernel tells less than of shared memory."""

import subprocess
import sys

import pytest

from condor_tether.linux import harm, leftovers

UID = 2001
MAKER = f"""
import ctypes, os, struct, sys
libc, mode = ctypes.CDLL(None), int(sys.argv[1], 8)
os.setuid({UID})
assert libc.semop(libc.semget(0, 1, mode), struct.pack("Hhh", 0, 1, 0), 1) == 0
assert libc.msgsnd(libc.msgget(0, mode), struct.pack("lc", 1, b"x"), 1, 0) == 0
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(("mode", "in_use_afterwards"), [("600", False), ("660", True)])
def test_they_are_traced_to_their_last_user_and_are_free_only_if_nobody_could_reach_them(mode, in_use_afterwards):
    with subprocess.Popen([sys.executable, "-c", MAKER, mode], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as maker:
        assert maker.stdout.readline() == b"\n"
        objects = leftovers.ipc_of(UID)
        assert [found.kind for found in objects] == ["sem", "msg"]
        assert leftovers.used_by([maker.pid], objects, 1) == objects
        assert leftovers.used_by([1], objects, 1) == []
        assert all(leftovers.in_use(found, UID) for found in objects)
    assert [leftovers.in_use(found, UID) for found in objects] == [in_use_afterwards] * 2
    for found in objects:
        harm.remove_ipc(found)
    assert leftovers.ipc_of(UID) == []
