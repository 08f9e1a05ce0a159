"""Alice's MPI job, her other job and her own login, each with processes on every worker."""

from __future__ import annotations

from harness import USERS, Job, Pool, wait_for

RANKS = {"n1": 11, "n2": 11, "n3": 10}
PATIENCE = 120

# The processes are sleep(1) under telling names. The demo counts them by name; condor-tether never does.
RANK, HELPER, OTHER_JOB, OWN_LOGIN = "mpi-rank", "detached-helper", "other-job", "own-login"

Census = dict[str, dict[str, set[int]]]  # by name, then by worker: the pids


def _stay(name: str) -> str:
    return f"exec -a {name} sleep 3600"


def _detach(name: str) -> str:
    return f"setsid -f bash -c '{_stay(name)}' </dev/null >/dev/null 2>&1"


MPI_JOB = f"""
[ "$_CONDOR_PROCNO" = 0 ] || exec sleep 3600
cat >rank <<'END'
{_detach(HELPER)}
{_stay(RANK)}
END
exec mpirun.openmpi --host {",".join(f"{node}:{ranks}" for node, ranks in RANKS.items())} \\
    --bind-to none --mca mpi_yield_when_idle 1 rank-openmpi 'exec bash rank'
"""
LOGINS = "for node in " + " ".join(RANKS) + '; do ssh $node "{}"; done'


def start(pool: Pool) -> Job:
    """Start all three, and return the MPI job once every process is there."""
    job = pool.submit(MPI_JOB, nodes=list(RANKS))
    pool.submit(f"{LOGINS.format(_detach(OTHER_JOB))}; exec sleep 3600", on="n1")
    # From a worker, as the jobs' logins are: only the connection tells them apart.
    pool.n1.run(LOGINS.format(_detach(OWN_LOGIN)), user="alice")
    one_each = dict.fromkeys(RANKS, 1)
    expected = {RANK: RANKS, HELPER: RANKS, OTHER_JOB: one_each, OWN_LOGIN: one_each}
    try:
        wait_for(lambda: counts(census(pool)) == expected, "all processes to start", PATIENCE)
    except TimeoutError as error:
        raise TimeoutError(f"{error}; found {counts(census(pool))}\n{job.error()}") from None
    return job


def census(pool: Pool) -> Census:
    found: Census = {name: {node: set() for node in RANKS} for name in (RANK, HELPER, OTHER_JOB, OWN_LOGIN)}
    for worker in pool.workers:
        for process in worker.processes():
            name = process.args.split()[0]
            if process.uid == USERS["alice"] and name in found:
                found[name][worker.name].add(process.pid)
    return found


def launcher_runs(pool: Pool) -> bool:
    return any("rank-openmpi" in process.args and "--host" in process.args for process in pool.n1.processes())


def counts(found: Census) -> dict[str, dict[str, int]]:
    return {name: {node: len(pids) for node, pids in nodes.items()} for name, nodes in found.items()}


def left_by_job(found: Census) -> int:
    return sum(len(pids) for name in (RANK, HELPER) for pids in found[name].values())


def bystanders_lost(before: Census, after: Census) -> int:
    return sum(len(before[name][node] - after[name][node]) for name in (OTHER_JOB, OWN_LOGIN) for node in RANKS)
