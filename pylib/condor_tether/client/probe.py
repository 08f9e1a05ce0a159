"""The STARTD_CRON probe: keep the daemon's attributes in the slot ads."""

import posix
import time

from .channel import exchange, switched_off

PERIOD = 2.0


def _current(version: str, node: str, slots: "dict[str, str]") -> "tuple[str, str, dict[str, str], str]":
    """The daemon holds its answer for a while, and leaves the ads out if they are still at this version."""
    try:
        reply = exchange("slot-ads", version=version)
        return reply["version"], reply.get("node", node), reply.get("slots", slots), reply.get("cpus_usage", "")
    except (OSError, KeyError):
        problem = "switched off" if switched_off() else "the daemon does not answer"
        return "", f'TetherHealthy = false\nTetherProblem = "{problem}"\nTetherWithheldSlots = ""\n', {}, ""


def _for_slot(name: str, lines: str) -> str:
    return f'SlotMergeConstraint = Name == "{name}"\n{lines}- {name.partition("@")[0]}\n'


def _undefined(lines: str) -> str:
    return "".join(line.partition(" = ")[0] + " = undefined\n" for line in lines.splitlines())


def main() -> int:
    startd = posix.getppid()
    version = node = ""
    slots: dict[str, str] = {}
    while posix.getppid() == startd:
        old_node, old_slots = node, slots
        version, node, slots, cpus_usage = _current(version, node, slots)
        ads = [_for_slot(name, lines) for name, lines in slots.items() if lines != old_slots.get(name)]
        ads += [_for_slot(name, _undefined(lines)) for name, lines in old_slots.items() if name not in slots]
        # The node's health goes to the collector at once. Figures wait for the startd's next update.
        ads += [node + "- update:true\n"] if node != old_node else []
        print(cpus_usage + "".join(ads), end="", flush=True)
        time.sleep(PERIOD)
    return 0
