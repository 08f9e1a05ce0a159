"""Tell a job's story: its attempts, its logins, and what was ended and why."""

from __future__ import annotations

import argparse
import contextlib
import os
import pwd
import time
from typing import Any

from ..condor import collector, history
from ..errors import TetherError
from ..reports.journal import Event
from ..reports.narration import sentence, short
from ..text import count
from .common import add_json_option, ask_daemon, job_id, print_json, say

PARALLEL = 11
SHOWN_PROCESSES = 10
STOPS = ("removed", "held", "evicted")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", type=job_id, metavar="JOB")
    parser.add_argument("--schedd", metavar="NAME", help="the job's schedd, if several have a job with that id")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    (print_json if arguments.json else _show)(_story(arguments.job, arguments.schedd))
    return 0


def _story(job: str, schedd: str | None) -> dict[str, Any]:
    ad = history.job_ad(job) or {}
    if ad.get("JobUniverse") == PARALLEL and not job.endswith(".0"):
        return _story(job.partition(".")[0] + ".0", schedd)
    own_schedd = str(ad.get("GlobalJobId", "")).partition("#")[0]
    schedd, ad = schedd or own_schedd, ad if schedd in (None, own_schedd) else {}
    events, omitted, gaps = _gather(job)
    events = [e for e in events if schedd in ("", e.get("schedd")) and e["time"] >= ad.get("QDate", 0) - 300]
    if len(schedds := sorted({str(event.get("schedd")) for event in events})) > 1:
        raise TetherError(f"{' and '.join(schedds)} each have a job {job}. Choose one with --schedd.")
    if not (events or ad):
        raise TetherError(" ".join([f"nothing is known of a job {job}, here or in the collector.", *gaps]))
    owner = str(ad.get("Owner") or events[0].get("owner"))
    if os.geteuid() != 0 and owner != pwd.getpwuid(os.geteuid()).pw_name:
        raise TetherError(f"job {job} is another user's. Only its owner and root can have it explained.")
    events += _among(events, history.logged_events(ad, job, with_starts=True) if ad else [])
    events = _with_htcondors_reasons(_in_order(events), ad)
    return {
        "job": job,
        "schedd": schedd or schedds[0],
        "owner": owner,
        "outcome": history.outcome(ad) if ad else None,
        "events": [{**event, "text": sentence(event)} for event in events],
        "logins_omitted": omitted,
        "gaps": gaps,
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


def _gather(job: str) -> tuple[list[Event], int, list[str]]:
    """This node's own journal is whole, and has command lines. The collector has the other nodes' summaries."""
    local: dict[str, Any] = {"node": None, "events": []}
    with contextlib.suppress(TetherError):
        local = ask_daemon("events", job=job)
    try:
        parts = [
            part
            for part in collector.fetch(collector.STORY, job)
            if part["node"] != local["node"] or not local["events"]
        ]
    except TetherError as error:
        return local["events"], 0, [f"Other nodes' parts are missing: {error}"]
    events = local["events"] + [event for part in parts for event in part["events"]]
    return events, sum(part["logins_omitted"] for part in parts), []


def _in_order(events: list[Event]) -> list[Event]:
    """Every node notes an attempt's end. One line for each reason is enough, the lead's if there is one."""
    ends = sorted((e for e in events if e["event"] == "attempt-ended"), key=lambda e: e["node"] == e.get("lead"))
    told = {(end["attempt"], end["reason"]): end for end in ends}
    return sorted([*(e for e in events if e["event"] != "attempt-ended"), *told.values()], key=lambda e: e["time"])


def _show(story: dict[str, Any]) -> None:
    outcome = f" is {story['outcome']}" if story["outcome"] else ""
    say(f"Job {story['job']} of {story['owner']} on {story['schedd']}{outcome}")
    attempts: dict[str, list[Event]] = {}
    latest = ""
    for event in story["events"]:
        if "attempt" in event and event["attempt"] not in attempts:
            latest = event["attempt"]
        attempts.setdefault(event.get("attempt", latest), []).append(event)
    width = max((len(short(event["node"]) or "HTCondor") for event in story["events"]), default=0)
    for attempt, events in attempts.items():
        say(f"Attempt {[a for a in attempts if a].index(attempt) + 1} ({attempt})" if attempt else "Earlier")
        for event in events:
            when = time.strftime("%m/%d %H:%M:%S", time.localtime(event["time"]))
            say(f"  {when}  {short(event['node']) or 'HTCondor':<{width}}  {event['text']}")
            _show_processes(event, " " * (width + 22))
    if story["logins_omitted"]:
        say(f"{count(story['logins_omitted'], 'more login')} are only in the workers' own journals.")
    if not any("attempt" in event for event in story["events"]):
        say("No worker reports a login, a restart or a leftover of this job.")
    for gap in story["gaps"]:
        say(gap)


def _show_processes(event: Event, indent: str) -> None:
    processes = event["processes"] if isinstance(event.get("processes"), list) else []
    for process in processes[:SHOWN_PROCESSES]:
        say(f"{indent}{process['pid']} {process['state']} {process['command']}")
    if len(processes) > SHOWN_PROCESSES:
        say(f"{indent}and {len(processes) - SHOWN_PROCESSES} more, which --json lists")
