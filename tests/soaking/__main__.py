"""Run mixed jobs of two users on a site's pool, through an upgrade and many faults, and count the damage."""

import argparse
import random
import re
import sys
import time
from collections import Counter
from pathlib import Path

from harness import SUITES, USERS, Pool, in_parallel, released_wheel, wait_for
from scenes import add_ssh_tools, census, daemon_pid, journal, new_tag, report, wait_census, wait_daemon

from .faults import Faults
from .jobs import PATIENCE, Jobs, began

CONFIG = "NUM_CPUS = 12\nPERIODIC_EXPR_INTERVAL = 1\nCCB_RECONNECT_TIME = 1\nMAX_HISTORY_LOG = 1000000000\n"
SECONDS_BETWEEN_FAULTS = (1, 5)
# The daemon's history of ended jobs is bounded, and takes some thousands of jobs to fill.
MEMORY_SLACK_KB = 1024


class Soak:
    def __init__(self, pool, seed):
        self.pool, self.random, self.tag = pool, random.Random(seed), new_tag()
        # Its daemon is never restarted, so that growth would show.
        self.witness = pool.n3
        self.jobs, self.faults = Jobs(pool, self.random), Faults(pool, self.random, self.witness, self.tag)
        self._began = time.monotonic()

    def set_up(self):
        """All but the witness begin with the last release. Returns how many logins of people's there are."""
        pool = self.pool
        for host in pool.hosts:
            host.write("/etc/condor/config.d/20-soak.conf", CONFIG)
        pool.head.configure("")
        add_ssh_tools(pool)
        in_parallel(lambda host: host.restart_condor(), pool.workers)
        pool.install(on=[pool.head, self.witness])
        pool.install(released_wheel(pool.suite), on=[pool.n1, pool.n2])
        pool.each("condor-tether setup --mode enforce")
        for user in USERS:
            for host in pool.workers:
                for source in (pool.head, pool.n1):
                    source.start(f"ssh {host.name} sleep {self.tag}", user=user)
        logins = {host.name: 2 * len(USERS) for host in pool.workers}
        wait_census(pool, self.tag, logins)
        return sum(logins.values())

    def upgrade(self, jobs_for_each):
        for host in (self.pool.n1, self.pool.n2):
            self.run(self.jobs.submitted + jobs_for_each, with_faults=False)
            self.pool.install(on=[host])
            host.run("condor-tether setup --no-sessions", timeout=180)
            self.faults.counts["upgrade"] += 1
        # sshd takes no connection while it reloads.
        self._let_the_jobs_finish()
        self.pool.each("condor-tether setup --sessions", timeout=180)
        self.jobs.begin_to_share()

    def run(self, until, with_faults=True):
        next_fault = time.monotonic()
        while (before := self.jobs.submitted) < until:
            self.jobs.top_up(until)
            if self.jobs.submitted // 250 > before // 250:
                minutes, faults = (time.monotonic() - self._began) / 60, sum(self.faults.counts.values())
                print(
                    f"  {minutes:.0f} min: {self.jobs.submitted} jobs, {faults} faults, {self.memory()} kB", flush=True
                )
            if with_faults and time.monotonic() > next_fault:
                self.faults.do_one()
                next_fault = time.monotonic() + self.random.uniform(*SECONDS_BETWEEN_FAULTS)
            time.sleep(0.5)

    def memory(self):
        return int(re.search(r"VmRSS:\s*(\d+)", self.witness.read(f"/proc/{daemon_pid(self.witness)}/status"))[1])

    def _let_the_jobs_finish(self):
        def have_run_out():
            time.sleep(1)
            self.jobs.remove_stranded()
            return not self.jobs.queued()

        wait_for(have_run_out, "the jobs to finish", PATIENCE)

    def at_rest(self):
        """The witness's memory in kB, and its descriptors."""
        self._let_the_jobs_finish()
        in_parallel(wait_daemon, self.pool.workers)
        deadline = time.monotonic() + 90  # a lease, and a sweep
        while self.jobs.sleepers() and time.monotonic() < deadline:
            time.sleep(0.5)
        time.sleep(5)
        pid = daemon_pid(self.witness)
        # Requests and queries open some for a moment. One that has leaked is there at every look.
        return {"pid": pid, "memory": self.memory(), "descriptors": min(self._descriptors(pid) for _ in range(10))}

    def _descriptors(self, pid):
        """But for its connections to peers, which come and go."""
        links = f"ss -Htpe state established | grep pid={pid}, | grep -o 'ino:[0-9]*' | sed 's/ino:\\(.*\\)/[\\1]/'"
        count = f"sleep 1; find /proc/{pid}/fd -type l -printf '%l\\n' | grep -cvFf <({links})"
        return int(self.witness.run(count).stdout)

    def account_for(self, host, process):
        """With the journal's lines about its ssh session and that one's connection."""
        tag, since = tag_of(process), began(tag_of(process))
        session = next(line for line in self.jobs.lines_of("sessions") if line.startswith(tag))
        _, pid, _, *connection = session.split()[:7]
        lines = [e for e in journal(host) if e["event"].startswith("login") and abs(e["time"] - since) < 60]
        told = [e for e in lines if e["pid"] == int(pid) or e["connection"].split() == connection]
        heard = "had" if tag in self.jobs.lines_of("launched") else "had not"
        return "\n".join(
            [
                f"{host.name} has {process}. Its job {heard} heard that it started. Its session: {session}",
                *(f"    {e['time'] - since:.1f} s: {e['event']} of {e['pid']}: {e['evidence']}" for e in told),
                *(f"    {when - since:.1f} s: {what}" for when, what in self.faults.done if abs(when - since) < 15),
            ]
        )

    def ended_early(self):
        """A parallel job's ranks rightly end on a node that has evicted it."""

        def was_evicted(tag, kind, host):
            spans = [(start, end) for name, start, end in self.faults.evictions if name == host]
            return kind == "parallel" and any(start - 20 < began(tag) < end for start, end in spans)

        return [line for line in self.jobs.lines_of("ended-early") if not was_evicted(*line.split())]


def tag_of(process):
    return process.args.removeprefix("sleep ")


def soak(pool, jobs, seed):
    """Returns the figures. The first half of the jobs warms the daemon up."""
    run = Soak(pool, seed)
    bystanders = run.set_up()
    run.upgrade(min(jobs // 8, 150))
    run.run(jobs // 2)
    warm = run.at_rest()
    run.run(jobs)
    last = run.at_rest()
    assert warm["pid"] == last["pid"], "the witness's daemon has restarted"
    leaks, early, failed = run.jobs.sleepers(), run.ended_early(), run.jobs.failed()
    for line in [*(run.account_for(*leak) for leak in leaks[:20]), *early, *failed]:
        print(f"  {line}")
    ways = Counter(run.jobs.lines_of("bystanders"))
    bystanders += sum(ways.values())
    kinds = Counter(line.split()[2] for line in run.jobs.lines_of("sessions"))
    return {
        "jobs": jobs,
        "parallel jobs that the schedd never started": run.jobs.stranded,
        "runs that left a process over ssh": len(run.jobs.lines_of("launched")),
        **{f"sessions: {kind}": number for kind, number in sorted(kinds.items())},
        **{f"faults: {fault}": number for fault, number in sorted(run.faults.counts.items())},
        "processes ended by condor-tether": sum(e["count"] for h in pool.workers for e in journal(h, event="ended")),
        "processes leaked": len(leaks),
        "bystanders": bystanders,
        **{f"bystanders over a {way}": number for way, number in sorted(ways.items())},
        "bystanders ended": max(0, bystanders - sum(census(pool, run.tag).values())),
        "live jobs' processes ended": len(early),
        "jobs failed or held": len(failed),
        "annexes left": sum(report(host, "status")["annexes"] for host in pool.workers),
        "daemon's memory halfway, kB": warm["memory"],
        "growth in memory, kB": last["memory"] - warm["memory"],
        "growth in descriptors": last["descriptors"] - warm["descriptors"],
    }


def failures(figures):
    none = (
        "processes leaked",
        "bystanders ended",
        "live jobs' processes ended",
        "jobs failed or held",
        "annexes left",
    )
    limits = {**dict.fromkeys(none, 0), "growth in memory, kB": MEMORY_SLACK_KB, "growth in descriptors": 0}
    return [name for name, limit in limits.items() if figures[name] > limit]


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--suite", choices=SUITES, default="forky")
    parser.add_argument("--logs", metavar="FOLDER", help="keep each worker's journal and logs there")
    arguments = parser.parse_args()
    with Pool(arguments.suite, site=True) as pool:
        try:
            figures = soak(pool, arguments.jobs, arguments.seed)
        finally:
            for host in pool.hosts if arguments.logs else ():
                keep_logs(host, Path(arguments.logs))
        logs = [done.stdout for done in pool.each("grep -B1 -A30 Traceback /var/log/condor/TetherLog", check=False)]
    print("".join(logs) + "\n".join(f"{value:>8}  {name}" for name, value in figures.items()))
    failed = failures(figures) + ["a daemon logged a bug"] * any(logs)
    print(f"FAILED: {', '.join(failed)}" if failed else "passed")
    return bool(failed)


def keep_logs(host, folder):
    folder.mkdir(parents=True, exist_ok=True)
    files = "/var/log/condor-tether/journal.jsonl* /var/log/condor/{Tether,Start,Master,Sched}Log /var/log/sshd.log"
    text = host.run(f"tail -n +1 {files}", check=False).stdout
    (folder / f"{host.name}.log").write_text(text, errors="surrogateescape")


sys.exit(main())
