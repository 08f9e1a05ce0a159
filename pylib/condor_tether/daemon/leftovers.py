"""What outlives a job's processes: IPC objects and named network namespaces."""

from __future__ import annotations

import contextlib
from typing import Callable

from ..linux import ipc, namespaces, processes
from ..ownership.records import Annex, Attempt
from ..tasks import offload
from .listing import LISTED
from .node import Node

# The kill signal does not wait longer than this for a look into the processes.
PEEK_SECONDS = 0.1


class Leftovers:
    def __init__(self, node: Node, annex: Annex, attempt: Attempt) -> None:
        self._node, self._attempt, self._uid = node, attempt, annex.uid
        self._older = set(annex.older_ipc)
        self._held: list[ipc.Object] = []

    def note(self, numbers: Callable[[], list[int]]) -> None:
        """Only the living can show what they hold. What the user had before the annex was opened is not the job's."""
        if new := [found for found in ipc.owned_by(self._uid) if found not in self._older]:
            self._held = ipc.used_by(numbers(), new, PEEK_SECONDS)
        if namespaces.pins():
            self._attempt.namespaces = sorted({*self._attempt.namespaces, *namespaces.foreign(numbers())})

    async def clear(self) -> None:
        if self._held and (objects := await offload(self._clear_ipc)):
            removed = sum(entry["removed"] is True for entry in objects)
            self._node.journal.note("ipc", self._attempt, count=len(objects), removed=removed, objects=objects[:LISTED])

    def _clear_ipc(self) -> list[dict[str, object]]:
        left, objects = set(ipc.owned_by(self._uid)), []
        for found in filter(left.__contains__, self._held):
            entry = {"kind": found.kind, "name": found.name, "in_use": ipc.in_use(found, self._uid), "removed": False}
            if self._node.settings.remove_ipc and not entry["in_use"]:
                with contextlib.suppress(OSError):
                    ipc.remove(found)
                    entry["removed"] = True
            objects.append(entry)
        return objects


async def clear_namespaces(node: Node, attempt: Attempt) -> None:
    """Those that were named during the attempt, that its processes were in, and that nobody is in now."""
    pins = [pin for pin in namespaces.pins() if pin.namespace in attempt.namespaces and pin.made >= attempt.since]
    occupied = await offload(lambda: namespaces.foreign(processes.numbers())) if pins else {}
    for pin in pins:
        if pin.namespace not in occupied and node.enforcing(attempt.job):
            with contextlib.suppress(OSError):
                await offload(namespaces.unpin, pin)
                node.journal.note("namespace-removed", attempt, name=pin.name)
