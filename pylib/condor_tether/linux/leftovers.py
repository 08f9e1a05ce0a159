"""Find what outlives a job's processes: IPC objects and named network namespaces."""

from __future__ import annotations

from ..handles import Holding, IpcObject
from . import holdings, ipc, namespaces

Held = tuple[list[IpcObject], list[str]]  # with the names of network namespaces
PEEK_SECONDS = 0.1


def ipc_of(uid: int) -> list[IpcObject]:
    return ipc.owned_by(uid)


def held_by(holding: Holding, uid: int, older: list[IpcObject]) -> Held:
    """Only the living can show what they hold. What the user had before the annex was made is not the job's."""
    before = set(older)
    new = [found for found in ipc.owned_by(uid) if found not in before]
    objects = ipc.used_by(holdings.numbers(holding), new, PEEK_SECONDS) if new else []
    used = namespaces.foreign(holdings.numbers(holding)) if (named := namespaces.named()) else {}
    return objects, [named[namespace] for namespace in used if namespace in named]


def still_there(objects: list[IpcObject], uid: int) -> dict[IpcObject, bool]:
    """Each with whether some process may still use it."""
    left = set(ipc.owned_by(uid))
    return {found: ipc.in_use(found, uid) for found in objects if found in left}
