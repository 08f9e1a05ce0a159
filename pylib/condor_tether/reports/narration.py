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


def _processes(event: Event) -> str:
    return count(event["count"], "process")


def _programs(event: Event) -> str:
    return f" ({', '.join(event['programs'])})" if event.get("programs") else ""


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"


def _started(event: Event) -> str:
    others = f" and {count(event['slots'] - 1, 'other slot')}" if event["slots"] > 1 else ""
    return f"started in {short(event['slot'])}{others}"


def _login(event: Event) -> str:
    late = ", traced after it had begun" if event["late"] else ""
    source = f" from {event['connection'].split()[0]}," if "connection" in event else ""
    again = f", {event['logins']} times until {moment(event['until'])}" if "logins" in event else ""
    return f"login{source} by the route {route(event['route'])}{late}{again}"


def _suspect(event: Event) -> str:
    evidence = event.get("evidence", f"`explain` on {short(event['node'])} has the evidence")
    return f"what {event['user']} started here may be this job's, and is left alone for want of proof: {evidence}"


def may_belong_to(jobs: list[str]) -> str:
    return f"may belong to job {' or '.join(jobs)}" if jobs else "may belong to a job"


def _usage(event: Event) -> str:
    figures = f"{event['cpu_seconds']:.1f} CPU seconds, {size(event['peak_memory'])} at the peak"
    text = f"used {figures} and up to {count(event['peak_processes'], 'process')} on {count(event['nodes'], 'node')}"
    text += f"; {count(event['suspects'], 'unproved leftover')} outlived it" if event.get("suspects") else ""
    return text if event["complete"] else f"{text}; not every node sent its final figures"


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


_SENTENCES: dict[str, Callable[[Event], str]] = {
    "attempt-started": _started,
    "attempt-ended": lambda e: f"the attempt ended: {e['evidence']}",
    "login": _login,
    "denied": lambda e: f"refused a login: {e['evidence']}",
    "refused": lambda e: f"sent back to idle from {e['slot']}: {e['evidence']}",
    "set-apart": lambda e: (
        f"some processes are no longer taken for the job's: {e.get('evidence', 'others may own them')}"
    ),
    "suspect": _suspect,
    "suspect-gone": lambda e: "what was unproved is gone, or has been traced",
    "suspect-ended": lambda e: f"an administrator ended {_processes(e)} that may have been the job's",
    "stray": lambda e: f"claimed {_processes(e)} outside the slot: {e['evidence']}",
    "ended": lambda e: (
        f"ended {_processes(e)} with {signal_name(e['signal'])}"
        + (f": {e['evidence']}" if "evidence" in e else "")
        + _programs(e)
    ),
    "slot-lost": lambda e: f"lost its slot {short(e['slot'])} while it went on: {e['evidence']}",
    "unconfined": lambda e: f"its logins are not confined: {e['evidence']}",
    "killed": lambda e: (
        f"killed {_processes(e)} that {'came after' if e.get('late') else 'outlasted'} the grace period"
    ),
    "unkillable": lambda e: f"{_processes(e)} could not be killed, so the job's slots here take no new job",
    "would-end": lambda e: f"left {_processes(e)} running{_programs(e)}, which enforcing would have ended",
    "leak": lambda e: f"what was left has used {e['cpu_seconds']:g} CPU seconds since the end",
    "ipc": lambda e: f"found {count(e['count'], 'leftover IPC object')}, and removed {e['removed']}",
    "namespace": lambda e: "was in a named network namespace, which stays",
    "namespace-removed": lambda e: "removed a network namespace that only the job had used",
    "oom": lambda e: f"out of memory: {_processes(e)} killed on {e['node']}, where the limit is {e['limit_mb']} MB",
    "stalled": lambda e: f"stalled: no CPU or I/O for {e['seconds']} s ({e['states']})",
    "zombies": lambda e: f"{count(e['count'], 'zombie')} that nobody reaps",
    "ghost": lambda e: f"{e['slot']} is Busy with nothing: {e['evidence']}",
    "suspended": lambda e: "suspended on every node",
    "resumed": lambda e: "resumed",
    "lease-renewed": lambda e: f"{e['lead']} was silent for the whole lease, but the schedd says that the job runs",
    "usage": _usage,
    "htcondor": lambda e: str(e["text"]),
}


def sentence(event: Event) -> str:
    """An event of a later release is shown by its name."""
    try:
        return _SENTENCES[event["event"]](event)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError):
        return str(event["event"])
