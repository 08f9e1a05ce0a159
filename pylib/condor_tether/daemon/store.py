"""The records under /run, one file each, so that a restart loses no ownership.

The cgroup of a run or an annex also carries a label that says whose it is. So the kernel is the record of last resort,
for when a file is damaged or /run was full.
"""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Optional

from .. import codec
from ..handles import CGROUP_PREFIX, Cgroup, Holding, Pid
from ..linux import cgroups, processes
from ..ownership.model.node import Node
from ..ownership.model.records import Annex, AnnexState, Attempt, Holder, Record, Run, Suspect, Usage
from ..tasks import log

FORMAT = 3
_KINDS: dict[str, type[Record]] = {"attempt": Attempt, "run": Run, "annex": Annex, "suspect": Suspect}
# Format 1 called an annex's state its fate, and had one word for the whole ending.
_FATES = {"": "open", "ending": "grace"}
_ANNEX_NAME = re.compile(rf"{CGROUP_PREFIX}(?!run_)(\w+)_([0-9]+)")


@dataclass
class _SharedLogin:
    root: Pid
    session: Optional[int]


class Store:
    def __init__(self, directory: str) -> None:
        self._directory = Path(directory)
        self._unsaved: dict[str, Record] = {}
        self._labelled: dict[str, object] = {}
        self.problem = ""

    def load(self, *parents: str) -> list[Record]:
        found = {_name(record): record for kind in _KINDS for record in self.read(kind, discard_damaged=True)}
        for parent, path in [(top, below) for top in filter(None, parents) for below in cgroups.subtree(top)]:
            # A job can make cgroups below its own, and call them what it likes.
            parts = path[len(parent) + 1 :].split("/")
            if len(parts) == 1 or (len(parts) == 2 and not parts[1].startswith(CGROUP_PREFIX)):
                with contextlib.suppress(FileNotFoundError):
                    restore(found, cgroups.at(path))
        return list(found.values())

    def read(self, kind: str, discard_damaged: bool = False) -> Iterator[Any]:
        for path in sorted(self._directory.glob(f"{kind}-*.json")):
            try:
                yield decode(kind, codec.loads(processes.read(str(path))))
            except codec.Malformed as error:
                if discard_damaged:
                    log.error("%s is damaged (%s), so its cgroup's label must do", path, error)
                    path.unlink()

    def save(self, node: Node, *records: Record) -> None:
        """Also tries again what could not be saved before."""
        for record in records:
            self.label(node, record)
        self._unsaved.update((self._path(record), record) for record in records)
        for path, record in list(self._unsaved.items()):
            try:
                with open(f"{path}.new", "wb") as file:
                    file.write(encode(record))
                os.replace(f"{path}.new", path)
            except OSError as error:
                self.problem = f"cannot save {path}: {error.strerror}"
                return
            del self._unsaved[path]
        self.problem = ""

    def label(self, node: Node, record: Record) -> None:
        for holder in node.annexes_of(record) if isinstance(record, Attempt) else [record]:
            if not isinstance(holder, Suspect):
                self._label(node, holder)

    def drop(self, record: Record) -> None:
        self._unsaved.pop(self._path(record), None)
        self._labelled.pop(record.id, None)
        with contextlib.suppress(OSError):
            os.unlink(self._path(record))

    def _path(self, record: Record) -> str:
        return f"{self._directory}/{_name(record)}.json"

    def _label(self, node: Node, holder: Holder) -> None:
        # An ended run's cgroup may be the next one's by now.
        if not (cgroup := holder.holding.cgroup) or (isinstance(holder, Run) and holder.ended):
            return
        attempt = node.attempts.get(holder.attempt)
        gist = (
            cgroup,
            [*holder.mains] if isinstance(holder, Run) else attempt and (attempt.job, attempt.lead_incarnation),
            holder.spared if isinstance(holder, Annex) else None,
        )
        if self._labelled.get(holder.id) != gist:
            with contextlib.suppress(OSError):
                cgroups.set_label(cgroup, label_for(holder, attempt))
                self._labelled[holder.id] = gist


def encode(record: Record) -> bytes:
    return codec.dumps({"v": FORMAT, **codec.fields_of(record)}).encode()


def decode(kind: str, fields: dict[str, Any]) -> Record:
    if isinstance(fate := fields.get("fate"), str):
        fields = {"state": _FATES.get(fate, fate), **fields}
    # Formats 1 and 2 had the fields of an annex's bounds among its own.
    record = codec.decode(_KINDS[kind], {"bounds": fields, **fields})
    if isinstance(record, Annex):
        _spare_shared_logins(record, fields)
    return record


def _spare_shared_logins(annex: Annex, fields: dict[str, Any]) -> None:
    """Format 2 let connections that others can use into an annex, and listed them as shared."""
    for login in [codec.decode(_SharedLogin, entry) for entry in fields.get("shared", [])]:
        annex.spared = annex.spared.following([login.root], login.session)


def label_for(holder: Holder, attempt: Attempt | None) -> bytes:
    """Only what stays true. The startd names a run again, and the lead tells how an attempt stands."""
    label: dict[str, object]
    if isinstance(holder, Run):
        label = {"run": replace(holder, holding=Holding(), attempt="", usage=Usage())}
    else:
        assert attempt
        known = Attempt(attempt.id, attempt.job, attempt.lead, attempt.lead_address, attempt.since)
        label = {"attempt": replace(known, lead_incarnation=attempt.lead_incarnation), "route": holder.route}
        label["spared"] = holder.spared
    return zlib.compress(codec.dumps({"v": FORMAT, **label}).encode(), 1)


def restore(found: dict[str, Record], cgroup: Cgroup) -> None:
    """Add what the cgroup's name and label tell, where the files do not."""
    label: dict[str, Any] = {}
    with contextlib.suppress(zlib.error, codec.Malformed):
        label = codec.loads(zlib.decompress(cgroups.label_of(cgroup)))
    with contextlib.suppress(codec.Malformed):
        if named := _ANNEX_NAME.fullmatch(os.path.basename(cgroup.path)):
            annex = found.get(name := f"annex-{named[1]}_{named[2]}")
            if not (
                isinstance(annex, Annex) and annex.holding.cgroup == cgroup and annex.state is not AnnexState.CLOSED
            ):
                annex = found[name] = Annex(named[1], int(named[2]), Holding(cgroup), label.get("route", []))
            if not annex.spared.by_lineage:
                annex.spared = codec.decode(Holding, label.get("spared", {}))
            _spare_shared_logins(annex, label)
            attempt = codec.decode(Attempt, label.get("attempt"))
            known = found.setdefault(_name(attempt), attempt)
            if isinstance(known, Attempt) and not attempt.job.enforced:
                known.job = attempt.job  # the file may be the older of the two
        elif (run := codec.decode(Run, label.get("run"))) and (cgroup.ours or processes.alive(run.starter)):
            found.setdefault(_name(run), replace(run, holding=Holding(cgroup)))


def _name(record: Record) -> str:
    return f"{type(record).__name__.lower()}-{record.id}"
