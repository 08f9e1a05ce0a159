"""Tell the story of a job, a cluster or a DAG: attempts, logins, usage, and what was ended and why."""

from __future__ import annotations

import argparse
import contextlib
import time
from collections import Counter
from operator import itemgetter
from typing import Any

from ..condor import history, lost_jobs, summary
from ..condor.history import End, schedd_of
from ..condor.queries import Ad
from ..errors import TetherError
from ..reports import journal, survey
from ..reports.journal import Event
from ..reports.narration import moment, sentence, short, usage_table
from ..reports.stories import is_notable, with_logins_folded
from ..reports.survey import Part, Survey
from ..text import count
from . import common
from .common import ask_daemon, is_selected, print_json, say

SHOWN_PROCESSES = 10
STOPS = ("removed", "held", "evicted")
CLOCKS_DIFFER_BY = 300

Story = dict[str, Any]
_key = itemgetter("node", "schedd", "job")  # of a part


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job", type=common.job_selection, metavar="JOB", help="a job, a cluster, or the job that runs a DAG"
    )
    parser.add_argument("--schedd", metavar="NAME", help="the job's schedd, if several have a job with that id")
    common.add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    report = _report(arguments.job, arguments.schedd)
    (print_json if arguments.json else _show)(report)
    return 0 if report["complete"] else 1


def _report(selection: str, schedd: str | None) -> dict[str, Any]:
    """The first job's story, with the others' in `more_jobs`."""
    doubts = []
    try:
        ads = {job: ad for job, ad in history.job_ads(selection).items() if schedd in (None, schedd_of(ad))}
    except TetherError as error:
        ads, doubts = {}, [f"The schedd does not tell of the job: {error}."]
    found = _gather(selection, ads)
    found.roster.doubts += doubts + _forgotten(ads, selection)
    schedd = schedd or next(map(schedd_of, ads.values()), None)
    parts: dict[str, list[Part]] = {job: [] for job in ads}
    for part in sorted(found.parts, key=lambda it: [number.zfill(10) for number in it["job"].split(".")]):
        if schedd in (None, part["schedd"]) and (part["job"] in ads or is_selected(part["job"], selection)):
            parts.setdefault(part["job"], []).append(part)
    if len(schedds := sorted({str(part["schedd"]) for told in parts.values() for part in told})) > 1:
        raise TetherError(f"{' and '.join(schedds)} each have a job {selection}. Choose one with --schedd.")
    if not parts:
        job = common.job_id(selection)
        raise TetherError(" ".join([f"nothing is known of a job {job}, here or in the collector.", *found.gaps()]))
    logs, own = history.logged_events(ads), common.whose(None)
    stories = [_story(job, ads.get(job, {}), told, logs.get(job, [])) for job, told in parts.items()]
    if not (stories := [story for story in stories if own in (None, story["owner"])]):
        raise TetherError(f"job {selection} is another user's. Only its owner and root can have it explained.")
    running = [(schedd_of(ad), job) for job, ad in ads.items() if history.status_of(ad) == history.RUNNING]
    lost = {it["job"]: it["text"] for it in lost_jobs.among(running, found.roster)}
    for story in stories:
        story["lost"] = lost.get(story["job"])
        story["outcome"] = "running only in the queue" if story["lost"] else story["outcome"]
    events = [event for story in stories for event in story["events"]]
    if nodes := _name_programs(events):
        found.roster.notes.append(f"The job's ad does not name every program. `explain` on {survey.some(nodes)} does.")
    for event in events:
        event["text"] = sentence(event)
    return {**stories[0], "more_jobs": stories[1:], **common.coverage(found)}


def _name_programs(events: list[Event]) -> list[str]:
    """From the jobs' own ads. Returns the nodes of those that stay without a name."""
    wanted = [event for event in events if event.get("program_numbers") and "programs" not in event]
    known = summary.programs_of({(e["schedd"], e["job"]) for e in wanted}, min((e["time"] for e in wanted), default=0))
    for event in wanted:
        names = known[event["schedd"], event["job"]].get((event["attempt"], event["node"]), {})
        event["programs"] = [names[number] for number in event["program_numbers"] if number in names]
    return sorted({short(event["node"]) for event in wanted if len(event["programs"]) < len(event["program_numbers"])})


def _forgotten(ads: dict[str, Ad], selection: str) -> list[str]:
    """A cluster's jobs are numbered without gaps. A schedd rotates its history, and gives only so much of it."""
    numbers = [int(job.partition(".")[2]) for job in ads if job.partition(".")[0] == selection]
    lacking = max(numbers, default=-1) + 1 - len(numbers)
    return [f"The schedd no longer tells of at least {count(lacking, 'job')} of this cluster."] if lacking else []


def _story(job: str, ad: Ad, parts: list[Part], logged: list[tuple[float, str]]) -> Story:
    events = [e for part in parts for e in part["events"] if e["time"] >= ad.get("QDate", 0) - CLOCKS_DIFFER_BY]
    owner = ad.get("Owner") if ad else events[-1].get("owner")
    events = _with_htcondors_reasons(_in_order(events + _among(events, logged)), ad)
    return {
        "job": job,
        "schedd": schedd_of(ad) if ad else parts[0]["schedd"],
        "owner": str(owner),
        "dag_node": ad.get("DAGNodeName"),
        "outcome": history.outcome(ad) if ad else None,
        "restarts": history.restarts(ad),
        "events": events,
        "logins_omitted": sum(part["logins_omitted"] for part in parts),
    }


def _among(events: list[Event], logged: list[tuple[float, str]]) -> list[Event]:
    """HTCondor logs whole seconds. Its lines go after the workers', but before a restart that it logged later."""
    placed: list[Event] = []
    restarts: list[float] = []
    for second, text in reversed(logged):
        if text == history.STARTED:
            restarts = [event["time"] for event in events if event.get("restart")]
        else:
            when = min([second + 0.999, *(restart - 0.001 for restart in restarts if restart >= second)])
            placed.insert(0, {"time": when, "node": "", "event": "htcondor", "text": text})
    return placed


def _with_htcondors_reasons(events: list[Event], ad: dict[str, Any]) -> list[Event]:
    """A worker sees only that the main process is gone. The job's log, or else its ad, tells who stopped it."""
    latest_first = list(dict.fromkeys(event["attempt"] for event in events if "attempt" in event))[::-1]
    causes: dict[str, str] = {}
    attempt = ""
    for event in events:
        attempt = event["attempt"] if event["event"] == "attempt-started" else attempt or event.get("attempt", "")
        if event["event"] == "htcondor" and (what := event["text"].partition(":")[0]) in STOPS:
            # A removal or a hold is logged as an eviction first.
            causes[attempt] = what if causes.get(attempt, "evicted") == "evicted" else causes[attempt]
    if latest_first and not causes and (what := history.outcome(ad).partition(":")[0]) in STOPS:
        causes[latest_first[0]] = what
    return [
        {**event, "evidence": f"the job was {causes[event['attempt']]}"}
        if event.get("reason") in ("exited", "starter-exited") and event["attempt"] in causes
        else event
        for event in events
    ]


def _gather(selection: str, ads: dict[str, Ad]) -> Survey:
    """This node's own journal has every line, with command lines. The other nodes publish summaries."""
    cluster = selection.partition(".")[0]
    clusters = {int(cluster), *(ad["ClusterId"] for ad in ads.values())}
    gap = common.await_journal(cluster=cluster) if common.is_worker() else ""
    events, page = _local_events(next(iter(ads)) if len(ads) == 1 else selection)
    since = min((ad.get("QDate", 0) for ad in ads.values()), default=events[0]["time"] if events else 0)
    recent = (e for e in events if e["event"] == "attempt-ended" and e["time"] > time.time() - history.RECENT)
    ends = history.recent_ends(ads) if ads else [End(e["job"], e["attempt"], e["time"], [e["lead"]]) for e in recent]
    found = survey.stories(clusters, since, {str(ad.get("Owner")) for ad in ads.values()}, ends)
    own: dict[tuple[str, str, str], Part] = {}
    for event in events:
        heading = {"node": page["node"], "schedd": event.get("schedd"), "job": event["job"], "logins_omitted": 0}
        own.setdefault(_key(heading), {**heading, "events": []})["events"].append(event)
    found.parts = list({**{_key(part): part for part in found.parts}, **own}.values())
    if page and len(clusters) == 1:
        found.reasons.pop(page["node"], None)
    if page and (gap or 0 < since < page["whole_since"]):
        found.reasons[page["node"]] = gap or "newer lines may have displaced some in its journal"
    for part in found.parts:
        if part.get("cut") and (part["job"] in ads or is_selected(part["job"], selection)):
            found.reasons.setdefault(part["node"], "a long story's beginning is only in its journal")
    return found


def _local_events(selection: str) -> tuple[list[Event], dict[str, Any]]:
    """And the last page. Nothing where no daemon gives them all."""
    events: list[Event] = []
    with contextlib.suppress(TetherError):
        page = ask_daemon("journal", job=selection)
        while True:
            events += journal.parse(page["lines"].splitlines())
            if not page["next"]:
                return events, page
            page = ask_daemon("journal", job=selection, start=page["next"])
    return [], {}


def _in_order(events: list[Event]) -> list[Event]:
    """Every node notes an attempt's end. One line for each reason is enough, the lead's if there is one."""
    ends = sorted((e for e in events if e["event"] == "attempt-ended"), key=lambda e: e["node"] == e.get("lead"))
    told = {(end["attempt"], end["reason"]): end for end in ends}
    return sorted([*(e for e in events if e["event"] != "attempt-ended"), *told.values()], key=lambda e: e["time"])


def _show(report: dict[str, Any]) -> None:
    """Jobs with nothing to tell are only counted."""
    quiet: Counter[str] = Counter()
    for story in [report, *report["more_jobs"]]:
        if story is report or story["lost"] or story["restarts"] or any(map(is_notable, story["events"])):
            _show_story(story)
        else:
            quiet[(story["outcome"] or "no login, restart or leftover").partition(":")[0]] += 1
    for outcome, number in quiet.items():
        say(f"{count(number, 'more job')} with nothing to tell: {outcome}")
    if not any("attempt" in event for story in [report, *report["more_jobs"]] for event in story["events"]):
        workers = "No worker" if report["complete"] else "No worker that answers"
        jobs = "these jobs" if report["more_jobs"] else "this job"
        say(f"{workers} reports a login, a restart or a leftover of {jobs}.")
    common.show_coverage(report)


def _show_story(story: Story) -> None:
    outcome = f" is {story['outcome']}" if story["outcome"] else ""
    dag_node = f" (DAG node {story['dag_node']})" if story["dag_node"] else ""
    say(f"Job {story['job']}{dag_node} of {story['owner']} on {story['schedd']}{outcome}")
    say(*filter(None, (story["lost"], story["restarts"])))
    attempts: dict[str, list[Event]] = {}
    latest, starts = "", 0
    for event in with_logins_folded(story["events"]):
        if "attempt" in event and event["attempt"] not in attempts:
            latest = event["attempt"]
        attempts.setdefault(event.get("attempt", latest), []).append(event)
    width = max((len(short(event["node"]) or "HTCondor") for event in story["events"]), default=0)
    for attempt, events in attempts.items():
        checkpoint = next((event["checkpoint"] for event in events if "checkpoint" in event), 0)
        starts += bool(attempt and not checkpoint)
        title = f"After checkpoint {checkpoint}" if checkpoint else f"Attempt {starts}"
        say(f"{title} ({attempt})" if attempt else "Earlier")
        for event in events:
            say(f"  {moment(event['time'])}  {short(event['node']) or 'HTCondor':<{width}}  {sentence(event)}")
            _show_processes(event, " " * (width + 22))
            for line in usage_table(event):
                say(f"    {line}")
    if story["logins_omitted"]:
        say(f"{count(story['logins_omitted'], 'more login')} are only in the workers' own journals.")


def _show_processes(event: Event, indent: str) -> None:
    processes = event["processes"] if isinstance(event.get("processes"), list) else []
    for process in processes[:SHOWN_PROCESSES]:
        say(f"{indent}{process['pid']} {process['state']} {process['command']}")
    if len(processes) > SHOWN_PROCESSES:
        say(f"{indent}and {len(processes) - SHOWN_PROCESSES} more, which --json lists")
