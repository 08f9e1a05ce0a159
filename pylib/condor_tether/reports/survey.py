"""What the pool's workers report, and which of them do not. Every report of the whole pool starts here."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Callable

from .. import codec
from ..condor import packing, roster
from ..condor.history import End
from ..condor.queries import Ad, quote
from ..condor.roster import Roster, Wanted, Worker, node_of
from ..text import count
from .leaks import Leak

Part = dict[str, Any]
NAMED = 8
NOT_SET_UP = "condor-tether is not set up"
UNWIRED = "not wired in"
# How a problem begins if the daemon is not following jobs.
_NOT_WATCHING = ("the daemon does not answer", "switched off", UNWIRED)
BEHIND = "it has yet to tell of a job that has just ended"
PATIENCE = 30


@dataclass
class Survey:
    roster: Roster
    parts: list[Part] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # by missing node

    @property
    def nodes(self) -> list[str]:
        return sorted(self.roster.workers.keys() - self.reasons.keys())

    @property
    def age(self) -> int:
        """Of the oldest report that a worker may have added to since."""
        workers = (self.roster.workers[node] for node in self.nodes)
        return round(max((time.time() - worker.heard for worker in workers if worker.hides_news), default=0))

    def gaps(self) -> list[str]:
        """Why the report is incomplete, if it is."""
        groups: dict[str, list[str]] = {}
        for node, reason in sorted(self.reasons.items()):
            groups.setdefault(reason, []).append(node)
        return self.roster.doubts + [f"Missing {some(nodes)}: {reason}." for reason, nodes in groups.items()]

    def read(self, ad: Ad, attribute: str, decode: Callable[[Part], Part] = dict) -> list[Part]:
        try:
            return [decode(part) for part in packing.unpack(ad.get(attribute, ""))]
        except (codec.Malformed, KeyError, TypeError):
            self.reasons[node_of(ad)] = "its report cannot be read"
            return []


def some(nodes: list[str]) -> str:
    return ", ".join(nodes[:NAMED]) + (f" and {count(len(nodes) - NAMED, 'more worker')}" if nodes[NAMED:] else "")


def workers() -> Survey:
    """Each one's health and slots are in the roster."""
    found = Survey(_current(Wanted(slots="JobId =!= undefined || TetherAttempt =!= undefined")))
    found.reasons = {node: why for node, it in found.roster.workers.items() if (why := _silence(found.roster, it))}
    return found


def stories(
    clusters: Iterable[int], since: float = 0, owners: Collection[str] = (), ends: Collection[End] = ()
) -> Survey:
    """A part is one node's story of one job. `since` is when the first of these owners' jobs was submitted.

    It waits a while for the workers that have yet to tell of `ends`.
    """
    wanted = set(map(str, clusters))
    listed, give_up, pause = quote(",".join(sorted(wanted))), time.monotonic() + PATIENCE, 0.0
    in_slots = f'stringListMember(split(JobId, ".")[0], {listed})'
    known = _current(Wanted("TetherStories", f"stringListsIntersect(TetherClusters, {listed})", in_slots))
    while behind := _behind(found := _stories(known, wanted), ends):
        time.sleep(pause)
        if time.monotonic() > give_up or not known.ask(behind):
            break
        pause = 1
    found.reasons.update(dict.fromkeys(behind, BEHIND))
    since = since or min((part["events"][0]["time"] for part in found.parts), default=0)
    owners = owners or {str(part["events"][0].get("owner")) for part in found.parts}
    for node, ad in _with_slot_reports(known) if since else ():
        if since < time.time() - ad["TetherStoryDays"] * 86400:
            found.reasons.setdefault(node, f"stories are told for {count(ad['TetherStoryDays'], 'day')}")
        elif since < _whole_since(ad, owners):
            found.reasons.setdefault(node, "newer jobs may have displaced the story, which is then only in the journal")
    return found


def _stories(known: Roster, clusters: set[str]) -> Survey:
    found = _survey(known)
    told = [part for _, ad in _with_slot_reports(known) for part in found.read(ad, "TetherStories", _story)]
    found.parts = [part for part in told if part["job"].partition(".")[0] in clusters]
    return found


def _behind(found: Survey, ends: Collection[End]) -> list[str]:
    """Those that took part and have said nothing since, and any that says that it is not done."""
    times, keys = {end.job: end.time for end in ends}, {end.key for end in ends}
    due = [(end.time, node) for end in ends for node in end.nodes]
    for part in (part for part in found.parts if part["job"] in times):
        others = (row for event in part["events"] for row in event.get("by_node", ()))
        due += [(times[part["job"]], it["node"]) for it in (part, *others)]
    latest = {node: moment for moment, node in sorted(due)}

    def is_behind(node: str, ad: Ad) -> bool:
        unfinished = (key for it in found.read(ad, "TetherUnfinished") for key in it.values())
        # An older release does not say how far it has told.
        return ad.get("TetherToldUntil", math.inf) < latest.get(node, 0) or not keys.isdisjoint(unfinished)

    return [node for node in found.nodes if ends and is_behind(node, found.roster.workers[node].ad)]


def _whole_since(ad: Ad, owners: Collection[str]) -> float:
    """The times by owner count only if they agree with the one for all. An ad keeps them after a downgrade."""
    for_all: float = ad.get("TetherStoriesSince", 0)
    with contextlib.suppress(ValueError, TypeError):
        [by_owner] = packing.unpack(ad.get("TetherDisplaced", ""))
        if max(by_owner.values()) == for_all:
            return float(max(by_owner.get(owner, 0) for owner in owners))
    return for_all


def _story(part: Part) -> Part:
    last = part["events"][-1] if part["events"] else {}
    return {**part, "node": part["node"], "job": str(last["job"]), "schedd": last["schedd"]}


def leaks(ends: Collection[End] = ()) -> Survey:
    """A part is one node's `leaks`. Only the stories tell which workers have to be waited for."""
    waited = stories({int(end.job.partition(".")[0]) for end in ends}, ends=ends) if ends else Survey(Roster(Wanted()))
    known = _current(Wanted("TetherLeaks"))
    known.refresh(waited.roster.asked_directly)
    found = _survey(known)
    found.reasons.update((node, reason) for node, reason in waited.reasons.items() if reason == BEHIND)
    found.parts = [it for _, ad in _with_slot_reports(found.roster) for it in found.read(ad, "TetherLeaks", _leaks)]
    for node in set(found.nodes) - {part["node"] for part in found.parts}:
        found.reasons[node] = "its report is too large for its slot's ad"
    return found


def _leaks(part: Part) -> Part:
    return {"node": part["node"], "leaks": [codec.decode(Leak, row) for row in part["leaks"]]}


def processes(cluster: str | None, owner: str | None) -> Survey:
    """A part is one job's place on one node, with its `processes`. There may be parts of other jobs too."""
    in_list = in_slot = "true"
    if cluster:
        in_list = f"stringListMember({quote(cluster)}, TetherLiveClusters)"
        in_slot = f'split(JobId, ".")[0] == {quote(cluster)}'
    elif owner:
        in_list = f"stringListMember({quote(owner)}, TetherLiveOwners)"
        in_slot = f'split(RemoteUser, "@")[0] == {quote(owner)}'
    known = roster.take(Wanted("TetherProcessList", in_list, f"JobId =!= undefined && {in_slot}"))
    # A startd is never asked to update the collector for this list, so those that hold the job are asked directly.
    known.refresh(node for node, it in known.workers.items() if it.slots or it.ad.get("TetherProcessList"))
    known.refresh(node for place in _places(Survey(known)) for node in place.get("nodes", ()))
    known.refresh(known.workers if len(known.workers) <= roster.MOST_ASKED_DIRECTLY else ())
    found = _survey(known)
    found.parts = _places(found)
    return found


def _places(found: Survey) -> list[Part]:
    """A list has a heading, then its places, and then as many of their processes as had room."""
    places: list[Part] = []
    for node, ad in _with_slot_reports(found.roster):
        if node not in found.reasons and (lines := found.read(ad, "TetherProcessList")):
            heading, here = lines[0], [line for line in lines if "attempt" in line]
            if len(here) < heading["places"]:
                found.reasons[node] = "its list of processes is too large for its slot's ad"
            here = [{**place, "node": node, "time": heading["time"], "processes": []} for place in here]
            for process in lines[1 + len(here) :]:
                here[process.pop("in")]["processes"].append(process)
            places += here
    return places


def _current(wanted: Wanted) -> Roster:
    known = roster.take(wanted)
    known.refresh(node for node, worker in known.workers.items() if worker.hides_news)
    return known


def _survey(known: Roster) -> Survey:
    reasons = {node: _silence(known, it) or _lack(it.ad) for node, it in known.workers.items()}
    return Survey(known, reasons={node: reason for node, reason in reasons.items() if reason})


def _silence(known: Roster, worker: Worker) -> str:
    """A collector keeps a dead worker's ads for up to half an hour."""
    limit = max(2 * known.update_interval, 600)
    is_silent = time.time() - worker.heard > limit and not worker.ad.get("Offline")
    return f"not heard from for more than {limit // 60} minutes" if is_silent else ""


def _lack(ad: Ad) -> str:
    if "TetherHealthy" not in ad:
        return NOT_SET_UP
    if str(ad.get("TetherProblem")).startswith(_NOT_WATCHING):
        return str(ad["TetherProblem"])
    if "TetherStoryDays" not in ad:
        return "the daemon has not read its journal"
    return "" if ad["TetherStoryDays"] else "TETHER_STORY_DAYS is 0"


def _with_slot_reports(known: Roster) -> Iterator[tuple[str, Ad]]:
    return ((node, worker.ad) for node, worker in known.workers.items() if worker.ad.get("TetherStoryDays"))
