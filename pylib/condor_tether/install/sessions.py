"""`setup --sessions`: have ssh send a job's marker with each session, and have sshd show it to the daemon."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from ..client.channel import MARKER, SSHD_DROP_IN
from ..errors import TetherError
from .edits import Edit, content_of, edits_for

CLIENT = Path("/etc/ssh/ssh_config.d/50-condor-tether.conf")
SERVER = Path(SSHD_DROP_IN)
SSHRC = Path("/etc/ssh/sshrc")
RELOAD = "sshd needs a reload for this: systemctl reload sshd (ssh on Debian)."
_HEADING = "# Written by `condor-tether setup --sessions`.\n"
_TAG = b" # condor-tether\n"
_XAUTH = """\
# With this file, sshd no longer stores the cookie of X11 forwarding by itself.
if read -r protocol cookie && [ -n "$DISPLAY" ]; then
    case $DISPLAY in localhost:*) display=unix:${DISPLAY#*:} ;; *) display=$DISPLAY ;; esac
    printf 'remove %s\\nadd %s %s %s\\n' "$display" "$display" "$protocol" "$cookie" | XAUTH -q -
fi
"""


def are_set_up() -> bool:
    return SERVER.exists()


def edits(libexec: Path) -> list[Edit]:
    wrapper, sites = shlex.quote(str(libexec / "wrapper")), _without_ours(content_of(SSHRC))
    call = os.fsencode(f'[ -z "${{{MARKER}-}}" ] || {wrapper} --ssh-session </dev/null >/dev/null 2>&1') + _TAG
    if sites is None:
        xauth = shlex.quote(next(iter(_sshd_setting("xauthlocation")), "xauth"))
        sshrc = call + os.fsencode(_HEADING + _XAUTH.replace("XAUTH", xauth))
    else:
        # First, because the site's lines may end the script.
        first, newline, rest = sites.partition(b"\n")
        sshrc = first + newline + call + rest if first.startswith(b"#!") and newline else call + sites
    return [
        *edits_for(CLIENT, f"{_HEADING}SendEnv {MARKER}\n".encode()),
        *edits_for(SERVER, f"{_HEADING}AcceptEnv {MARKER}\n".encode()),
        *edits_for(SSHRC, sshrc),
    ]


def undo() -> list[Edit]:
    return [*edits_for(SSHRC, _without_ours(content_of(SSHRC))), *edits_for(SERVER, None), *edits_for(CLIENT, None)]


def check() -> None:
    """Raises TetherError unless sshd accepts its files, and both programs read ours."""
    _run(_sshd(), "-t")
    if MARKER not in _sshd_setting("acceptenv"):
        raise TetherError(f"sshd does not read {SERVER}. Put `Include {SERVER.parent}/*.conf` first in sshd_config.")
    if MARKER not in _values("sendenv", _run("ssh", "-G", "-F", "/etc/ssh/ssh_config", "localhost")):
        raise TetherError(f"ssh does not read {CLIENT}. Put `Include {CLIENT.parent}/*.conf` first in ssh_config.")


def _without_ours(content: bytes | None) -> bytes | None:
    """None if there was no file before ours. If the site has added to ours, it still needs the xauth step."""
    if content is None:
        return None
    rest = b"".join(line for line in content.splitlines(keepends=True) if not line.endswith(_TAG))
    return None if re.fullmatch(re.escape(_HEADING + _XAUTH).replace("XAUTH", ".*"), os.fsdecode(rest)) else rest


def _sshd() -> str:
    return shutil.which("sshd") or "/usr/sbin/sshd"


def _sshd_setting(name: str) -> list[str]:
    return _values(name, _run(_sshd(), "-T"))


def _values(name: str, lines: list[str]) -> list[str]:
    """OpenSSH's versions differ in the case of the names."""
    return [line.partition(" ")[2] for line in lines if line.lower().startswith(f"{name} ")]


def _run(*command: str) -> list[str]:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise TetherError(f"`{' '.join(command)}` fails: {done.stderr.strip()}")
    return done.stdout.splitlines()
