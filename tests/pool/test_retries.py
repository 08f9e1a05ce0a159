"""A test that did not reach its scene is tried again, unless condor-tether may have been the cause."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from scenes import finish, harm_since, wait_event, with_ranks

# In the daemon's place, the test writes its journal.
FLAKY_TEST = """
import json, time, types, pytest
from harness import SceneNotReached

lines = [json.dumps(dict(time=1, event="killed")), '{"torn']
host = types.SimpleNamespace(up=True, run=lambda *_, **__: types.SimpleNamespace(stdout="\\n".join(lines)))

@pytest.fixture
def pool():
    return types.SimpleNamespace(workers=[host])

def stumble():
    if len(lines) == 2:
        lines.append(json.dumps(dict(time=time.time(), **%r)))
        raise SceneNotReached("no job")

@pytest.fixture
def stumbled(pool):
    stumble()

def test_in_a_fixture(pool, stumbled):
    pass

def test_in_the_body(pool):
    stumble()
"""


@pytest.mark.parametrize("test", ["test_in_a_fixture", "test_in_the_body"])
@pytest.mark.parametrize(
    ("event", "retried"),
    [
        ({"event": "login", "place": "annex"}, True),
        ({"event": "login", "place": "slot"}, False),
        ({"event": "ended"}, False),
    ],
)
def test_only_a_test_in_which_nothing_was_harmed_is_retried(tmp_path, test, event, retried):
    here = Path(__file__).parent
    shutil.copy(here / "conftest.py", tmp_path)
    (tmp_path / "test_flaky.py").write_text(FLAKY_TEST % event)
    command = [sys.executable, "-m", "pytest", "--reruns=1", "--only-rerun=SceneNotReached", f"test_flaky.py::{test}"]
    environment = {**os.environ, "PYTHONPATH": str(here.parent), "PYTEST_ADDOPTS": ""}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    found = (done.returncode == 0, "1 rerun" in done.stdout, "This is not retried" not in done.stdout)
    assert found == (retried,) * 3, done.stdout


@pytest.mark.usually_on("forky")
def test_a_real_ending_counts_as_harm_and_a_login_does_not(tethered, bystander):
    pool, began = tethered, time.time()
    job, tag = with_ranks(pool, ["n3"], on="n1")
    wait_event(pool.n3, job, "login")
    assert not harm_since(pool.n3, began)
    finish(pool, job, tag)
    ended = wait_event(pool.n3, job, "ended")
    assert harm_since(pool.n3, began)
    assert not harm_since(pool.n3, ended["time"] + 60)
