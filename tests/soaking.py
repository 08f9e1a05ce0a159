"""Run mixed jobs of two users while starters and daemons are killed and links are cut, and count the damage."""

import argparse
import random
import re
import sys
import time
from collections import Counter

from harness import SUITES, USERS, Pool, wait_for
from scenes import census, daemon_pid, journal, new_tag, report, wait_census, wait_daemon

AT_ONCE = 8
# The daemon remembers ended jobs for ten minutes, so after 300 it is still filling up. A long soak shows it level off.
MEMORY_SLACK_KB = 1024
SCRIPT = """#!/bin/bash
# Usage: job KIND SECONDS HOST HOST. Each run has sleepers of its own, and checks that they all live as long as it does.
kind=$1 seconds=$2 first=$3 second=$4 tag=9$(date +%s%N)
[ "${_CONDOR_PROCNO:-0}" = 0 ] || exec sleep 1
[ $kind != stubborn ] || stubborn='trap "" TERM;'
detach="$stubborn setsid env -i sleep $tag </dev/null >/dev/null 2>&1 &"
case $kind in
    hop) ssh $first "ssh $second '$detach'" && hosts=$second ;;
    attached) ssh -f $first "exec sleep $tag" && sleep 0.5 && ssh $second "$detach" && hosts=$second ;;
    *) ssh $first "$detach" && ssh $second "$detach" && hosts="$first $second" ;;
esac
echo $tag >>~/launched
sleep $seconds
for host in $hosts; do
    ssh $host "pgrep -fx 'sleep $tag'" >/dev/null
    # A run that is itself being ended does not get past the sleep.
    [ $? != 1 ] || { sleep 3; echo "$tag on $host" >>~/ended-early; }
done
[ $kind != removed ] || sleep 600
"""
KINDS = ("detached", "hop", "attached", "stubborn", "removed", "parallel")


class Soak:
    def __init__(self, pool, seed):
        self.pool, self.random = pool, random.Random(seed)
        # Its daemon is never killed, so that growth would show.
        self.witness = pool.n3
        self.faults = Counter()

    def submit(self):
        kind, user = self.random.choice(KINDS), self.random.choice(sorted(USERS))
        hosts = [host.name for host in self.random.choices(self.pool.workers, k=2)]
        commands = {"arguments": f"{kind} {self.random.randint(0, 3)} {' '.join(hosts)}", "job_max_vacate_time": 1}
        if kind == "parallel":
            commands["machine_count"] = 2
        if kind == "removed":
            commands["periodic_remove"] = f"time() - JobCurrentStartDate > {self.random.randint(1, 5)}"
        self.pool.submit(SCRIPT, user=user, job_lease_duration=60, **commands)

    def do_harm(self):
        fault, host = (
            self.random.choice(["starter", "starter", "daemon", "link"]),
            self.random.choice(self.pool.workers),
        )
        if fault == "link":
            self.pool.cut(host)
            time.sleep(self.random.uniform(0.2, 2.5))
            self.pool.heal()
        else:
            pids = host.condor_pids("condor_starter") if fault == "starter" else [daemon_pid(host)]
            if not any(pids) or (fault == "daemon" and host is self.witness):
                return
            host.run(f"kill -KILL {self.random.choice(pids)}", check=False)
        self.faults[fault] += 1

    def queued(self):
        answer = self.pool.head.run("condor_q -allusers -af ClusterId", check=False)
        return len(set(answer.stdout.split())) if answer.returncode == 0 else AT_ONCE

    def run(self, jobs):
        submitted, next_fault = 0, time.monotonic()
        while submitted < jobs:
            for _ in range(min(AT_ONCE - self.queued(), jobs - submitted)):
                self.submit()
                submitted += 1
                if submitted % 25 == 0:
                    faults = sum(self.faults.values())
                    print(f"  {submitted} of {jobs} submitted, {faults} faults, {self.memory()} kB", flush=True)
            if time.monotonic() > next_fault:
                self.do_harm()
                next_fault = time.monotonic() + self.random.uniform(1, 4)
            time.sleep(0.3)
        wait_for(lambda: not self.queued(), "the jobs to finish", 300)

    def memory(self):
        return int(re.search(r"VmRSS:\s*(\d+)", self.witness.read(f"/proc/{daemon_pid(self.witness)}/status"))[1])

    def at_rest(self):
        """The witness's memory in kB and its descriptors, but for its connections to peers, which come and go."""
        for host in self.pool.workers:
            wait_daemon(host)
        deadline = time.monotonic() + 30
        while self.leaked() and time.monotonic() < deadline:
            time.sleep(0.5)
        time.sleep(5)
        pid = daemon_pid(self.witness)
        count = f"ls /proc/{pid}/fd | wc -l; ss -Htp state established | grep -c pid={pid},"
        descriptors, links = map(int, self.witness.run(count, check=False).stdout.split())
        return {"pid": pid, "memory": self.memory(), "descriptors": descriptors - links}

    def leaked(self):
        processes = [(host, process) for host in self.pool.workers for process in host.processes()]
        return [(host, process) for host, process in processes if re.fullmatch(r"sleep 9\d{15,}", process.args)]

    def account_for(self, host, process):
        """A sleeper's tag holds the time at which its run began."""
        began = int(process.args.removeprefix("sleep 9")) / 1e9
        user = next(name for name, uid in USERS.items() if uid == process.uid)
        left = [e for e in journal(host, event="login-left") if e["user"] == user and 0 < e["time"] - began < 15]
        reasons = [f"    {e['time'] - began:.1f} s into the run, a login was left: {e['evidence']}" for e in left]
        return "\n".join([f"{host.name} has {process}", *reasons])

    def lines_of(self, name):
        return [line for user in USERS for line in (self.pool.read_home(f"/home/{user}/{name}") or "").splitlines()]


def soak(pool, jobs, seed):
    """Returns the figures. The first two thirds of the jobs warm the daemon up."""
    run, tag = Soak(pool, seed), new_tag()
    bystanders = dict.fromkeys((host.name for host in pool.workers), 2 * len(USERS))
    for user in USERS:
        for host in pool.workers:
            for source in (pool.head, pool.n1):
                source.start(f"ssh {host.name} sleep {tag}", user=user)
    wait_census(pool, tag, bystanders)
    run.run(jobs - jobs // 3)
    warm = run.at_rest()
    run.run(jobs // 3)
    last = run.at_rest()
    assert warm["pid"] == last["pid"], "the witness's daemon has restarted"
    for line in [run.account_for(*leak) for leak in run.leaked()] + run.lines_of("ended-early"):
        print(f"  {line}")
    return {
        "jobs": jobs,
        "runs that left processes on other nodes": len(run.lines_of("launched")),
        **{f"faults: {fault}": number for fault, number in sorted(run.faults.items())},
        "processes ended by condor-tether": sum(e["count"] for h in pool.workers for e in journal(h, event="ended")),
        "processes leaked": len(run.leaked()),
        "bystanders ended": sum(bystanders.values()) - sum(census(pool, tag).values()),
        "live jobs' processes ended": len(run.lines_of("ended-early")),
        "annexes left": sum(report(host, "status")["annexes"] for host in pool.workers),
        "daemon's memory when warm, kB": warm["memory"],
        "growth in memory, kB": last["memory"] - warm["memory"],
        "growth in descriptors": last["descriptors"] - warm["descriptors"],
    }


def failures(figures):
    limits = dict.fromkeys(["processes leaked", "bystanders ended", "live jobs' processes ended", "annexes left"], 0)
    limits.update({"growth in memory, kB": MEMORY_SLACK_KB, "growth in descriptors": 0})
    return [name for name, limit in limits.items() if figures[name] > limit]


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--suite", choices=SUITES, default="forky")
    arguments = parser.parse_args()
    with Pool(arguments.suite) as pool:
        pool.install()
        pool.each("condor-tether setup --mode enforce")
        figures = soak(pool, arguments.jobs, arguments.seed)
        logs = [done.stdout for done in pool.each("grep -B1 -A30 Traceback /var/log/condor/TetherLog", check=False)]
    print("".join(logs) + "\n".join(f"{value:>8}  {name}" for name, value in figures.items()))
    failed = failures(figures) + ["a daemon logged a bug"] * any(logs)
    print(f"FAILED: {', '.join(failed)}" if failed else "passed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
