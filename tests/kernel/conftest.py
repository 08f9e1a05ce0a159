"""Real processes and cgroups. These tests run only under `python -m harness.isolate`."""

import os
import subprocess
import uuid

import pytest

from condor_tether.handles import Holding
from condor_tether.linux import harm, processes


@pytest.fixture(autouse=True)
def _isolated_and_tidy():
    """Fails a test that leaves a process behind."""
    assert os.environ.get("TETHER_TEST_ISOLATED"), "run these with ./run-tests kernel"
    before = {process.pid for process in processes.everyone()}
    yield
    left = [process for process in processes.everyone() if process.pid not in before and not process.dead]
    harm.signal_each(Holding().following(process.pid for process in left), [9], lambda _: True)
    assert left == []


@pytest.fixture
def start(_isolated_and_tidy):
    """Starts a shell line that waits for a line on its standard input first. Gives the Popen and its Pid."""
    started = []

    def start(line):
        started.append(
            subprocess.Popen(["sh", "-c", f"read _; {line}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        )
        return started[-1], processes.look(started[-1].pid).pid

    yield start
    for child in started:
        child.kill()
        child.wait()


@pytest.fixture
def cgroup():
    return harm.make_cgroup("/sys/fs/cgroup/jobs", uuid.uuid4().hex)
