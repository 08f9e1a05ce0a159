"""The PAM helper: have this login attributed before any of the user's code runs."""

import posix

from .channel import ask

NOBODY = 65534


def main() -> int:
    if posix.environ.get(b"PAM_TYPE") != b"open_session":
        return 0
    reply = ask(
        "login",
        user=posix.environ.get(b"PAM_USER", b"").decode(errors="surrogateescape"),
        connection=posix.environ.get(b"SSH_CONNECTION", b"").decode(errors="surrogateescape"),
    )
    if reply and reply.get("hold_session") and posix.fork() == 0:
        _hold_session(reply["hold_session"])
    return 0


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
