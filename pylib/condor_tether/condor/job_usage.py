"""What a job has requested and used, in all and on each node, over all of its attempts, in one attribute of its ad.

Each attempt's lead adds its figures to those that the job came with. The daemon writes them, and `usage` reads them.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

from ..ownership.model.records import Job, Usage, host_of
from .chirp import LONGEST

ATTRIBUTE = "TetherUsageByNode"
MOST_NODES = 50  # more never have room


class Share(NamedTuple):
    """The total has no node."""

    node: str = ""
    nodes: float = 0  # how many of the latest attempt's it stands for
    cores: float = 0  # requested, like the memory
    memory_mb: float = 0
    seconds: float = 0  # in the ad, only those of earlier attempts
    cpu_seconds: float = 0
    ssh_seconds: float = 0
    peak_mb: float = 0

    def after(self, earlier: Share) -> Share:
        sums = {name: getattr(self, name) + getattr(earlier, name) for name in self._fields if "seconds" in name}
        return self._replace(**sums, peak_mb=max(self.peak_mb, earlier.peak_mb))


def with_attempt(earlier: str, job: Job, by_node: Mapping[str, Usage]) -> str:
    """`by_node` begins with the lead, whose request stands for that of each slot in which no run has been seen."""
    slots, lead = Counter(map(host_of, job.slots)), next(iter(by_node.values()))
    latest = []
    for node in {**by_node, **slots}:
        usage = by_node.get(node, Usage())
        unseen = max(slots[node] - usage.slots, 0) / max(lead.slots, 1)
        cores = usage.requested_cores + unseen * lead.requested_cores
        memory = usage.requested_mb + unseen * lead.requested_mb
        used = usage.cpu_seconds, usage.ssh_seconds, usage.peak_memory / 2**20
        latest.append(Share(name_of(node, job.slots[0]), 1, cores, memory, 0, *used))
    total = Share("", *map(sum, zip(*(share[1:] for share in latest))))
    shares = {share.node: share for share in (total, *latest)}
    for it in _parse(earlier):
        shares[it.node] = shares[it.node].after(it) if it.node in shares else it._replace(nodes=0)
    return as_text([*shares.values()])


def name_of(slot: str, lead: str) -> str:
    """Without the lead's domain."""
    return host_of(slot).removesuffix("." + host_of(lead).partition(".")[2])


def as_text(shares: list[Share]) -> str:
    """Where not all nodes have room, it keeps those that stand out: the fullest, and then the idlest."""
    total, *nodes = shares
    fullest = max(nodes, key=lambda it: it.peak_mb / max(it.memory_mb, 1), default=None)
    nodes.sort(key=lambda it: (it is not fullest, it.cpu_seconds / max(it.cores, 1)))
    rows = [
        ":".join([node, *(f"{round(it, 2):g}" for it in figures)]) for node, *figures in (total, *nodes[:MOST_NODES])
    ]
    return ",".join(row for row, length in zip(rows, accumulate(len(row) + 1 for row in rows)) if length <= LONGEST)


def so_far(text: str, counted: Share) -> list[Share]:
    """The total, and then the nodes. `counted` is HTCondor's own account of the job, with its node if it has but one.

    That tells how long the latest attempt lasted. It also has what a job used in its one slot since our last sample.
    """
    shares = _parse(text) or [Share(node, *counted[1:4]) for node in dict.fromkeys(["", counted.node])]
    total = shares[0]
    lasted, missed = max(counted.seconds - total.seconds, 0), max(counted.cpu_seconds - total.cpu_seconds, 0)
    shares = [it.after(Share(seconds=lasted)) if it.nodes else it for it in shares]
    unsampled = Share(cpu_seconds=missed, peak_mb=counted.peak_mb)
    return [it.after(unsampled) if it.nodes == total.nodes else it for it in shares]


def _parse(text: str) -> list[Share]:
    """A job can write anything there, and then has only HTCondor's figures."""
    with contextlib.suppress(ValueError, TypeError):
        rows = [row.split(":") for row in text.split(",")] if len(text) <= LONGEST and text.startswith(":") else []
        shares = [Share(node, *map(float, figures)) for node, *figures in rows]
        if all(it == 0 or 0.01 <= it < 1e15 for share in shares for it in share[1:]):
            return shares
    return []
