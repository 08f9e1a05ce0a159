"""Try each mutant of the rules against their unit tests and the simulation.

It fails if one survives that tests/mutation/survivors.txt does not explain.
"""

import argparse
import itertools
import multiprocessing
import os
import signal
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import pytest

import condor_tether.daemon.enforcer
import condor_tether.ownership.core  # noqa: F401 - every rule must be loaded before one is changed

from . import mutants

HERE = Path(__file__).parent
# Those that use the core, less a fuzzer that takes as long as all the others.
UNIT_TESTS = [
    str(it) for it in HERE.parent.glob("unit/test_*.py") if "unit.rig" in it.read_text() and "fuzz" not in it.name
]
HISTORIES, FIRST_TRIED, MOST_TRIED = 1000, 3, 100
# A mutant that loops for ever is found too.
CPU_SECONDS_FOR_ONE = 5
SEEDS = {}  # by file and line, those whose histories reach it


def lines_reached(seed):
    from simulation.history import History

    paths, reached = {str(mutants.PACKAGE / name) for name in mutants.RULES}, set()

    def on_line(frame, event, _):
        reached.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename in paths else None)
    History(seed).play()
    sys.settrace(None)
    return reached


def choose_seeds(reached, paths):
    """For each line, first one history for each different set of the lines of its file that are reached."""
    for path in map(str, paths):
        functions, by_line = mutants.functions_by_line(Path(path)), defaultdict(lambda: defaultdict(list))
        for seed, everywhere in enumerate(reached):
            by_function = defaultdict(set)
            for line in [line for file, line in everywhere if file == path and line in functions]:
                by_function[functions[line]].add(line)
            for lines in map(frozenset, by_function.values()):
                for line in lines:
                    by_line[line][lines].append(seed)
        for line, kinds in by_line.items():
            in_turns = itertools.chain(*itertools.zip_longest(*sorted(kinds.values(), key=len)))
            SEEDS[path, line] = [seed for seed in in_turns if seed is not None][:MOST_TRIED]


def play(seeds):
    from simulation.history import History

    for seed in seeds:
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_FOR_ONE)
        History(seed).play()


def run_unit_tests():
    signal.setitimer(signal.ITIMER_VIRTUAL, 4 * CPU_SECONDS_FOR_ONE)
    assert pytest.main(["-x", "--assert=plain", "--tb=no", "-p", "no:cacheprovider", *UNIT_TESTS]) == 0


def passes(check, before=lambda: None):
    """In a process of its own, since both the mutant and the simulation change what is loaded."""
    if not (child := os.fork()):
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        try:
            before()
            check()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def survivor(mutant):
    source, seeds = mutant.source(), SEEDS.get((str(mutant.path), mutant.line), [])
    checks = partial(play, seeds[:FIRST_TRIED]), run_unit_tests, partial(play, seeds[FIRST_TRIED:])
    return mutant.name(source) if all(passes(it, partial(mutant.apply, source)) for it in checks) else None


def main():
    parser = argparse.ArgumentParser(prog="mutate", description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help="such as leases; all, if none is named")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), metavar="N")
    parser.add_argument("--only", type=Path, metavar="FILE", help="try only those that an earlier run has listed there")
    arguments = parser.parse_args()
    paths = [
        mutants.PACKAGE / name for name in mutants.RULES if Path(name).stem in (arguments.modules or [Path(name).stem])
    ]
    everything = [mutant for path in paths for mutant in mutants.of(path)]
    if arguments.only:
        listed = arguments.only.read_text().splitlines()
        named = {line.partition(":")[0] for line in listed}
        everything = [
            it for it in everything if f"{it.path.stem}.{it.function}" in named and it.name(it.source()) in listed
        ]
    if not passes(run_unit_tests):
        return "mutate: the unit tests fail without a mutant"
    with multiprocessing.Pool(arguments.processes) as pool:
        choose_seeds(pool.map(lines_reached, range(HISTORIES), 20), paths)
    explained, survived, unexplained = (HERE / "survivors.txt").read_text().splitlines(), 0, 0
    with multiprocessing.Pool(arguments.processes) as pool:
        for name in filter(None, pool.imap(survivor, everything)):
            survived += 1
            if name not in explained:
                unexplained += 1
                print(name, flush=True)
    print(f"Of {len(everything)} mutants, {survived} survive, and {unexplained} of those are not explained.")
    return int(bool(unexplained))


if __name__ == "__main__":
    sys.exit(main())
