"""The core keeps its promises in many histories, and those histories reach what they are meant to."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def simulate(*arguments, source=ROOT / "pylib", hash_seed="0"):
    """In a process of its own, because it replaces the enforcer's calls into the kernel."""
    environment = {"PYTHONPATH": f"{source}:{ROOT / 'tests'}", "PYTHONHASHSEED": hash_seed}
    command = [sys.executable, "-m", "simulation", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_no_history_breaks_a_promise():
    done = simulate("--histories", "400")
    assert done.returncode == 0, done.stdout + done.stderr
    happened = {line.split()[1] for line in done.stdout.splitlines()}
    assert happened >= {
        "signals",
        "killed",
        "unkillable",
        "denied",
        "stray",
        "suspect",
        "would-end",
        "lease-renewed",
        "ipc",
    }


@pytest.mark.parametrize("seed", ["3", "56"])
def test_a_seed_replays_the_same_history(seed):
    first, second = (simulate("--replay", seed, hash_seed=hash_seed).stdout.splitlines() for hash_seed in "12")
    # A set is printed in the order of its hashes.
    assert [line[:40] for line in first] == [line[:40] for line in second]
    assert len(first) > 100
