"""Play histories of the real core in a made-up pool, and stop at the first that breaks a promise."""

import argparse
import gc
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import Counter

from .history import History
from .oracle import Violation

BATCH = 50
CPU_SECONDS_FOR_ONE = 10


def give_up(*_):
    raise Violation("the history does not come to an end")


def play(seeds):
    """The counts of what happened, and a report on each seed that failed."""
    counts, failures = Counter(), []
    gc.set_threshold(100_000)  # little becomes garbage before a history ends
    signal.signal(signal.SIGVTALRM, give_up)
    for seed in seeds:
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_FOR_ONE)
        counts["histories"] += 1
        try:
            counts.update(History(seed).play())
        except Exception:  # noqa: BLE001 - a crash of the core is a finding too
            failures.append(
                f"{traceback.format_exc(limit=-2)}Seed {seed} failed. ./simulate --replay {seed} shows how."
            )
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return counts, failures


def main():
    parser = argparse.ArgumentParser(prog="simulate", description=__doc__)
    parser.add_argument("--histories", type=int, default=10_000, metavar="N")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), metavar="N")
    parser.add_argument("--keep-going", action="store_true", help="do not stop at a failure")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print every event of that one history")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        History(arguments.replay, verbose=True).play()
        return 0
    seeds, began, totals = range(arguments.first, arguments.first + arguments.histories), time.monotonic(), Counter()
    failed = 0
    with multiprocessing.Pool(arguments.processes) as pool:
        for counts, failures in pool.imap(
            play, (seeds[first : first + BATCH] for first in range(0, len(seeds), BATCH))
        ):
            totals.update(counts)
            failed += len(failures)
            if failures:
                print("\n\n".join(failures), flush=True)
                if not arguments.keep_going:
                    return 1
            if totals["histories"] % 50_000 == 0:
                print(f"{totals['histories']} so far", flush=True)
    print("\n".join(f"{number:>10}  {name}" for name, number in totals.most_common()))
    print(f"{failed} broke a promise, in {time.monotonic() - began:.0f} s.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
