"""What an ssh client's command line asks for, and how far the client has got."""

from __future__ import annotations

import getopt
import os
from collections import Counter
from typing import NamedTuple

from . import processes

_OPTIONS = "1246ab:c:e:fgi:kl:m:no:p:qstvxAB:CD:E:F:GI:J:KL:MNO:P:Q:R:S:TVw:W:XYy"
_NO_SESSION = {"-G", "-N", "-O", "-Q", "-V", "-W"}


class Wish(NamedTuple):
    host: str = ""  # on which it wants a session
    terminal: bool = False
    tunnel_to: str = ""  # as the process that `ssh -J` starts
    forks: bool = False  # once it has connected


def wish_of(arguments: list[str]) -> Wish:
    """Options may also follow the destination."""
    try:
        before, rest = getopt.getopt(arguments[1:], _OPTIONS)
        options = dict(before + ([] if "--" in arguments[: -len(rest)] else getopt.getopt(rest[1:], _OPTIONS)[0]))
    except getopt.GetoptError:
        return Wish()
    if not rest or _NO_SESSION & options.keys():
        return Wish(tunnel_to=options.get("-W", "").rpartition(":")[0].strip("[]"))
    host = rest[0].rpartition("@")[2]
    if rest[0].startswith("ssh://"):
        host = host.removeprefix("ssh://").rstrip("/").partition(":")[0]
    return Wish(host, "-t" in options, forks="-f" in options)


def connecting(wishes: dict[int, Wish], everyone: list[int]) -> set[int]:
    """Those that have not yet asked for a session. `everyone` has the user's other ssh processes too."""
    files = {number: processes.files_beyond_stderr(number) for number in everyone}
    holders = Counter(name for names in files.values() for name in names)

    def has_asked(number: int) -> bool:
        # ssh copies its stderr for the session. With -f it then becomes a daemon, and closes the original.
        if processes.link(number, "fd/2") in files[number] or (wishes[number].forks and _leads_a_session(number)):
            return True
        # A master's client has no connection, or shares one with the master that it has just forked.
        rows = processes.read(f"/proc/{number}/net/unix").splitlines()[1:]
        local = files[number] & {f"socket:[{int(fields[6])}]" for row in rows if _is_row(fields := row.split())}
        connection = {name for name in files[number] - local if name.startswith(("socket:", "pipe:"))}
        return bool(local) and all(holders[name] > 1 for name in connection)

    return {number for number, wish in wishes.items() if wish.host and not has_asked(number)}


def _is_row(fields: list[bytes]) -> bool:
    """A socket's path can hold a line break."""
    return len(fields) > 6 and fields[6].isdigit()


def _leads_a_session(number: int) -> bool:
    try:
        return os.getsid(number) == number
    except ProcessLookupError:
        return False
