"""Find the site's own hook, which must run whether or not the daemon answers.

HTCondor's config is never asked: a hook runs as the job's user, whose own config file would count too.
"""

import posix
import time

from .process import read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Optional

# Root writes it. A line for each role, "ROLE PATH", in which the path is empty if the site has no such program.
SITE_FILE = "/var/lib/condor-tether/site-programs"
ROLES = ("wrapper", "prepare", "update", "exit")
# A new node or release gets the file when its daemon starts.
TRIES, PAUSE = 100, 0.1


def completed(role: str, reply: "dict[str, Any]") -> "dict[str, Any]":
    """The daemon's reply, with what the file says of the site's programs if the daemon has not told."""
    if "chain" in reply:
        return reply
    for _ in range(TRIES):
        if programs := _recorded():
            displaced = {other: path for other, path in programs.items() if path and other != "prepare"}
            return {**reply, "chain": programs[role], "displaced": displaced}
        time.sleep(PAUSE)
    return {"refuse": f"the site's wrapper and hooks are not known: cannot read {SITE_FILE}", **reply}


def _recorded() -> "Optional[dict[str, str]]":
    try:
        lines = read_file(SITE_FILE).decode(errors="surrogateescape").split("\n")[:-1]
        found = dict(line.split(" ", 1) for line in lines)
        return {role: found[role] for role in ROLES}
    except (OSError, ValueError, KeyError):
        return None


def site_program(role: str, reply: "Optional[dict[str, Any]]") -> str:
    """The program to chain to, or "" if the site has none."""
    path = str((reply or {}).get("chain", ""))
    ours = __file__.rpartition("/lib/")[0] + "/" + role
    return "" if path == ours else path


def unusable(programs: "dict[str, str]") -> str:
    """A starter checks these before it starts a job, but sees only ours in their place."""
    for role, path in programs.items():
        if not posix.access(path, posix.X_OK):
            return f"the site's {role} program {path} cannot be executed on this node"
        folder = path.rpartition("/")[0] or "/"
        if role != "wrapper" and (posix.stat(path).st_mode | posix.stat(folder).st_mode) & 0o002:
            return f"the site's {role} program {path} or its folder is writable by everyone"
    return ""
