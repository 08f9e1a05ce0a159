"""Our lines in OpenSSH's files. With them ssh sends a job's marker, and sshd shows each session to the daemon."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..client.channel import MARKER
from .edits import Edit, content_of, edits_for, split_lines
from .libexec import JOB_FOLDER, TICKET_FILE

CLIENT = Path("/etc/ssh/ssh_config")
SERVER = Path("/etc/ssh/sshd_config")
DROP_IN = Path("/etc/ssh/sshd_config.d/50-condor-tether.conf")
SSHRC = Path("/etc/ssh/sshrc")
# While this file exists, setup leaves OpenSSH's files alone.
DECLINED = Path("/etc/condor/tether-no-sessions")
# Release 0.2.0 wrote this. In a user namespace ssh refuses to run if it includes a file that root owns.
CLIENT_DROP_IN = Path("/etc/ssh/ssh_config.d/50-condor-tether.conf")
VARIABLES = (MARKER, "CONDOR_TETHER_TICKET*")
ACCEPT = f"AcceptEnv {' '.join(VARIABLES)}"
CLIENT_LINES = (f"SendEnv {MARKER}", f"Include {JOB_FOLDER}/*/{TICKET_FILE.name}")
# On a line of its own, because older versions take a comment after a value for more values.
_HEADING = "# The next line was added by `condor-tether setup`.\n"
_DEEPEST = 16  # as in OpenSSH
_SSHRC_HEADING = "# Written by `condor-tether setup --sessions`.\n"
_TAG = b" # condor-tether\n"
_XAUTH = """\
# With this file, sshd no longer stores the cookie of X11 forwarding by itself.
if read -r protocol cookie && [ -n "$DISPLAY" ]; then
    case $DISPLAY in localhost:*) display=unix:${DISPLAY#*:} ;; *) display=$DISPLAY ;; esac
    printf 'remove %s\\nadd %s %s %s\\n' "$display" "$display" "$protocol" "$cookie" | XAUTH -q -
fi
"""


@dataclass(frozen=True)
class Line:
    file: Path
    number: int  # from 0, in the file without the lines that setup has added
    keyword: str  # in small letters
    values: tuple[str, ...]
    block: Line | None  # the Match line that it is under


def plan(libexec: Path, wanted: bool | None) -> list[Edit]:
    """Without a wish, the last one holds."""
    if wanted is False:
        return undo() + edits_for(DECLINED, content_of(DECLINED) or b"# Written by `condor-tether setup`.\n")
    if wanted is None and DECLINED.exists():
        return []
    return edits(libexec) + edits_for(DECLINED, None)


def edits(libexec: Path) -> list[Edit]:
    return _client_edits() + _server_edits() + _sshrc_edits(libexec)


def _client_edits() -> list[Edit]:
    """At the top, where the lines apply to every host."""
    bare = _without_added(CLIENT)
    top = re.split(r"(?im)^\s*(?:host|match)\b", os.fsdecode(bare))[0]
    shipped = [line.strip() for line in top.splitlines()]
    added = b"".join(_added(line) for line in CLIENT_LINES if line not in shipped)
    return edits_for(CLIENT, added + bare) + edits_for(CLIENT_DROP_IN, None)


def _server_edits() -> list[Edit]:
    """A Match block with an AcceptEnv of its own replaces the global list, so it needs our line too."""
    lines = server_lines()
    accepting = [line for line in lines if line.keyword == "acceptenv" and line.file != DROP_IN]
    served = {line.block for line in accepting if {*VARIABLES} <= {*line.values}}
    last_of_block = {line.block: line for line in accepting if line.block and line.block not in served}
    places = {(line.file, line.number) for line in last_of_block.values()}
    patterns = [pattern for line in lines if not line.block for pattern in _included(line)]
    by_drop_in = None not in served and any(fnmatch.fnmatchcase(str(DROP_IN), pattern) for pattern in patterns)
    if None not in served and not by_drop_in:
        places.add((SERVER, 0))
    edits = [] if None in served else edits_for(DROP_IN, _added(ACCEPT) if by_drop_in else None)
    for file in _site_files(lines):
        parts = enumerate(split_lines(_without_added(file)) or [b""])
        edits += edits_for(file, b"".join(_added(ACCEPT) * ((file, number) in places) + part for number, part in parts))
    return edits


def _sshrc_edits(libexec: Path) -> list[Edit]:
    wrapper, sites = shlex.quote(str(libexec / "wrapper")), _sites_sshrc(content_of(SSHRC))
    call = os.fsencode(f"{wrapper} --ssh-session </dev/null >/dev/null 2>&1") + _TAG
    if sites is None:
        named = [path for line in server_lines() if line.keyword == "xauthlocation" for path in line.values]
        xauth = shlex.quote(named[0] if named else "/usr/bin/xauth")
        return edits_for(SSHRC, call + os.fsencode(_SSHRC_HEADING + _XAUTH.replace("XAUTH", xauth)))
    # First, because the site's lines may end the script.
    first, newline, rest = sites.partition(b"\n")
    return edits_for(SSHRC, first + newline + call + rest if first.startswith(b"#!") and newline else call + sites)


def _sites_sshrc(content: bytes | None) -> bytes | None:
    """None if there was no file before ours. If the site has added to ours, it still needs the xauth step."""
    if content is None:
        return None
    rest = b"".join(line for line in content.splitlines(keepends=True) if not line.endswith(_TAG))
    return None if re.fullmatch(re.escape(_SSHRC_HEADING + _XAUTH).replace("XAUTH", ".*"), os.fsdecode(rest)) else rest


def undo() -> list[Edit]:
    """Also of lines that were shipped by hand."""
    edits = edits_for(SSHRC, _sites_sshrc(content_of(SSHRC)))
    edits += edits_for(DROP_IN, None) + edits_for(CLIENT_DROP_IN, None)
    ours = [os.fsencode(line.strip()) for line in (_HEADING, ACCEPT, *CLIENT_LINES)]
    for file in filter(Path.exists, [CLIENT, *_site_files(server_lines())]):
        edits += edits_for(file, b"".join(line for line in split_lines(file.read_bytes()) if line.strip() not in ours))
    return edits


def written_at() -> float:
    """When the last file that has our line for sshd was written, or 0. A time in the future tells nothing."""
    files = {line.file for line in server_lines()} | {SERVER, DROP_IN}
    times = [file.stat().st_mtime for file in files if os.fsencode(VARIABLES[1]) in (content_of(file) or b"")]
    return max((when for when in times if when <= time.time()), default=0)


def server_lines() -> list[Line]:
    """In the order in which sshd reads them."""
    return list(_scan(SERVER, None, 0))


def _scan(file: Path, block: Line | None, depth: int) -> Iterator[Line]:
    for number, text in enumerate(split_lines(_without_added(file))):
        if not (found := re.match(r"\s*(\w+)[\s=]+(.*)", os.fsdecode(text))):
            continue
        values = tuple(quoted or plain for quoted, plain in re.findall(r'"([^"]*)"|#.*|(\S+)', found[2]))
        yield (line := Line(file, number, found[1].lower(), values, block))
        if line.keyword == "match":
            block = line
        for pattern in _included(line) if depth < _DEEPEST else ():
            for name in filter(os.path.isfile, sorted(glob.glob(pattern))):
                yield from _scan(Path(name), block, depth + 1)


def _included(line: Line) -> list[str]:
    return [str(SERVER.parent / value) for value in line.values if value and line.keyword == "include"]


def _site_files(lines: list[Line]) -> list[Path]:
    return [file for file in dict.fromkeys([SERVER, *(line.file for line in lines)]) if file != DROP_IN]


def _added(line: str) -> bytes:
    return os.fsencode(f"{_HEADING}{line}\n")


def _without_added(file: Path) -> bytes:
    content = content_of(file) or b""
    for line in (ACCEPT, *CLIENT_LINES):
        content = content.replace(_added(line), b"")
    return content
