"""Share bounded room among users, so that whoever has too much loses only what is their own."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Callable, TypeVar

T = TypeVar("T")


def in_turns(items: Iterable[T], owner_of: Callable[[T], str], size_of: Callable[[T], int] = lambda _: 1) -> list[T]:
    """Each owner's keep their order. Wherever the list is cut, those who lose something have had equal room."""
    used: Counter[str] = Counter()

    def room_needed(item: T) -> int:
        used[owner_of(item)] += size_of(item)
        return used[owner_of(item)]

    return sorted(items, key=room_needed)


def greediest(owners: Iterable[str]) -> str:
    return Counter(owners).most_common(1)[0][0]


def largest_share(needs: Collection[int], room: int) -> float:
    """What each may have, if what the modest ones leave goes to the others in equal parts."""
    for served, need in enumerate(sorted(needs)):
        if need > (share := room / (len(needs) - served)):
            return share
        room -= need
    return math.inf
