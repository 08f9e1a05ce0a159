"""The core keeps its promises in many histories, and those histories reach what they are meant to."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def start(*arguments, source=ROOT / "pylib", hash_seed="0"):
    """In processes of its own, because it replaces the enforcer's calls into the kernel."""
    environment = {"PYTHONPATH": f"{source}:{ROOT / 'tests'}", "PYTHONHASHSEED": hash_seed}
    command = [sys.executable, "-m", "simulation", *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, process_group=0)


def printed(*arguments, **options):
    with start(*arguments, **options) as simulation:
        said = simulation.stdout.read()
    assert simulation.returncode == 0, said
    return said.splitlines()


def test_no_history_breaks_a_promise():
    happened = {line.split(maxsplit=1)[1] for line in printed("--histories", "400")[:-1]}
    assert happened >= {
        *("signals", "killed", "unkillable", "denied", "suspect", "would-end", "lease-renewed", "ipc", "set-apart"),
        *("sessions taken in", "frozen ranks", "jobs over their memory", "slot-lost of a partitionable slot: reused"),
        "stray: it was one of the job's processes at the last sweep",
        "empty annexes removed by systemd",
        "stray: its parent is the job's",
        "stray: it is in a network namespace that only the job has used",
        "stray: it carries the run's marker",
        "stray: it stayed in the slot after its starter",
        "stray: the job has been started again",
    }


@pytest.mark.parametrize("lowest", [4, 56])
def test_a_seed_replays_the_same_history(lowest):
    seed = next(seed for seed in map(str, range(lowest, lowest + 20)) if len(printed("--replay", seed)) > 100)
    first, second = (printed("--replay", seed, hash_seed=hash_seed) for hash_seed in "12")
    # A set is printed in the order of its hashes.
    assert [line[:40] for line in first] == [line[:40] for line in second]
