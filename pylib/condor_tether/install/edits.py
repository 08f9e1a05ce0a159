"""Changes to files that can be shown, made and taken back."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import TetherError


@dataclass(frozen=True)
class Edit:
    """A content of None means no file."""

    path: Path
    before: bytes | None
    after: bytes | None
    mode: int | None = None  # by default the file keeps its own

    def __str__(self) -> str:
        return f"{'Wrote' if self.before is None else 'Removed' if self.after is None else 'Edited'} {self.path}."

    def diff(self) -> list[str]:
        old, new = (os.fsdecode(content or b"").splitlines() for content in (self.before, self.after))
        lines = difflib.unified_diff(old, new, str(self.path), str(self.path), n=1, lineterm="")
        return list(lines) or [f"Would change {self.path}."]


def content_of(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def edits_for(path: Path, after: bytes | None, mode: int | None = None) -> list[Edit]:
    """The edit that gives a file this content, unless it has it already."""
    before = content_of(path)
    right_mode = mode is None or (before is not None and path.stat().st_mode & 0o7777 == mode)
    return [] if before == after and right_mode else [Edit(path, before, after, mode)]


@contextlib.contextmanager
def applied(edits: Sequence[Edit]) -> Iterator[None]:
    """Make the edits, and take them all back if one of them or the body fails."""
    with contextlib.ExitStack() as way_back:
        for edit in edits:
            if content_of(edit.path) != edit.before:
                raise TetherError(f"{edit.path} changed while setup ran. Run setup again.")
            for folder in reversed(edit.path.parents):
                if not folder.exists():
                    folder.mkdir()
                    way_back.callback(shutil.rmtree, folder, ignore_errors=True)
                    folder.chmod(0o755)
            _put(edit.path, edit.after, edit.mode)
            way_back.callback(_put, edit.path, edit.before, edit.mode)
        yield
        way_back.pop_all()


def _put(path: Path, content: bytes | None, mode: int | None) -> None:
    """Replace a file in one step, so that sshd and HTCondor never read half of it. A symlink stays one."""
    path = path.resolve()
    try:
        if content is None:
            path.unlink(missing_ok=True)
            return
        # HTCondor skips a config file whose name starts with a dot.
        descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                os.chmod(draft, 0o644)
                if path.exists():
                    os.chown(draft, path.stat().st_uid, path.stat().st_gid)
                    shutil.copystat(path, draft)  # with the SELinux label
                if mode is not None:
                    os.chmod(draft, mode)
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise TetherError(f"cannot write {path}: {error.strerror}. Make it writable, and run setup again.") from None


def split_lines(content: bytes) -> list[bytes]:
    """Lines with their ends. Only LF ends one: to PAM, CR is a letter."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def with_text(content: bytes, number: int, text: str) -> bytes:
    """Put in before the line with that number. A file that has no final newline gets none."""
    lines = split_lines(content)
    if number >= len(lines) and content and not content.endswith(b"\n"):
        return content + b"\n" + os.fsencode(text)
    return b"".join([*lines[:number], os.fsencode(text) + b"\n", *lines[number:]])


def without_lines(content: bytes, numbers: Collection[int]) -> bytes:
    lines = split_lines(content)
    kept = b"".join(line for number, line in enumerate(lines) if number not in numbers)
    # The reverse of appending to a file that has no final newline.
    return kept if content.endswith(b"\n") or len(lines) - 1 not in numbers else kept.removesuffix(b"\n")
