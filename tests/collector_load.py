"""Measure what 2,000 busy workers put in a real collector, and how long the reports then take.

Run it as root, with the tests' Python: PYTHONPATH=tests:pylib python tests/collector_load.py
One real job on three nodes gives the lines and the slot ad that the made-up workers' are modelled on.
"""

import base64
import json
import random
import time
import zlib

from condor_tether import codec
from condor_tether.condor import packing
from condor_tether.daemon.telemetry import exports, process_list
from condor_tether.reports.leaks import Leaks
from condor_tether.reports.stories import MOST_STORIES, Stories
from harness import Pool, wait_for
from scenes import finish, journal, wait_event, with_ranks

WORKERS = 2000
NODE = "n1.pool.test"
ADVERTISE = """
import json, sys, classad2, htcondor2
order = json.load(sys.stdin)
ads = [classad2.parseOne(order["model"]) for _ in order["ads"]]
for ad, own in zip(ads, order["ads"]):
    ad.update(own)
htcondor2.Collector().advertise(ads, order["command"])
"""


def busy_journal(lines):
    chance, now = random.Random(1), time.time()
    for number in range(MOST_STORIES):
        own = {"job": f"{100000 + 37 * number}.0", "attempt": chance.randbytes(8).hex()}
        for line in lines:
            figures = {name: round(chance.uniform(0, 9999), 2) for name, it in line.items() if type(it) is float}
            yield {**line, **own, **figures, "time": round(now - 100 * (MOST_STORIES - number - chance.random()), 3)}


def for_worker(packed, node):
    """The collector would keep one copy of equal values."""
    return base64.b64encode(zlib.compress(zlib.decompress(base64.b64decode(packed)).replace(b"n1.", node))).decode()


def advertise(pool, command, ads, model="[]"):
    """Returns the growth of the collector's memory, in MB."""
    memory = f"ps -o rss= -p {pool.head.condor_pids('condor_collector')[0]}"
    before, order = int(pool.head.run(memory).stdout), json.dumps({"command": command, "ads": ads, "model": model})
    pool.head.write("/var/tmp/advertise.py", ADVERTISE)
    pool.head.run("python3 /var/tmp/advertise.py", input=order, timeout=300)
    last = f"""condor_status -any -constraint 'Name == "{ads[-1]["Name"]}" && Round == "{ads[-1]["Round"]}"' -af Name"""
    wait_for(lambda: pool.head.run(last).stdout, "the collector to have the ads", 120)
    return (int(pool.head.run(memory).stdout) - before) / 1000


def time_reports(pool, job):
    for command in ("status --pool", "audit", f"explain {job}", f"ps {job}"):
        began = time.monotonic()
        done = pool.head.run(f"condor-tether {command}", check=False, timeout=300)
        print(f"  {command}: {time.monotonic() - began:.1f} s", (done.stdout + done.stderr).splitlines()[-1])


def time_one_query(pool):
    """What the daemon would pay for the bindings, which it must run in a process of their own."""
    by_bindings = "python3 -c 'import htcondor2 as h; h.Collector().query(h.AdType.Schedd)'"
    for command in ("true", "condor_status -schedd -json", by_bindings):
        began = time.monotonic()
        pool.n1.run(f"for _ in $(seq 10); do {command}; done")
        print(f"{(time.monotonic() - began) * 100:.0f} ms: {command}")


def measure(pool):
    time_one_query(pool)
    pool.install()
    pool.each("condor-tether setup --mode enforce")
    job, tag = with_ranks(pool, ["n1", "n2", "n3"], on="n1")
    finish(pool, job, tag)
    wait_event(pool.n1, job, "usage")
    model = [*journal(pool.n1, job), {**wait_event(pool.n2, job, "ended"), "node": NODE}]
    slot = pool.head.run(f"condor_status -long slot1@{NODE}").stdout
    job, _ = with_ranks(pool, ["n2", "n3"], on="n1")
    pool.head.run("condor_off -daemon NEGOTIATOR")
    lines, stories = list(busy_journal(model)), Stories()
    for line in lines:
        stories.add(line)
    contents = [{"node": NODE, **story.content(False)} for story in reversed(stories.all.values())]
    told, fit = packing.pack(contents, exports.STORY_BYTES)
    rows = Leaks(lines).rows()
    leaks = exports.pack_leaks(NODE, time.time(), rows, exports.LEAK_BYTES)
    print(f"A slot's ad has room for {fit} stories of {len(codec.dumps(contents[0]))} bytes,")
    print(f"and for {packing.pack(rows, exports.LEAK_BYTES)[1]} rows of the audit.")

    names = [f"w{number}.".encode() for number in range(WORKERS)]
    nodes = [f"{name.decode()}pool.test" for name in names]
    bare = [{"Name": f"slot1@{node}", "Machine": node, "Round": "bare"} for node in nodes]
    print(f"{WORKERS} first slots: {advertise(pool, 'UPDATE_STARTD_AD', bare, slot):.0f} MB")
    reports = [
        {
            "TetherStories": for_worker(told, name),
            "TetherClusters": ",".join(story.job.partition(".")[0] for story in list(stories.all.values())[-fit:]),
            "TetherLeaks": for_worker(leaks, name),
            "TetherProcessList": random.randbytes(process_list.LIST_BYTES // 2).hex(),
            "Round": "full",
        }
        for name in names
    ]
    full = [{**ad, **report} for ad, report in zip(bare, reports)]
    print(f"Their reports: {advertise(pool, 'UPDATE_STARTD_AD', full, slot):.0f} MB more")
    time_reports(pool, job.id)


if __name__ == "__main__":
    with Pool("forky") as running:
        measure(running)
