"""Draw what `ps` has gathered."""

from __future__ import annotations

from typing import Any

from ..ownership.model.records import PERSON
from ..reports.narration import confinement, may_belong_to, route, short, size
from ..text import count
from .common import say, say_if_only_this_node, show_coverage

HEADING = f"  {'PID':>7} S {'CPU':>8} {'CORES':>5} {'MEMORY':>8}  COMMAND"
SUMMED = ("count", "cpu_seconds", "cores", "memory_bytes")
_UNITS = ((86400, "d"), (3600, "h"), (60, "m"))


def show_node(report: dict[str, Any]) -> None:
    say(HEADING if report["jobs"] or report["suspects"] else f"No job has a process on {report['node']}.")
    for job in report["jobs"]:
        heading = _title(job) + ("" if job["job"] == PERSON else f", node 0 on {short(job['lead'])}")
        if total := job["total"]:
            heading += f"; in all {count(total['processes'], 'process')}, {total['cpu_seconds']:.1f} CPU seconds"
            heading += f", peak {size(total['peak_memory'])}"
            heading += f", and {total['suspects']} unproved" if total.get("suspects") else ""
        say(heading + ("" if job["enforced"] else " (audit)"))
        for place in job["places"]:
            confined = f", {confinement(place['confinement'])}" if place["confinement"] else ""
            show(f" {short(place['slot'] or 'over ssh')}{confined}", place)
    for it in report["suspects"]:
        show(f"unproved processes of {it['user']}, which {may_belong_to(it['jobs'])}: {it['evidence']}", it)
    say_if_only_this_node()


def show_pool(report: dict[str, Any]) -> None:
    if report["jobs"] or report["suspects"]:
        say(HEADING.replace("COMMAND", "PROGRAM"))
    elif report["nodes"]:
        say(f"No such job has a process on the {count(len(report['nodes']), 'worker')} that reported.")
    for job in report["jobs"]:
        number, cpu_seconds, cores, memory = (sum(place[name] for place in job["places"]) for name in SUMMED)
        spread = f"{count(number, 'process')} on {count(len({place['node'] for place in job['places']}), 'node')}"
        say(f"{_title(job)}: {spread}, {cpu_seconds:.1f} CPU seconds, {cores:.1f} cores, {size(memory)}")
        for place in job["places"]:
            show(f" {short(place['slot'] or 'over ssh on ' + place['node'])}, {place['age_seconds']} s ago", place)
    for it in report["suspects"]:
        whose = f"{it['user']} on {short(it['node'])}, which {may_belong_to(it['jobs'])}"
        show(f"unproved processes of {whose}, {it['age_seconds']} s ago", it)
    show_coverage(report)


def _title(job: dict[str, Any]) -> str:
    name = f"job {job['job']} of {job['owner']} from {short(job['schedd'])}"
    return f"{'the logins of ' + job['owner'] if job['job'] == PERSON else name}, {job['state']}"


def show(heading: str, place: dict[str, Any]) -> None:
    """Its processes, as a tree."""
    say(heading)
    processes = place["processes"]
    numbers = {process["pid"] for process in processes}
    children: dict[int | None, list[dict[str, Any]]] = {}
    for process in sorted(processes, key=lambda process: process["pid"]):
        children.setdefault(process["parent"] if process["parent"] in numbers else None, []).append(process)
    # A stack, since a job may nest deeper than Python recurses.
    pending = [(process, "", "") for process in reversed(children.get(None, []))]
    while pending:
        process, branch, below = pending.pop()
        hops = process.get("route", []) if not branch else []
        figures = f"{process['cpu_seconds']:>7.1f}s {process['cores']:>5.1f} {size(process['memory_bytes']):>8}"
        name = process.get("command") or process["program"] or "-"
        reached_by = f"  [{route(hops)}]" if len(hops) > 1 else ""
        say(f"  {process['pid']:>7} {process['state']} {figures}  {branch}{name}{reached_by}")
        for rank, child in enumerate(reversed(children.get(process["pid"], []))):
            pending.append((child, below + ("|- " if rank else "`- "), below[-120:] + ("|  " if rank else "   ")))
    if unlisted := place.get("count", len(processes)) - len(processes):
        say(f"  and {count(unlisted, 'smaller process')}, which `ps` on {short(place['node'])} lists")


def show_unowned(report: dict[str, Any]) -> None:
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for process in sorted(report["unowned"], key=lambda process: -process["cpu_seconds"]):
        origin = f"may be a job's: {process['suspect']}" if process["suspect"] else process["origin"]
        groups.setdefault((process["user"], origin), []).append(process)
    if not groups:
        say(f"No process that you may see on {report['node']} is outside a job.")
        return
    say(f"  {'PID':>7} S {'AGE':>6} {'CPU':>9} {'CORES':>5} {'MEMORY':>8}  COMMAND")
    for (user, origin), processes in groups.items():
        say(f"{user}, {origin}")
        for it in processes:
            use = f"{it['cpu_seconds']:>8.1f}s {it['cores']:>5.2f} {size(it['memory_bytes']):>8}"
            say(f"  {it['pid']:>7} {it['state']} {_age(it['age_seconds']):>6} {use}  {it['command']}")


def _age(seconds: float) -> str:
    return next((f"{seconds / length:.1f}{unit}" for length, unit in _UNITS if seconds >= length), f"{seconds:.0f}s")
