"""A small summary of each node's part in an attempt, for the job's own ad, which has the same readers as its Cmd.

It names the programs. What anyone may read has only their numbers: each one's position in its node's list.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Mapping
from itertools import chain

from .. import codec
from ..ownership.model.records import Usage
from . import job_lookup, packing
from .chirp import LONGEST

ATTRIBUTE = "TetherByNode"
Programs = dict[tuple[str, str], dict[int, str]]  # by attempt and node, then by number


def pack(attempt: str, by_node: Mapping[str, Usage]) -> str:
    """As many of the first nodes as have room."""
    return _pack(attempt, tuple((node, usage.seen_programs) for node, usage in by_node.items() if usage.seen_programs))


@functools.lru_cache(256)  # it is asked for at every sample, and seldom changes
def _pack(attempt: str, nodes: tuple[tuple[str, tuple[str, ...]], ...]) -> str:
    lines = ({"node": node, "programs": programs} for node, programs in nodes)
    return packing.pack(chain([{"attempt": attempt}], lines), LONGEST)[0] if nodes else ""


def programs_in(packed: object) -> Programs:
    """A job can write anything there, and then has no names."""
    with contextlib.suppress(codec.Malformed, ValueError, KeyError, TypeError):
        if isinstance(packed, str) and len(packed) <= LONGEST:
            heading, *nodes = packing.unpack(packed, 100 * LONGEST)
            return {(heading["attempt"], it["node"]): dict(enumerate(map(str, it["programs"]))) for it in nodes}
    return {}


def programs_of(jobs: Collection[tuple[str, str]], since: float) -> dict[tuple[str, str], Programs]:
    """By schedd and job id, as far as the schedds tell the caller."""
    ads = job_lookup.job_ads(jobs, since, [f"Chirp{ATTRIBUTE}"])
    return {job: programs_in(ads.get(job, {}).get(f"Chirp{ATTRIBUTE}")) for job in jobs}
