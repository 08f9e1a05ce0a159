"""Users' processes that are no job's, and where each seems to come from."""

from __future__ import annotations

import os
import re
import time
from typing import Any

from ...condor import starters
from ...handles import CGROUP_PREFIX, Holding
from ...linux import cgroups, holdings, listing, peeking, processes, sshd
from ...linux.processes import Process
from ...ownership.model.actions import FindHeld
from ...ownership.model.records import APART
from ..host import OWN_CGROUP, Host

NOBODY = 65534
_ANNEX = re.compile(rf"/{OWN_CGROUP}/{CGROUP_PREFIX}(?!{APART})\w+$")


class Unowned:
    def __init__(self, host: Host) -> None:
        self._host = host

    def find_held(self, asked: FindHeld) -> bool:
        return any(self._is_held(it, asked.holdings) for it in holdings.members(holdings.trace(asked.holding)))

    def describe(self, held: dict[str, Holding], only_uid: int) -> list[tuple[Process, int, dict[str, Any]]]:
        """Each with its uid. Call it off the event loop."""
        lowest = max(self._host.settings.min_uid, 1)
        uids = {number: processes.real_uid(number) or 0 for number in processes.numbers()}
        users = processes.look_at(n for n, uid in uids.items() if lowest <= uid != NOBODY and only_uid in (0, uid))
        found = [process for process in users if not (process.dead or self._is_held(process, held))]
        environments = peeking.peek("environ", [process.pid.number for process in found], keep=_clues)
        described = listing.describe(found)
        for process, line in zip(found, described):
            age = max(time.monotonic() - processes.started_at(process), 1 / processes.TICKS)
            origin = _origin(process, environments.get(process.pid.number, b""), only_uid)
            line.update(age_seconds=round(age, 1), origin=origin)
        return [(process, uids[process.pid.number], line) for process, line in zip(found, described)]

    def _is_held(self, process: Process, held: dict[str, Holding]) -> bool:
        """By a job that we know or by one that we do not, or as a part of HTCondor."""
        path = self._host.cgroup_path(process.pid.number)
        in_jobs = cgroups.within(path, self._host.jobs_cgroup()) or cgroups.slot_above(path) or _ANNEX.search(path)
        under_htcondor = any(map(starters.is_daemon, [process, *processes.ancestors(process)]))
        return bool(in_jobs or under_htcondor or holdings.first_to_hold(held, process, path))


def _clues(environment: bytes) -> bytes:
    kept = (f"{name}={peeking.value_in(environment, name)[:64]}" for name in ("SSH_CONNECTION", "_CONDOR_SLOT"))
    return os.fsencode("\0".join(kept))


def _origin(process: Process, environment: bytes, asker: int) -> str:
    """What the environment tells is the user's own word."""
    if root := sshd.root_above(process):
        connection = sshd.connection_of(root)
        return f"in an ssh login from {connection.client}" if connection else "in an ssh login"
    if source := peeking.value_in(environment, "SSH_CONNECTION").partition(" ")[0]:
        return f"left by an ssh login from {source}"
    if slot := peeking.value_in(environment, "_CONDOR_SLOT"):
        return f"left by a job in {slot}"
    if cgroups.in_container(process.pid.number):
        return "in a container"
    unit = cgroups.name_of(process.pid.number).rpartition("/")[2]
    if unit.endswith((".service", ".scope")):
        return f"in {unit}"
    top = [process, *processes.ancestors(process)][-2:][0]
    uid = processes.real_uid(top.pid.number)
    if top.parent == 1 and uid:
        return "an orphan"
    return f"started by {top.name}" if asker in (0, uid) else "started by another user's program"
