"""For bench/cgroup-move. It remounts the cgroup tree, so it is only for a VM."""

import os
import statistics
import subprocess
import time
from pathlib import Path

TREE = Path("/sys/fs/cgroup")
MOVES = 40
# Longer than the kernel keeps the next move cheap.
PAUSE = 0.2


def median_move():
    samples = []
    for number in range(MOVES):
        (place := TREE / f"moves-{number % 2}").mkdir(exist_ok=True)
        with open(place / "cgroup.procs", "wb", 0) as file:
            time.sleep(PAUSE)
            began = time.perf_counter()
            file.write(str(os.getpid()).encode())
            samples.append(time.perf_counter() - began)
    return statistics.median(samples)


usual = median_move()
subprocess.run(["mount", "-o", "remount,favordynmods", TREE], check=True)
favored = median_move()
print(f"a move takes {usual * 1000:.2f} ms, and {favored * 1000:.2f} ms with favordynmods: {favored / usual:.2f} times")
