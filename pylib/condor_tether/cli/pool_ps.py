"""`ps` for the whole pool, from what the workers publish."""

from __future__ import annotations

import time
from typing import Any

from ..condor import summary
from ..ownership.model.records import PERSON
from ..reports import survey
from ..reports.narration import may_belong_to, short, size
from ..text import count
from . import tree
from .common import any_selected, coverage, is_selected, say, show_coverage, whose

_OF_A_JOB = ("job", "schedd", "owner", "attempt", "lead", "state")
_SUMMED = ("count", "cpu_seconds", "cores", "memory_bytes")


def report(job: str | None, user: str | None) -> dict[str, Any]:
    owner = whose(user)
    found = survey.processes(job and job.partition(".")[0], owner)
    jobs: dict[str, dict[str, Any]] = {}
    suspects = []
    places = [place for place in found.parts if any_selected(place, job) and owner in (None, place["owner"])]
    if not _name_programs(places):
        found.roster.notes.append("A program shown as - is not named in its job's ad. `ps` on its worker names it.")
    for place in sorted(places, key=lambda it: (it["node"] != it["lead"], it["node"], it["place"] != "slot")):
        shown = {name: place[name] for name in ("node", "place", "slot", *_SUMMED, "processes")}
        shown["age_seconds"] = max(round(time.time() - place["time"]), 0)
        if place["place"] == "suspect":
            suspects.append({"user": place["owner"], "job": place["job"], "jobs": place["jobs"], **shown})
        else:
            entry = jobs.setdefault(place["attempt"], {**{name: place[name] for name in _OF_A_JOB}, "places": []})
            entry["places"].append(shown)
    if not jobs:
        _name_lists_that_lag(found, job)
    in_order = sorted(jobs.values(), key=lambda it: (it["schedd"], [part.zfill(10) for part in it["job"].split(".")]))
    return {"nodes": found.nodes, "jobs": in_order, "suspects": suspects, **coverage(found)}


def _name_programs(places: list[survey.Part]) -> bool:
    """From the jobs' own ads. Returns whether each process has a name."""
    rows = [(place, process, process.pop("program_number", None)) for place in places for process in place["processes"]]
    wanted = [(place, it, number) for place, it, number in rows if it["program"] is None and number is not None]
    since = min((place["since"] for place, _, _ in wanted), default=0)
    known = summary.programs_of({(place["schedd"], place["job"]) for place, _, _ in wanted}, since)
    for place, process, number in wanted:
        process["program"] = known[place["schedd"], place["job"]].get((place["attempt"], place["node"]), {}).get(number)
    return all(process["program"] is not None for _, process, _ in rows)


def _name_lists_that_lag(found: survey.Survey, job: str | None) -> None:
    """A list is seconds old at best, so a job that it lacks may well run."""
    listed = {place["job"] for place in found.parts if place["place"] != "suspect"}
    for node, worker in found.roster.workers.items():
        if any(is_selected(held, job) for held in {str(slot.get("JobId")) for slot in worker.slots} - listed):
            found.reasons.setdefault(node, "a slot has such a job, whose processes are not listed yet")


def show(report: dict[str, Any]) -> None:
    if report["jobs"] or report["suspects"]:
        say(tree.HEADING.replace("COMMAND", "PROGRAM"))
    elif report["nodes"]:
        say(f"No such job has a process on the {count(len(report['nodes']), 'worker')} that reported.")
    for job in report["jobs"]:
        number, cpu_seconds, cores, memory = (sum(place[name] for place in job["places"]) for name in _SUMMED)
        nodes = count(len({place["node"] for place in job["places"]}), "node")
        name = f"job {job['job']} of {job['owner']} from {short(job['schedd'])}"
        say(
            f"{'the logins of ' + job['owner'] if job['job'] == PERSON else name}, {job['state']}: "
            f"{count(number, 'process')} on {nodes}, {cpu_seconds:.1f} CPU seconds, {cores:.1f} cores, {size(memory)}"
        )
        for place in job["places"]:
            say(f" {short(place['slot'] or 'over ssh on ' + place['node'])}, {place['age_seconds']} s ago")
            _show_processes(place)
    for it in report["suspects"]:
        whose = f"unproved processes of {it['user']} on {short(it['node'])}, which {may_belong_to(it['jobs'])}"
        say(f"{whose}, {it['age_seconds']} s ago")
        _show_processes(it)
    show_coverage(report)


def _show_processes(place: dict[str, Any]) -> None:
    tree.show(place["processes"])
    if unlisted := place["count"] - len(place["processes"]):
        say(f"  and {count(unlisted, 'smaller process')}, which `ps` on {short(place['node'])} lists")
