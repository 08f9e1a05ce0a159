"""Find what outlives a job's processes: IPC objects and named network namespaces."""

from __future__ import annotations

from ..handles import Holding, IpcObject
from . import holdings, ipc, namespaces, processes

# The kill signal does not wait longer than this for a look into the processes.
PEEK_SECONDS = 0.1


def ipc_of(uid: int) -> list[IpcObject]:
    return ipc.owned_by(uid)


def held_by(holding: Holding, uid: int, older: list[IpcObject]) -> tuple[list[IpcObject], list[str]]:
    """Only the living can show what they hold. What the user had before the annex was made is not the job's."""
    before = set(older)
    new = [found for found in ipc.owned_by(uid) if found not in before]
    objects = ipc.used_by(holdings.numbers(holding), new, PEEK_SECONDS) if new else []
    return objects, list(namespaces.foreign(holdings.numbers(holding))) if namespaces.pins() else []


def still_there(objects: list[IpcObject], uid: int) -> dict[IpcObject, bool]:
    """Each with whether some process may still use it."""
    left = set(ipc.owned_by(uid))
    return {found: ipc.in_use(found, uid) for found in objects if found in left}


def abandoned(names: list[str], since: float) -> list[namespaces.Pin]:
    """Those of the namespaces that were named after `since`, and that nobody is in now."""
    pins = [pin for pin in namespaces.pins() if pin.namespace in names and pin.made >= since]
    occupied = namespaces.foreign(processes.numbers()) if pins else {}
    return [pin for pin in pins if pin.namespace not in occupied]
