"""Recognise the system sshd's logins among the processes."""

from __future__ import annotations

import psutil

from ..handles import Pid
from . import processes, sockets
from .processes import Process
from .sockets import Connection

NAMES = ("sshd", "sshd-session")


def is_privileged(process: Process) -> bool:
    """Any user can take the name, but not with a real uid of 0 and a binary of that name. One that exits has none."""
    if process.name not in NAMES or processes.real_uid(process.pid.number) != 0:
        return False
    return processes.executable_name(process.pid.number) in (*NAMES, "")


def login_above(process: Process) -> Process | None:
    """The root process of the login, if this is the sshd that it forked for the user."""
    if process.name not in NAMES or not processes.real_uid(process.pid.number):
        return None
    parent = next(processes.ancestors(process), None)
    return parent if parent and is_privileged(parent) else None


def connection_of(root: Process) -> Connection | None:
    try:
        process = psutil.Process(root.pid.number)
        held = getattr(process, "net_connections", None) or process.connections  # its name in EL9's psutil 5.8
        found = {(*end.raddr, *end.laddr) for end in held("tcp") if end.status == psutil.CONN_ESTABLISHED}
    except psutil.Error:
        return None
    # PAM modules keep connections of their own, to LDAP for one. The login's is the one that sshd accepted.
    if len(found) > 1:
        ports = sockets.listening(root.pid.number).values()
        found = {ends for ends in found if ends[3] in ports}
    return Connection.parse(" ".join(map(str, found.pop()))) if len(found) == 1 else None


def session_above(caller: Process) -> tuple[Process | None, Process | None]:
    """For what `sshrc` has started: the session's process, and its login's root unless that has exited.

    A session is the child of the sshd that runs as the user. Once it runs its command, it has that one's name.
    """
    line = list(processes.ancestors(caller))
    for below, above in zip(line, line[1:]):
        if root := login_above(above):
            return (below, root) if below.name in NAMES else (None, None)
    # Listed again, since the connection's sshd may have exited just now.
    orphans = [process for process in processes.ancestors(caller) if process.name in NAMES]
    return (orphans[0], None) if len(orphans) == 1 else (None, None)


def still_connected(sessions: list[Pid]) -> list[Pid]:
    """Of one login's, those whose output still leads to sshd. That closes it when the session's client is gone."""
    found = [(it, next(processes.ancestors(it), None)) for it in filter(None, map(processes.find, sessions))]
    attached = [(session, parent) for session, parent in found if parent and login_above(parent)]
    if not attached:
        return []
    processes.await_sleep(attached[0][1].pid)
    held = set(processes.open_files(attached[0][1].pid.number))
    outputs = {session.pid: processes.link(session.pid.number, "fd/1") for session, _ in attached}
    return [pid for pid, output in outputs.items() if output in held or _is_open_terminal(output)]


def _is_open_terminal(name: str) -> bool:
    return name.startswith("/dev/pts/") and not name.endswith(" (deleted)")


def has_session(root: Pid) -> bool:
    below = processes.descendants([root], processes.everyone())
    return any(process.pid != root and process.parent != root.number for process in below)


def root_above(process: Process) -> Process | None:
    """The root process of the login that this one runs in."""
    line = [process, *processes.ancestors(process)]
    return next((above for below, above in zip(line, line[1:]) if below.name in NAMES and is_privileged(above)), None)


def own_session(root: Process) -> int | None:
    """The login's audit session, unless it only inherited the listener's."""
    session = processes.audit_session(root.pid.number)
    return None if session in (processes.NO_SESSION, processes.audit_session(root.parent)) else session


def is_its_own(process: Process) -> bool:
    """sshd's own processes exit by themselves after the user's, and close the PAM session."""
    return is_privileged(process) or bool(login_above(process))


def is_its_own_number(number: int) -> bool:
    """Of the many that have another name, that is all that is read."""
    process = processes.look(number) if processes.name_of(number) in NAMES else None
    return bool(process and is_its_own(process))


def is_privileged_number(number: int) -> bool:
    process = processes.look(number)
    return bool(process and is_privileged(process))
