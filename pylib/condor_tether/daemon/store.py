"""The ledger under /run, one file a record, so that a restart loses no ownership."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Union

from .. import codec
from ..ownership.ledger import Ledger
from ..ownership.records import Annex, Attempt, Run
from ..tasks import log

FORMAT = 1
Record = Union[Run, Attempt, Annex]


class Store:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._unsaved: dict[str, Record] = {}
        self.problem = ""

    def load(self, ledger: Ledger) -> None:
        self._directory.mkdir(mode=0o700, exist_ok=True)
        ledger.attempts = {record.id: record for record in self._read(Attempt)}
        ledger.runs = {run.id: run for run in self._read(Run) if run.attempt in ("", *ledger.attempts)}
        ledger.annexes = {annex.id: annex for annex in self._read(Annex) if annex.attempt in ledger.attempts}

    def save(self, *records: Record) -> None:
        """Also tries again what could not be saved before."""
        self._unsaved.update((self._path(record), record) for record in records)
        for path, record in list(self._unsaved.items()):
            try:
                with open(f"{path}.new", "wb") as file:
                    file.write(codec.dumps({"v": FORMAT, **vars(record)}).encode())
                os.replace(f"{path}.new", path)
            except OSError as error:
                self.problem = f"cannot save {path}: {error.strerror}"
                return
            del self._unsaved[path]
        self.problem = ""

    def drop(self, record: Record) -> None:
        self._unsaved.pop(self._path(record), None)
        with contextlib.suppress(OSError):
            os.unlink(self._path(record))

    def _path(self, record: Record) -> str:
        return f"{self._directory}/{type(record).__name__.lower()}-{record.id}.json"

    def _read(self, kind: type[codec.T]) -> list[codec.T]:
        records = []
        for path in self._directory.glob(f"{kind.__name__.lower()}-*.json"):
            try:
                records.append(codec.decode(kind, codec.loads(path.read_bytes())))
            except (OSError, codec.Malformed) as error:
                log.error("passing over %s: %s", path, error)
        return records
