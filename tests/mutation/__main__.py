"""Try each mutant of the rules against the unit tests and the histories that reach its line.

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
from _pytest.runner import runtestprotocol

from . import mutants

HERE = Path(__file__).parent
HISTORIES, MOST_TRIED = 1000, 100
# A mutant that loops for ever is found too.
CPU_SECONDS_FOR_ONE = 10
TESTS = []
# By file and line, the numbers of those that reach it.
REACHING = {"tests": {}, "histories": {}}


def run_test(number):
    assert all(report.passed for report in runtestprotocol(TESTS[number], log=False))


def play(seed):
    from simulation.history import History  # not before the fork, since it replaces the enforcer's kernel

    History(seed).play()


CHECKS = {"tests": run_test, "histories": play}


def lines_reached(check, number):
    paths, reached = {str(mutants.PACKAGE / name) for name in mutants.RULES}, set()

    def on_line(frame, event, _):
        reached.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename in paths else None)
    check(number)
    sys.settrace(None)
    return reached


def by_line(reached, paths):
    """For each line, first one of those that reach it for each way through its function."""
    functions, ways = (
        {str(path): mutants.functions_by_line(path) for path in paths},
        defaultdict(lambda: defaultdict(list)),
    )
    for number, places in enumerate(reached):
        by_function = defaultdict(set)
        for file, line in places:
            by_function[file, functions.get(file, {}).get(line)].add((file, line))
        for way in map(frozenset, by_function.values()):
            for place in way:
                ways[place][way].append(number)
    in_turns = {place: itertools.zip_longest(*sorted(each.values(), key=len)) for place, each in ways.items()}
    return {place: [it for it in itertools.chain(*turns) if it is not None] for place, turns in in_turns.items()}


def passes(mutant, source, kind):
    """In a process of its own, since the mutant changes what is loaded."""
    numbers = REACHING[kind].get((str(mutant.path), mutant.line), [])
    if not (child := os.fork()):
        try:
            mutant.apply(source)
            for number in numbers[: MOST_TRIED if kind == "histories" else None]:
                signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_FOR_ONE)
                CHECKS[kind](number)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def survivor(mutant):
    source = mutant.source()
    return mutant.name(source) if all(passes(mutant, source, kind) for kind in CHECKS) else None


class Trial:
    """A plugin, so that the tests are collected only once."""

    def __init__(self, paths, processes):
        self.paths, self.processes, self.unexplained = paths, processes, None

    def pytest_runtestloop(self, session):
        TESTS[:] = session.items
        for kind, count in (("tests", len(TESTS)), ("histories", HISTORIES)):
            with multiprocessing.Pool(self.processes) as pool:
                REACHING[kind] = by_line(pool.map(partial(lines_reached, CHECKS[kind]), range(count), 20), self.paths)
        everything, survived = [mutant for path in self.paths for mutant in mutants.of(path)], []
        explained = (HERE / "survivors.txt").read_text().splitlines()
        with multiprocessing.Pool(self.processes) as pool:
            for name in filter(None, pool.imap(survivor, everything)):
                survived.append(name)
                if name not in explained:
                    print(name, flush=True)
        self.unexplained = len(set(survived) - set(explained))
        print(f"Of {len(everything)} mutants, {len(survived)} survive, and {self.unexplained} are not explained.")
        return True


def main():
    parser = argparse.ArgumentParser(prog="mutate", description=__doc__)
    names = {Path(name).stem: mutants.PACKAGE / name for name in mutants.RULES}
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), metavar="N")
    arguments = parser.parse_args()
    if unknown := set(arguments.modules) - set(names):
        parser.error(f"no module {min(unknown)!r}")
    trial = Trial([names[name] for name in arguments.modules or names], arguments.processes)
    # Those that use the core, less a fuzzer that takes as long as all the others.
    files = [it for it in HERE.parent.glob("unit/test_*.py") if "unit.rig" in it.read_text() and "fuzz" not in it.name]
    pytest.main(["-qq", "-s", "--tb=no", "-p", "no:cacheprovider", *map(str, sorted(files))], plugins=[trial])
    return int(trial.unexplained != 0)


if __name__ == "__main__":
    sys.exit(main())
