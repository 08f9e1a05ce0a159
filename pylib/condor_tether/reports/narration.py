"""Journal events in plain words."""

from __future__ import annotations

import signal
import time
from typing import Any, Callable

from ..text import count
from .journal import Event


def short(host: str) -> str:
    return host.partition(".")[0]


def route(hosts: list[str]) -> str:
    return " > ".join(map(short, hosts))


def moment(seconds: float) -> str:
    return time.strftime("%m/%d %H:%M:%S", time.localtime(seconds))


def size(amount: float) -> str:
    return f"{amount / 2**30:.1f} GB" if amount >= 2**30 else f"{amount / 2**20:.0f} MB"


def confinement(found: Event) -> str:
    """As `ps` and `why` have it."""
    if not found["slots_found"]:
        return "not confined, since the job's slots here cannot be found"
    parts: list[Any] = [
        found["gpus"] is not None and (", ".join(found["gpus"]) or "no GPU"),
        found["cpus"] and f"CPU {','.join(map(str, found['cpus']))}",
        found["oom_score"] and f"OOM score {found['oom_score']}",
        found["memory"] is not None and size(found["memory"]),
        found["folders"] and f"its own {', '.join(found['folders'])}",
    ]
    return f"confined to {'; '.join(filter(None, parts))}" if any(parts) else "not confined"


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"


def may_belong_to(jobs: list[str]) -> str:
    return f"may belong to job {' or '.join(jobs)}" if jobs else "may belong to a job"


def usage_table(event: Event) -> list[str]:
    """Each node's figures, for a `usage` line of an attempt that was in more than its first slots."""
    nodes = event.get("by_node", []) if event["event"] == "usage" else []
    if len(nodes) < 2 and not any(node["ssh_seconds"] for node in nodes):
        return []
    rows = [["NODE", "USER", "SYSTEM", "OVER SSH", "PEAK MEMORY", "PROCESSES", "ENDED"]]
    for node in sorted(nodes, key=lambda it: it["node"]):
        seconds = max(node["cpu_seconds"] - node["system_seconds"], 0), node["system_seconds"], node["ssh_seconds"]
        counts = size(node["peak_memory"]), str(node["peak_processes"]), str(node["ended"])
        rows.append([short(node["node"]), *(f"{each:.1f}s" for each in seconds), *counts])
    first, *widths = (max(map(len, column)) for column in zip(*rows))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]
    if more := event["nodes"] - len(nodes):
        lines.append(f"and {count(more, 'node')} that used less, which `explain` on {short(event['node'])} lists")
    return lines


# Each name in braces is one of _PHRASES, or else a field of the event.
_SENTENCES = {
    "attempt-started": "started in {short_slot}{other_slots}",
    "attempt-ended": "the attempt ended{why}",
    "login": "login{source} by the route {hops}{traced_late}{again}",
    "denied": "refused a login{why}",
    "refused": "sent back to idle from {slot}{why}",
    "set-apart": "some processes are no longer taken for the job's, as others may own them{why}",
    "suspect": "what {user} started here may be this job's, and is left alone for want of proof: {proof}",
    "suspect-gone": "what was unproved is gone, or has been traced",
    "suspect-ended": "an administrator ended {n_processes} that may have been the job's",
    "stray": "claimed {n_processes} outside the slot{why}",
    "ended": "ended {n_processes} with {signal_name}{why}{names}",
    "slot-lost": "lost its slot {short_slot} while it went on{why}",
    "unconfined": "its logins are not confined{why}",
    "killed": "killed {n_processes} that {missed} the grace period",
    "unkillable": "{n_processes} could not be killed, so the job's slots here take no new job",
    "would-end": "left {n_processes} running{names}, which enforcing would have ended",
    "leak": "what was left has used {cpu_seconds:g} CPU seconds since the end",
    "ipc": "left IPC objects behind: {count} found, {removed} removed",
    "namespace": "was in a named network namespace, which stays",
    "namespace-removed": "removed a network namespace that only the job had used",
    "oom": "out of memory: {n_processes} killed on {node}, where the limit is {limit_mb} MB",
    "stalled": "stalled: no CPU or I/O for {seconds} s ({states})",
    "zombies": "has zombies that nobody reaps: {count}",
    "ghost": "{slot} is Busy with nothing{why}",
    "suspended": "suspended on every node",
    "lease-renewed": "{lead} was silent for the whole lease, but the schedd says that the job runs",
    "usage": "used {cpu_seconds:.1f} CPU seconds, {peak} at the peak and up to {spread}{outlived_by}{lacking}",
    "htcondor": "{text}",
}
_PHRASES: dict[str, Callable[[Event], str]] = {
    "why": lambda e: f": {e['evidence']}" if "evidence" in e else "",
    "proof": lambda e: e.get("evidence", f"`explain` on {short(e['node'])} has the evidence"),
    "n_processes": lambda e: count(e["count"], "process"),
    "names": lambda e: f" ({', '.join(e['programs'])})" if e.get("programs") else "",
    "signal_name": lambda e: signal_name(e["signal"]),
    "missed": lambda e: "came after" if e.get("late") else "outlasted",
    "short_slot": lambda e: short(e["slot"]),
    "other_slots": lambda e: f" and {count(e['slots'] - 1, 'other slot')}" if e["slots"] > 1 else "",
    "source": lambda e: f" from {e['connection'].split()[0]}," if "connection" in e else "",
    "hops": lambda e: route(e["route"]),
    "traced_late": lambda e: ", traced after it had begun" if e["late"] else "",
    "again": lambda e: f", {e['logins']} times until {moment(e['until'])}" if "logins" in e else "",
    "peak": lambda e: size(e["peak_memory"]),
    "spread": lambda e: f"{count(e['peak_processes'], 'process')} on {count(e['nodes'], 'node')}",
    "outlived_by": lambda e: f"; {count(e['suspects'], 'unproved leftover')} outlived it" if e.get("suspects") else "",
    "lacking": lambda e: "" if e["complete"] else "; not every node sent its final figures",
}


def sentence(event: Event) -> str:
    """An event that has none, such as one of a later release, is shown by its name."""
    try:
        template = _SENTENCES[event["event"]]
        phrases = {name: phrase(event) for name, phrase in _PHRASES.items() if f"{{{name}}}" in template}
        return template.format_map({**event, **phrases})
    except (KeyError, TypeError, ValueError, IndexError, AttributeError):
        return str(event["event"])
