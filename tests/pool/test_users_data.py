"""Cases T2 to T5: what bob puts into an ad, a name or a config of his own does nothing to alice's job."""

import shlex

import pytest

from harness import wait_for
from scenes import UNTIL_TOLD, configure, finish, leave_on, new_tag, report, restart_daemon, wait_census, wait_event

SLOW = {"MY.X0": 1, **{f"MY.X{n}": f"X{n - 1} + X{n - 1}" for n in range(1, 41)}}
# What we read, and what condor_status does to sort the ads. On stock, nothing evaluates these.
READ = ("ChirpTetherEarlierCpu", "Name", "Spared")


def test_t2_an_ad_that_is_slow_to_evaluate_costs_no_other_job_anything(tethered, bystander):
    pool, bobs_tag, tag = tethered, new_tag(), new_tag()
    configure([pool.n1], "MachineMaxVacateTime = ifThenElse(SlotID > 0, 1, 600)")
    odd = {f"MY.{name}": "X40" for name in READ} | {"MY.LastRemoteHost": f'"{"9" * 5000}"'}
    odd |= {"MY.CumulativeRemoteSysCpu": f'"{"9" * 5000}"', "job_max_vacate_time": "X9"}
    deaf = leave_on(["n2"], bobs_tag, 'trap \\"\\" TERM; ')
    bobs = pool.submit(f"{deaf}\n{UNTIL_TOLD}", user="bob", on="n1", **SLOW, **odd)
    wait_census(pool, bobs_tag, {"n2": 1})

    configure([pool.n1, pool.n2], 'TETHER_ENFORCE_IF = Spared =!= true && Owner != "nobody"')
    alices = pool.submit(f"{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1", **{"MY.Spared": "false"})
    wait_census(pool, tag, {"n2": 1})
    finish(pool, alices, tag)
    for host in (pool.n1, pool.n2):
        wait_for(lambda host=host: [it["enforced"] for it in attempts_of(host, bobs)] == [False], "bob's to be audited")
    assert bobs.id in pool.head.run(f"condor-tether explain {bobs.id}", user="bob").stdout

    configure([pool.n1, pool.n2], None)
    wait_for(lambda: attempts_of(pool.n2, bobs)[0]["enforced"], "bob's job to be enforced")
    finish(pool, bobs, bobs_tag)


def attempts_of(host, job):
    return [attempt for attempt in report(host, "ps")["jobs"] if attempt["job"] == job.id]


MAPPER = r"""
import mmap, os, sys
os.makedirs(folder := os.path.expanduser("~/a\r /dev/shm"), exist_ok=True)
files = [open(path, "w+b", 0) for path in ("/dev/shm/mine", f"{folder}/file")]
maps = [file.write(b"x") and mmap.mmap(file.fileno(), 1) for file in files]
os.spawnlp(os.P_WAIT, "sleep", "sleep", sys.argv[1])
"""


@pytest.mark.usually_on("forky")
def test_t3_odd_names_of_files_and_mounts_stop_neither_an_end_nor_the_daemon(tethered, bystander):
    pool, bobs_tag, tag = tethered, new_tag(), new_tag()
    points = " ".join(shlex.quote(f"/home/bob/{name}") for name in ("a\rb", "c\u00a0d"))
    pool.n2.write("/home/bob/mapper.py", MAPPER)
    pool.n2.run(f"for point in {points}; do mkdir $point; mount -t tmpfs none $point; done")  # as fusermount would
    try:
        restart_daemon(pool.n2, "TERM")
        bobs = pool.submit(f"ssh -f n2 python3 mapper.py {bobs_tag}\n{UNTIL_TOLD}", user="bob", on="n1")
        alices = pool.submit(f"{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1")
        for each in (bobs_tag, tag):
            wait_census(pool, each, {"n2": 1})
        finish(pool, bobs, bobs_tag)
        assert "/dev/shm/mine" in str(wait_event(pool.n2, bobs, "ipc"))
        finish(pool, alices, tag)
    finally:
        pool.n2.run(f"umount {points}; rmdir {points}; rm -f /dev/shm/mine")
