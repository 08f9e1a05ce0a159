"""Play histories of the real core in a made-up pool, and stop at the first that breaks a promise."""

import argparse
import multiprocessing
import os
import sys
import time
import traceback
from collections import Counter

from .history import History

BATCH = 50


def play(seeds):
    """The counts of what happened, and the first seed that failed with its traceback."""
    counts = Counter()
    for seed in seeds:
        try:
            counts.update(History(seed).play(), histories=1)
        except Exception:  # noqa: BLE001 - a crash of the core is a finding too
            return (
                counts,
                f"{traceback.format_exc(limit=-3)}\nSeed {seed} failed. ./simulate --replay {seed} shows how.",
            )
    return counts, ""


def main():
    parser = argparse.ArgumentParser(prog="simulate", description=__doc__)
    parser.add_argument("--histories", type=int, default=10_000, metavar="N")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), metavar="N")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print every event of that one history")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        History(arguments.replay, verbose=True).play()
        return 0
    seeds, began, totals = range(arguments.first, arguments.first + arguments.histories), time.monotonic(), Counter()
    with multiprocessing.Pool(arguments.processes) as pool:
        for counts, failure in pool.imap(play, (seeds[first : first + BATCH] for first in range(0, len(seeds), BATCH))):
            totals.update(counts)
            if failure:
                print(failure)
                return 1
            if totals["histories"] % 50_000 == 0:
                print(f"{totals['histories']} so far", flush=True)
    print("\n".join(f"{number:>10}  {name}" for name, number in totals.most_common()))
    print(f"No promise was broken, in {time.monotonic() - began:.0f} s.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
