"""Measure `condor-tether usage` on a real schedd whose history has 100,000 copies of a real parallel job.

Run it as root, with the tests' Python: PYTHONPATH=tests:pylib python tests/history_load.py
"""

import time

from harness import Pool
from loads import made_up_history

JOBS = 100_000
MEASURED = """
import resource, subprocess, sys
last = subprocess.run(f"condor-tether usage {sys.argv[1]} | tail -n 2", shell=True, capture_output=True, text=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{used.ru_utime + used.ru_stime:.1f} CPU seconds, {used.ru_maxrss / 1024:.0f} MB", last.stdout, sep="\\n")
"""


def measure(pool):
    pool.install()
    pool.each("condor-tether setup --mode enforce")
    job = pool.submit("sleep 10", nodes=["n1", "n2", "n3"])
    job.wait_done(timeout=120)
    model, now = pool.head.run(f"condor_history -long {job.cluster}").stdout, int(time.time())
    pool.each("condor_off -fast")
    pool.head.configure("HISTORY = /home/alice/history\nMAX_HISTORY_LOG = 2000000000")
    for number, arguments in ((JOBS // 100, "--csv"), (JOBS, "--csv"), (JOBS, "1000.0 --csv")):
        with pool.outside("/home/alice/history").open("w") as file:
            file.writelines(made_up_history(model, range(1000, 1000 + number), lambda n: f"u{n % 50}", lambda n: now))
        told = pool.head.run(f"python3 - '{arguments}'", input=MEASURED, timeout=1800).stdout
        print(f"usage {arguments}, with {number} jobs: {told}", flush=True)


if __name__ == "__main__":
    with Pool("trixie") as running:
        measure(running)
