"""Show what jobs requested and used of cores, memory and time: for a job and its nodes, by job, or by user."""

from __future__ import annotations

import argparse
import csv
import itertools
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ..condor import history, roles
from ..condor.job_stream import Search
from ..condor.queries import Ad
from ..errors import TetherError
from ..reports import efficiency
from ..reports.efficiency import Figures, percent
from ..reports.narration import size
from ..text import count, printable
from .audit import moment
from .common import add_json_option, job_selection, print_table, require_known, say, show_coverage, whose

PROGRESS_EVERY = 1000
BAR = 20
_ROW = "{:<11} {:<10} {:<9} {:>5} {:>5} {:>10} {:>10} {:>5} {:>5} {:>8} {:>5}  {}"
_HEADINGS = ("JOB", "OWNER", "STATE", "NODES", "CORES", "TIME", "CPU-TIME", "CPU%", "SSH%", "MEMORY", "MEM%", "NAME")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        nargs="?",
        type=job_selection,
        metavar="JOB",
        help="a job, or a cluster; without it, all that you may see",
    )
    parser.add_argument("--user", metavar="NAME", help="only this user's jobs")
    parser.add_argument(
        "--since", type=moment, metavar="WHEN", help="only jobs that run, or have stopped since: 12h, 30d or 2026-03-01"
    )
    parser.add_argument("--by", choices=("job", "user"), help="a row for each job, or each user's totals")
    add_json_option(form := parser.add_mutually_exclusive_group())  # type: ignore[arg-type]
    form.add_argument("--csv", action="store_true", help="print CSV, for a spreadsheet")


def run(arguments: argparse.Namespace) -> int:
    if not roles.of_this_host().submit_host:
        raise TetherError("this host has no schedd. Run `usage` on the job's submit host.")
    search = Search(arguments.job, owner := whose(arguments.user), arguments.since or 0)
    ads, gaps, notes = search.jobs(efficiency.WANTED), search.gaps, search.notes
    # On a terminal, the rows of jobs are their own progress.
    if sys.stderr.isatty() and (arguments.by == "user" or not sys.stdout.isatty()):
        ads = _with_progress(ads)
    first = list(itertools.islice(ads, 2))
    if arguments.job and not first and not arguments.since:
        raise TetherError(" ".join([f"found no job {arguments.job} in this host's queue or history.", *gaps, *notes]))
    if first and owner not in (None, first[0].get("Owner")):
        raise TetherError(f"job {arguments.job} is not {owner}'s. Users see their own jobs, and root sees all.")
    if arguments.user and not first:
        require_known(owner)
    rows: Iterable[Figures] = map(efficiency.of_job, itertools.chain(first, ads))
    rows = _by_user(rows) if arguments.by == "user" else rows
    if arguments.json:
        _print_json("users" if arguments.by == "user" else "jobs", rows, gaps, notes)
    elif arguments.csv:
        _print_csv(rows)
        print(*(f"condor-tether: {printable(line)}\n" for line in notes + gaps), sep="", end="", file=sys.stderr)
    else:
        if not first:
            say("No job was found.")
        elif arguments.job and len(first) == 1 and not arguments.by:
            _show_job(efficiency.of_job(first[0]), history.outcome(first[0]))
        else:
            (_show_users if arguments.by == "user" else _show_jobs)(rows)
        show_coverage({"gaps": gaps, "notes": notes})
    return int(bool(gaps))


def _with_progress(ads: Iterator[Ad]) -> Iterator[Ad]:
    for done, ad in enumerate(ads, 1):
        if not done % PROGRESS_EVERY:
            print(f"{done:,} jobs so far", end="\r", file=sys.stderr, flush=True)
        yield ad
    print(" " * 30, end="\r", file=sys.stderr, flush=True)


def _by_user(jobs: Iterable[Figures]) -> Iterator[Figures]:
    """Those who requested the most come first. Memory is weighed by each job's time."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for job in jobs:
        names = ["cores", "memory_mb", "peak_memory_mb"] if job["memory_mb"] else ["cores"]
        over_time = {name: job[name] * job["seconds"] for name in names}
        totals[job["owner"]].update(over_time, jobs=1, cpu=job["cpu_seconds"], ssh=job["ssh_seconds"] or 0)
    for owner, total in sorted(totals.items(), key=lambda it: -it[1]["cores"]):
        yield {
            "owner": owner,
            "jobs": total["jobs"],
            "core_hours": round(total["cores"] / 3600, 6),
            "cpu_hours": round(total["cpu"] / 3600, 6),
            "cpu_percent": percent(total["cpu"], total["cores"]),
            "ssh_percent": percent(total["ssh"], total["cpu"]),
            "memory_percent": percent(total["peak_memory_mb"], total["memory_mb"]),
        }


def _print_json(name: str, rows: Iterable[Figures], gaps: list[str], notes: list[str]) -> None:
    """A row a line, as they come. The gaps are known only after the last."""
    print(f'{{"{name}": [', end="")
    for done, row in enumerate(rows):
        print("," * bool(done), json.dumps(row), sep="\n", end="")
    print("\n], " + json.dumps({"complete": not gaps, "gaps": gaps, "notes": notes})[1:])


def _print_csv(rows: Iterable[Figures]) -> None:
    """A spreadsheet would make 12.1 of the job 12.10, and a formula or a number of a name that begins like one."""
    sheet = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for done, row in enumerate(rows):
        if "job" in row:
            cluster, proc = map(int, row.pop("job").split("."))
            row = {"cluster": cluster, "proc": proc, **row, "remarks": " ".join(row["remarks"])}
            del row["by_node"]
        cells = [
            "'" * bool(it and not it[0].isalpha()) + printable(it) if type(it) is str else it for it in row.values()
        ]
        sheet.writerows([cells] if done else [list(row), cells])


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _memory(megabytes: float) -> str:
    return size(megabytes * 2**20) if megabytes else "-"


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}%"


def _bar(value: float | None, width: int = BAR) -> str:
    return "" if value is None else f"{_percent(value):>4} [{'#' * round(min(value, 100) * width / 100):<{width}}]"


def _cores(it: Figures) -> str:
    return f"{it['cores_used'] or 0:.2f}"


def _show_job(job: Figures, outcome: str) -> None:
    say(f"Job {job['job']} ({job['name']}) of {job['owner']} is {outcome}")
    if job["seconds"]:
        attempts = f" in {job['attempts']} attempts" if job["attempts"] > 1 else ""
        over_ssh = f", {_percent(job['ssh_percent'])} of it over ssh" if job["ssh_seconds"] else ""
        ran = f"{_duration(job['seconds'])}{attempts} on {count(job['nodes'], 'node')}"
        it = "Up to its last update, it" if job["state"] == "running" else "It"
        say(f"{it} ran for {ran}, and used {_duration(job['cpu_seconds'])} of CPU time{over_ssh}.", "")
        limit = _duration(job["time_limit"]) if job["time_limit"] else "no limit"
        print_table(
            [
                ["", "REQUESTED", "USED", ""],
                ["Cores", str(job["cores"]), _cores(job), _bar(job["cpu_percent"])],
                ["Memory", _memory(job["memory_mb"]), _memory(job["peak_memory_mb"]), _bar(job["memory_percent"])],
                [
                    "Last attempt" if attempts else "Time",
                    limit,
                    _duration(job["last_seconds"]),
                    _bar(job["time_percent"]),
                ],
            ]
        )
        if len(job["by_node"]) > 1:
            _show_nodes(job)
    say("", *job["remarks"] or ["Nothing stands out."])


def _show_nodes(job: Figures) -> None:
    rows = [["NODE", "CORES", "USED", "CPU%", "CPU-TIME", "SSH%", "MEMORY", "PEAK", "MEM%"]]
    for it in job["by_node"]:
        cores = str(it["cores"] or "-"), _cores(it), _bar(it["cpu_percent"], BAR // 2)
        memory = _memory(it["memory_mb"]), _memory(it["peak_memory_mb"]), _bar(it["memory_percent"], BAR // 2)
        rows.append([it["node"], *cores, _duration(it["cpu_seconds"]), _percent(it["ssh_percent"]), *memory])
    say("")
    print_table(rows)
    if job["nodes"] > len(job["by_node"]):
        say("The job's ad has room only for these: the fullest node, and the idlest.")


def _show_jobs(jobs: Iterable[Figures]) -> None:
    say(_ROW.format(*_HEADINGS))
    for job in jobs:
        times = map(_duration, (job["seconds"], job["cpu_seconds"]))
        cpu = map(_percent, (job["cpu_percent"], job["ssh_percent"]))
        memory = _memory(job["memory_mb"]), _percent(job["memory_percent"])
        names = (job[name] for name in ("job", "owner", "state", "nodes", "cores"))
        say(_ROW.format(*names, *times, *cpu, *memory, job["name"][:40]))


def _show_users(users: Iterable[Figures]) -> None:
    rows = [["OWNER", "JOBS", "CORE-HOURS", "CPU-HOURS", "CPU%", "SSH%", "MEM%"]]
    for user in users:
        hours = (f"{user[name]:.2f}" for name in ("core_hours", "cpu_hours"))
        shares = _bar(user["cpu_percent"]), _percent(user["ssh_percent"]), _bar(user["memory_percent"], BAR // 2)
        rows.append([user["owner"], str(user["jobs"]), *hours, *shares])
    print_table(rows)
