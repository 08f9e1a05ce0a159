"""Prometheus metrics, in the text format of node-exporter's text file collector."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any

from ..text import ad_literal

_COUNTS = {
    "runs": "Jobs running in this node's slots.",
    "attempts": "Live attempts that have a slot or an annex here.",
    "annexes": "Open annexes.",
    "guests": "Annexes of jobs with no slot here.",
    "suspects": "Logins that look like a job's, without proof.",
    "stalled": "Stalled jobs whose node 0 is here.",
    "ghosts": "Busy slots whose job is gone.",
}
OF_OWNERS = {
    "attempts": "Live attempts that have a slot or an annex here.",
    "guests": "Those that have no slot here.",
    "processes": "Their processes here.",
    "requested_cores": "The cores that they request for their slots here.",
}
ByOwner = Mapping[tuple[str, str], float]  # by the figure's name and the owner


def render(status: Mapping[str, Any], events: Mapping[str, int], totals: ByOwner, now: ByOwner) -> str:
    """`totals` are since the daemon's start: the CPU time in slots, its two modes over ssh, and processes."""

    def total(name: str) -> float:
        return round(sum(value for (figure, _), value in totals.items() if figure == name), 2)

    def by_owner(figures: ByOwner, *names: str) -> dict[str, float]:
        owners = sorted({owner for name, owner in figures if owner and name in names})
        sums = {owner: sum(figures.get((name, owner), 0) for name in names) for owner in owners}
        return {f"{{owner={ad_literal(owner)}}}": round(value, 2) for owner, value in sums.items()}

    alarms = [alarm["code"] for alarm in status["alarms"]]
    by_event = {f'{{event="{event}"}}': number for event, number in events.items()}
    by_mode = {f'{{mode="{mode}"}}': total(mode) for mode in ("user", "system")}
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
        ("ended_processes_total", "Processes that were ended.", {"": total("ended")}),
        ("killed_processes_total", "Processes that outlasted the grace period.", {"": total("killed")}),
        *((f"owner_{name}", text, by_owner(now, name)) for name, text in OF_OWNERS.items()),
        ("owner_cpu_seconds_total", "CPU time of an owner's jobs here.", by_owner(totals, "slot", "user", "system")),
        ("owner_ssh_cpu_seconds_total", "The part outside their slots.", by_owner(totals, "user", "system")),
        ("owner_ended_processes_total", "Their processes that were ended.", by_owner(totals, "ended")),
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
