"""Cases B12 to B16: a table of jobs whose ads, event logs and outputs are the same with us and without."""

import re

from harness import in_parallel, wait_for
from scenes import configure, journal, stop_daemon

BIN = "/opt/same"
PROGRAMS = {
    "static": ("-static", 'int puts(const char *); int main(void) { return puts("static") < 0; }'),
    "host": ("-rdynamic", "int of_the_job = 7; int main(void) { return 0; }"),
    "needy.so": (
        "-shared -fPIC",
        "extern int of_the_job; int printf(const char *, ...);"
        '__attribute__((constructor)) void f(void) { printf("%d", of_the_job); }',
    ),
    "noisy.so": (
        "-shared -fPIC",
        'int puts(const char *); __attribute__((constructor)) void f(void) { puts("loaded"); }',
    ),
}
FILES = {
    "old/libc.so.6": ("junk", 0o644),
    "plain": ("#!/bin/sh\n", 0o644),
    "bad-interpreter": ("#!/no/such/shell\n", 0o755),
    "dos": ("#!/bin/sh\r\n", 0o755),
    "no-format": ("echo\n", 0o755),
    "failing-hook": ("#!/bin/sh\ncat >/dev/null; exit 3\n", 0o755),
}
CHIRPS = """#!/usr/bin/python3
import os, socket
host, port, cookie = open(os.environ["_CONDOR_CHIRP_CONFIG"]).read().split()
starter = socket.create_connection((host, int(port))).makefile("rw")
for line in [f"cookie {cookie}", *(f"set_job_attr_delayed ChirpMine{n} {n}" for n in range(100))]:
    os.system("sleep 2.5") if line.endswith("Mine0 0") else None  # until ours are there
    print(line, file=starter, flush=True)
    starter.readline()
"""


def program(name, **commands):
    return "", {
        "executable": name if name.startswith("/") else f"{BIN}/{name}",
        "transfer_executable": "false",
        **commands,
    }


JOBS = {
    "100 chirp attributes": (CHIRPS, {}),
    "an older libc": program("static", environment=f"LD_LIBRARY_PATH={BIN}/old"),
    "a preloaded library that needs the job": program("host", environment=f"LD_PRELOAD={BIN}/needy.so"),
    "a preloaded library that prints": program("host", environment=f"LD_PRELOAD={BIN}/noisy.so"),
    "_TL and _TP": program("/usr/bin/printenv", arguments="_TL _TP", environment='"_TL=1 _TP=2"'),
    "a small address space": program("static", request_memory=12, **{"MY.Small": "true"}),
    "an exit by a signal": ("kill -USR1 $$", {}),
    "exit code 127": ("exit 127", {}),
    "a missing executable": program("missing", arguments="one two"),
    "no permission": program("plain"),
    "a bad interpreter": program("bad-interpreter"),
}
# For the second round. On stock, a job that cannot start keeps one of the four slots for up to a minute.
MORE_JOBS = {"a DOS line ending": program("dos"), "no #! line": program("no-format")}
SMALL = "STARTER_RLIMIT_AS = ifThenElse(TARGET.Small =?= true, TARGET.RequestMemory, 0)"
HOOK = "STARTER_JOB_HOOK_KEYWORD = SITE\nSITE_HOOK_"
# Each round gives n2 and n3 a fault of the site's, and a job to meet it.
WRAPPERS = {"n2": "USER_JOB_WRAPPER = /share/gone/wrapper", "n3": f"USER_JOB_WRAPPER = {BIN}/bad-interpreter"}
HOOKS = {"n2": f"{HOOK}UPDATE_JOB_INFO = /share/gone/hook", "n3": f"{HOOK}PREPARE_JOB = {BIN}/failing-hook"}
COMPARED = ("JobStatus", "ExitCode", "ExitSignal", "HoldReasonCode", "HoldReasonSubCode", "HoldReason")
EXECUTING, RESIZED = "001", "006"


def result(job):
    def settled():
        ad = job.ad()
        return (ad["JobStatus"] in (4, 5) or ad.get("NumShadowStarts", 0) > (ad["JobStatus"] != 1)) and ad

    ad = wait_for(settled, f"{job} to end, be held or go back to idle", 60)
    if ad["JobStatus"] not in (4, 5):
        job.remove()
        return "back to idle"
    ad = job.wait_done() if ad["JobStatus"] == 4 else ad
    # The starter has logged our wrapper's start as the job's by the time that the job turns out not to start.
    unavoidable = [RESIZED, EXECUTING] if ad["JobStatus"] == 5 else [RESIZED]
    found = {
        **{name: ad.get(name) for name in COMPARED},
        "chirps": sum(name.startswith("ChirpMine") for name in ad),
        "events": [code for code in re.findall(r"^(\d{3}) ", job.log(), re.MULTILINE) if code not in unavoidable],
        "output": job.output(),
        "error": job.error(),
    }
    found["HoldReason"] = re.sub(r"slot\d@", "", found["HoldReason"] or "").replace(job.dir, "")
    return found


def play(pool, faults, jobs=JOBS):
    in_parallel(lambda name: configure([pool.host(name)], faults[name]), [*faults])
    submitted = {name: pool.submit(script, on="n1", **commands) for name, (script, commands) in jobs.items()}
    submitted.update({text: pool.submit("true", on=name) for name, text in faults.items() if name != "n1"})
    found = dict(zip(submitted, in_parallel(result, [*submitted.values()])))
    # A starter that could not start its job may linger for half a minute.
    pool.head.run("condor_rm -all; condor_rm -all -forcex", check=False)
    pool.each("pkill -KILL -x condor_starter", check=False)
    return found


def furnish(host):
    for name, (text, mode) in FILES.items():
        host.write(f"{BIN}/{name}", text, mode)
    for name, (flags, source) in PROGRAMS.items() if host.name == "n1" else ():
        host.run(f"gcc -w {flags} -x c -o {BIN}/{name} -", input=source)


def test_every_job_has_the_outcome_that_it_has_on_stock(stock):
    pool, wrappers = stock, {"n1": SMALL, **WRAPPERS}
    in_parallel(furnish, pool.workers)
    expected = [play(pool, wrappers), play(pool, HOOKS, MORE_JOBS)]
    first = expected[0]
    assert (first["100 chirp attributes"]["chirps"], first["a small address space"]["output"]) == (100, "static\n")
    assert (first["a missing executable"]["HoldReasonCode"], first[wrappers["n2"]]) == (6, "back to idle")

    pool.each("condor-tether setup --mode enforce", check=False)
    assert play(pool, HOOKS, MORE_JOBS) == expected[1]
    seen = play(pool, wrappers)
    assert {name: (found, first[name]) for name, found in seen.items() if found != first[name]} == {}

    stop_daemon(pool.n2)
    assert result(pool.submit("true", on="n2")) == "back to idle"


def test_a_job_that_cannot_start_is_held_on_a_sites_pool(site):
    script, commands = JOBS["a missing executable"]
    configure([site.n1], "USER_JOB_WRAPPER =\nUSE_PID_NAMESPACES = false")
    found = result(site.submit(script, on="n1", **commands))
    assert (found["HoldReasonCode"], journal(site.n1, event="not-held")) == (6, [])
