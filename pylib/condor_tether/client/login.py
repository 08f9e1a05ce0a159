"""The PAM helper's slower way, by the socket, and the placeholder that stays in a login's logind session."""

import posix
import sys
import time

from .channel import DOWN_SINCE, exchange, switched_off

NOBODY = 65534
# A restart takes about 2 s, and longer on a node whose cores are all taken.
RESTART_SECONDS = 10


def main() -> int:
    if sys.argv[1:2] == ["--hold-session"]:
        _hold_session(sys.argv[2])
    if posix.environ.get(b"PAM_TYPE") != b"open_session":
        return 0
    user = posix.environ.get(b"PAM_USER", b"").decode(errors="surrogateescape")
    connection = posix.environ.get(b"SSH_CONNECTION", b"").decode(errors="surrogateescape")
    give_up = time.monotonic() + RESTART_SECONDS
    while not switched_off() and time.monotonic() < give_up:
        try:
            annex = exchange("login", user=user, connection=connection).get("hold_session")
        except OSError as error:
            if isinstance(error, ConnectionError) and _may_be_restarting():
                time.sleep(0.1)
                continue
            break
        if annex and posix.fork() == 0:
            _hold_session(annex)
        break
    return 0


def _may_be_restarting() -> bool:
    """What a missed login detaches cannot be traced later, so a restart is worth waiting for. A long outage is not."""
    try:
        posix.close(posix.open(DOWN_SINCE, posix.O_CREAT | posix.O_RDONLY, 0o600))
        return abs(time.time() - posix.stat(DOWN_SINCE).st_mtime) < RESTART_SECONDS
    except OSError:
        return False


def _hold_session(annex: str) -> None:
    """Stay in the logind session that sshd has just left, for as long as the annex holds a process.

    logind forgets a closed session whose scope is empty, and then removes the user's IPC objects and /run/user.
    """
    import select

    posix.setsid()
    posix.closerange(0, 1024)  # pam_exec waits until its pipe is closed
    posix.chdir("/")
    try:
        events = posix.open(annex + "/cgroup.events", posix.O_RDONLY)
        posix.setgroups([])
        posix.setgid(NOBODY)
        posix.setuid(NOBODY)
        changes = select.poll()
        changes.register(events, select.POLLPRI)
        while b"populated 1" in posix.pread(events, 256, 0):
            changes.poll(60_000)
    finally:
        posix._exit(0)
