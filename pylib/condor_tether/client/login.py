"""Announce a login from behind the pam_exec line. To deny it, the daemon ends its sshd."""

import posix
import time

from .channel import DOWN_SINCE, exchange, switched_off

# A restart takes about 2 s, and longer on a node whose cores are all taken.
RESTART_SECONDS = 10


def main() -> int:
    if posix.environ.get(b"PAM_TYPE") != b"open_session" or posix.environ.get(b"PAM_USER") == b"root":
        return 0
    user = posix.environ.get(b"PAM_USER", b"").decode(errors="surrogateescape")
    connection = posix.environ.get(b"SSH_CONNECTION", b"").decode(errors="surrogateescape")
    give_up = time.monotonic() + RESTART_SECONDS
    while not switched_off() and time.monotonic() < give_up:
        try:
            exchange("login", user=user, connection=connection)
        except OSError as error:
            if isinstance(error, ConnectionError) and _may_be_restarting():
                time.sleep(0.1)
                continue
        break
    return 0


def _may_be_restarting() -> bool:
    """What a missed login detaches cannot be traced later, so a restart is worth waiting for. A long outage is not."""
    try:
        posix.close(posix.open(DOWN_SINCE, posix.O_CREAT | posix.O_RDONLY, 0o600))
        return abs(time.time() - posix.stat(DOWN_SINCE).st_mtime) < RESTART_SECONDS
    except OSError:
        return False
