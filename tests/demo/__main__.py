"""Plays the scene twice, shows what is left each time, and judges the outcome."""

from __future__ import annotations

import contextlib
import signal
import sys
import textwrap
import time
from typing import NamedTuple

from harness import CommandFailed, CommandTimedOut, Host, Job, Pool, wait_for

from . import scene

# Twice condor-tether's grace period. Stock HTCondor gets the same time.
SETTLE = 10
LONGEST_OUTPUT = 40
WIDTH = 110
ROWS = {
    scene.RANK: "the job's ranks",
    scene.HELPER: "what its ranks detached",
    scene.OTHER_JOB: "her other job",
    scene.OWN_LOGIN: "her own login",
}


class Outcome(NamedTuple):
    left: int
    lost: int


def step(text: str) -> None:
    print(f"\n==> {text}", flush=True)


def show(host: Host, line: str, user: str = "root", check: bool = True) -> None:
    print(f"\n    {user}@{host.name}$ {line}", flush=True)
    output = host.run(line, user=user, check=check).stdout
    lines = [text if len(text) <= WIDTH else f"{text[: WIDTH - 3]}..." for text in output.splitlines()]
    if len(lines) > LONGEST_OUTPUT:
        half = LONGEST_OUTPUT // 2
        lines[half:-half] = [f"[{len(lines) - LONGEST_OUTPUT} more lines]"]
    print(textwrap.indent("\n".join(lines), "    "), flush=True)


def show_table(before: scene.Census, after: scene.Census) -> None:
    print(f"\n    {'processes, before -> after':28}" + "".join(f"{node:>12}" for node in scene.RANKS))
    for name, label in ROWS.items():
        cells = (f"{len(before[name][node])} -> {len(after[name][node]):2}" for node in scene.RANKS)
        print(f"    {label:28}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def start(pool: Pool, system: str) -> Job:
    step(f"{system}: alice starts a {sum(scene.RANKS.values())}-rank Open MPI job, another job, and a login of her own")
    return scene.start(pool)


def remove(pool: Pool, job: Job) -> Outcome:
    before = scene.census(pool)
    show(pool.head, f"condor_rm {job.cluster}", user=job.user)
    # Not the queue, where a removed parallel job can linger.
    wait_for(lambda: not scene.launcher_runs(pool), "HTCondor to end mpirun", scene.PATIENCE)
    with contextlib.suppress(TimeoutError):
        wait_for(lambda: not scene.left_by_job(scene.census(pool)), "the job's processes to end", SETTLE)
    # A bystander that was ended by mistake gets the time to die too.
    time.sleep(2)
    after = scene.census(pool)
    show_table(before, after)
    return Outcome(scene.left_by_job(after), scene.bystanders_lost(before, after))


def play(pool: Pool) -> tuple[Outcome, Outcome]:
    version = pool.head.run("condor_version").stdout.split()[1]
    stock = remove(pool, start(pool, f"Stock HTCondor {version}"))

    step("Clearing the pool, and installing condor-tether while HTCondor runs")
    pool.reset()
    pool.install()
    show(pool.n1, "condor-tether setup --mode enforce")
    for worker in (pool.n2, pool.n3):
        worker.run("condor-tether setup --mode enforce")

    job = start(pool, "With condor-tether")
    show(pool.n2, "condor-tether ps")
    tethered = remove(pool, job)
    show(pool.n2, f"condor-tether explain {job.id}", check=False)
    return stock, tethered


def main(suite: str) -> int:
    step("Booting a pool of one head and three workers")
    try:
        with Pool(suite) as pool:
            stock, tethered = play(pool)
    except (CommandFailed, CommandTimedOut, TimeoutError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    step("Result")
    for system, outcome in (("stock HTCondor", stock), ("with condor-tether", tethered)):
        print(f"    {system:20}{outcome.left:3} of the job's processes left, {outcome.lost} bystanders ended")
    if not stock.left:
        print("demo: stock HTCondor left nothing, so the comparison shows nothing", file=sys.stderr)
    elif tethered.left or tethered.lost:
        print("demo: condor-tether did not keep its promise", file=sys.stderr)
    else:
        return 0
    return 1


if __name__ == "__main__":
    # Leave through the pool's clean-up, and without a traceback.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    sys.exit(main(sys.argv[1]))
