"""The prepare, update and exit hooks. Each does its own work, then becomes the site's hook."""

import posix
import sys

from .channel import ask
from .chirp import publish
from .process import become, complain, original_environment
from .site import completed, site_program, unusable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BACK_TO_IDLE = 300


def main(role: str, chain: bool = True) -> int:
    environment = original_environment()
    reply = completed(role, ask(role) or {})
    site_hook = site_program(role, reply) if chain else ""
    if role == "prepare" and (refusal := reply.get("refuse") or (not site_hook and _fault_of_the_site(reply))):
        reason = "".join(c if " " <= c <= "~" and c not in '"\\' else "?" for c in refusal)
        print(f'HookStatusCode = {BACK_TO_IDLE}\nHookStatusMessage = "{reason}"', flush=True)
        return 0
    if reply.get("attributes"):
        publish(reply["attributes"], environment)
    if site_hook:
        try:
            become([site_hook, *sys.argv[1:]], environment)  # the job ad is still unread on standard input
        except OSError as error:
            complain(f"cannot execute the site's {role} hook {site_hook!r}: {error.strerror}")
            return 1
    if sys.stdin:
        sys.stdin.buffer.read()
    return 0


def post_cmd() -> int:
    """It is no hook, so it has no ad to read and no hook of the site's to run. The daemon hands the figures over."""
    ask("exit")
    return 0


def leave(status: int) -> None:
    """The starter waits for a hook, so it skips Python's own clean-up."""
    posix._exit(status)


def _fault_of_the_site(reply: "dict[str, Any]") -> str:
    programs = reply.get("displaced", {})
    ad = sys.stdin.buffer.read().lower() if unusable(programs) else b""
    # A job that Docker runs has no wrapper. For any other container, ours finds out soon enough.
    if b"wantdocker = true" in ad or b"wantcontainer = true" in ad:
        programs.pop("wrapper", None)
    return unusable(programs) if ad else ""
