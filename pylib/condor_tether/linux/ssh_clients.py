"""What an ssh client's command line asks for."""

from __future__ import annotations

import getopt
from typing import NamedTuple

_OPTIONS = "1246ab:c:e:fgi:kl:m:no:p:qstvxAB:CD:E:F:GI:J:KL:MNO:P:Q:R:S:TVw:W:XYy"
_NO_SESSION = {"-G", "-N", "-O", "-Q", "-V", "-W"}


class Wish(NamedTuple):
    host: str = ""  # on which it wants a session
    terminal: bool = False
    tunnel_to: str = ""  # as the process that `ssh -J` starts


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
    return Wish(host, "-t" in options)
