"""What only a distribution's kernel has."""

import pytest

pytestmark = pytest.mark.suites("trixie")

# Short-lived children come and go between the lasting ones. The kernel reaps them, at any moment of a listing.
FAMILY = """
import os, signal, time
from condor_tether.linux import processes

def child(seconds):
    if not (number := os.fork()):
        time.sleep(seconds)
        os._exit(0)
    return number

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
lasting, lists = set(), []
for _ in range(20):
    child(0.05)
    lasting.add(child(600))
    lists += [(set(lasting), processes.children(os.getpid())) for _ in range(10)]
while (scanned := {it.pid.number for it in processes.everyone() if it.parent == os.getpid()}) != lasting:
    time.sleep(0.05)
last = processes.children(os.getpid())
for number in lasting:
    os.kill(number, signal.SIGKILL)
assert last is not None and set(last) == scanned, (last, scanned)
told = [(wanted, set(found)) for wanted, found in lists if found is not None]
print(len(told), sum(not wanted <= found for wanted, found in told))
"""


def test_the_kernels_list_of_children_lacks_none_that_a_look_at_every_process_finds(vm):
    told, lacking = map(int, vm.n1.run("python3 -I", input=FAMILY, timeout=vm.patience).stdout.split())
    assert (told > 100, lacking) == (True, 0)
