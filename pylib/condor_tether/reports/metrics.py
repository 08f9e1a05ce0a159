"""Prometheus metrics, in the text format of node-exporter's text file collector."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any

_COUNTS = {
    "runs": "Jobs running in this node's slots.",
    "attempts": "Live attempts that have a slot or an annex here.",
    "annexes": "Open annexes.",
    "suspects": "Logins that look like a job's, without proof.",
    "stalled": "Stalled jobs whose node 0 is here.",
    "ghosts": "Busy slots whose job is gone.",
}
# What the daemon adds up from its start.
TOTALS = ("user", "system", "ended", "killed")


def render(status: Mapping[str, Any], events: Mapping[str, int], totals: Mapping[str, float]) -> str:
    """Every label is a word of ours, never a user's text."""
    alarms = [alarm["code"] for alarm in status["alarms"]]
    by_event = {f'{{event="{event}"}}': number for event, number in events.items()}
    by_mode = {f'{{mode="{mode}"}}': round(totals[mode], 2) for mode in ("user", "system")}
    families: list[tuple[str, str, Mapping[str, float]]] = [
        ("info", "The running version.", {f'{{version="{status["version"]}",tracking="{status["tracking"]}"}}': 1}),
        ("updated_seconds", "When this file was written.", {"": round(time.time())}),
        ("healthy", "1 if the daemon has no problem to report.", {"": int(status["healthy"])}),
        ("enforcing", "1 in enforce mode.", {"": int(status["mode"] == "enforce" and not status["off"])}),
        *((name, text, {"": status[name]}) for name, text in _COUNTS.items()),
        ("withheld_slots", "Slots kept from matching by an unkillable process.", {"": len(status["withheld"])}),
        ("alarms", "Current alarms.", {f'{{code="{code}"}}': alarms.count(code) for code in alarms}),
        ("events_total", "Journal events since the daemon started.", by_event),
        ("ssh_cpu_seconds_total", "CPU time that jobs have used here outside their slots.", by_mode),
        ("ended_processes_total", "Processes that were ended.", {"": totals["ended"]}),
        ("killed_processes_total", "Processes that outlasted the grace period.", {"": totals["killed"]}),
    ]
    lines = []
    for name, text, samples in families:
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP condor_tether_{name} {text}", f"# TYPE condor_tether_{name} {kind}"]
        lines += [f"condor_tether_{name}{labels} {value}" for labels, value in samples.items()]
    return "\n".join(lines) + "\n"


def write(path: str, text: str) -> None:
    """The directory may be node-exporter's own, so no name in it is followed."""
    temporary = f"{path}.{os.urandom(4).hex()}"
    with open(temporary, "x") as file:
        try:
            file.write(text)
            file.flush()
            os.replace(temporary, path)
        except OSError:
            os.unlink(temporary)
            raise
