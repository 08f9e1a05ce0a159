"""Have ssh send a job's marker with each session, and have sshd show each session to the daemon."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from . import listeners, ssh_config
from .edits import Edit, content_of, edits_for

SSHRC = Path("/etc/ssh/sshrc")
# While this file exists, setup leaves OpenSSH's files alone.
DECLINED = Path("/etc/condor/tether-no-sessions")
_HEADING = "# Written by `condor-tether setup --sessions`.\n"
_TAG = b" # condor-tether\n"
_XAUTH = """\
# With this file, sshd no longer stores the cookie of X11 forwarding by itself.
if read -r protocol cookie && [ -n "$DISPLAY" ]; then
    case $DISPLAY in localhost:*) display=unix:${DISPLAY#*:} ;; *) display=$DISPLAY ;; esac
    printf 'remove %s\\nadd %s %s %s\\n' "$display" "$display" "$protocol" "$cookie" | XAUTH -q -
fi
"""


def plan(libexec: Path, wanted: bool | None) -> list[Edit]:
    """Without a wish, the last one holds."""
    if wanted is False:
        return undo() + edits_for(
            DECLINED, content_of(DECLINED) or b"# Written by `condor-tether setup --no-sessions`.\n"
        )
    if wanted is None and DECLINED.exists():
        return []
    return edits(libexec) + edits_for(DECLINED, None)


def edits(libexec: Path) -> list[Edit]:
    return ssh_config.client_edits() + ssh_config.server_edits() + _sshrc_edits(libexec)


def undo() -> list[Edit]:
    return edits_for(SSHRC, _without_ours(content_of(SSHRC))) + ssh_config.undo()


def reload_sshd(made: list[Edit]) -> bool:
    """Return whether any sshd had to take up the edits, or an earlier change to our line."""
    others = (SSHRC, DECLINED, ssh_config.CLIENT, ssh_config.CLIENT_DROP_IN)
    if any(edit.path not in others for edit in made):
        behind = listeners.ours()
    else:
        behind = [] if DECLINED.exists() else listeners.outdated()
    listeners.reload(behind)
    return bool(behind)


def _sshrc_edits(libexec: Path) -> list[Edit]:
    wrapper, sites = shlex.quote(str(libexec / "wrapper")), _without_ours(content_of(SSHRC))
    call = os.fsencode(f"{wrapper} --ssh-session </dev/null >/dev/null 2>&1") + _TAG
    if sites is None:
        named = [path for line in ssh_config.server_lines() if line.keyword == "xauthlocation" for path in line.values]
        xauth = shlex.quote(named[0] if named else "/usr/bin/xauth")
        return edits_for(SSHRC, call + os.fsencode(_HEADING + _XAUTH.replace("XAUTH", xauth)))
    # First, because the site's lines may end the script.
    first, newline, rest = sites.partition(b"\n")
    return edits_for(SSHRC, first + newline + call + rest if first.startswith(b"#!") and newline else call + sites)


def _without_ours(content: bytes | None) -> bytes | None:
    """None if there was no file before ours. If the site has added to ours, it still needs the xauth step."""
    if content is None:
        return None
    rest = b"".join(line for line in content.splitlines(keepends=True) if not line.endswith(_TAG))
    return None if re.fullmatch(re.escape(_HEADING + _XAUTH).replace("XAUTH", ".*"), os.fsdecode(rest)) else rest
