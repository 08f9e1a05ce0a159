"""Checks of OpenSSH: its PAM stack, its files, and the sshd that runs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..client.channel import MARKER
from ..errors import TetherError
from . import condor_config, libexec, listeners, running, ssh_config
from .findings import NOTE, OK, PROBLEM, Finding
from .libexec import JOB_FOLDER
from .pam import SshdStack

SET_UP = "Run `condor-tether setup`; with --dry-run it shows what it would do."


def check_pam(folder: Path) -> Iterator[Finding]:
    stack = SshdStack()
    if problem := stack.problem(stack.read(), folder):
        yield Finding(PROBLEM, "pam", problem, SET_UP)
        stack.with_ours(stack.read(), folder)  # raises if setup would refuse, and why is the next finding
    else:
        yield Finding(OK, "pam", f"our line is in a safe place in {stack.file}")


def check_sshd(folder: Path) -> Iterator[Finding]:
    yield judge_sshd(listeners.sshd("-T"))
    for listener, command in listeners.commands().items():
        # Before OpenSSH 9.8, the name that it was run by is its PAM service.
        program = Path(command[0]).name
        try:
            shown = listeners.sshd("-T", *command[1:])
            stack = SshdStack(service=[*listeners.values("pamservicename", shown), program][0])
            why = stack.problem(stack.read(), folder) if stack.service != "sshd" else ""
            why = why if listeners.values("usepam", shown) == ["yes"] else "it does not use PAM"
        except TetherError as error:
            why = str(error).partition(". ")[0]
        if why or program != "sshd":
            text = f"not covered: logins through the sshd with pid {listener.pid}: {why or f'it is named {program}'}"
            fix = "If jobs log in through it, run it as sshd, with `UsePAM yes` and our line in its PAM service."
            yield Finding(NOTE, "sshd", text, fix)


def judge_sshd(shown: str) -> Finding:
    if listeners.values("usepam", shown) != ["yes"]:
        return Finding(PROBLEM, "sshd", "sshd does not use PAM", "Set `UsePAM yes` in sshd_config, and reload sshd.")
    if (service := [*listeners.values("pamservicename", shown), "sshd"][0]) != "sshd":
        text = f"sshd uses the PAM service {service}, and only the service sshd is set up and checked"
        return Finding(PROBLEM, "sshd", text, "Remove PAMServiceName from sshd_config, and reload sshd.")
    return Finding(OK, "sshd", "UsePAM yes")


def check_sessions(folder: Path) -> Iterator[Finding]:
    found = list(check_session_lines(folder)) or [*_check_listeners(), *_check_client()]
    yield from found or [Finding(OK, "sessions", "each ssh session is covered")]


def check_session_lines(folder: Path) -> Iterator[Finding]:
    if (edits := ssh_config.edits(folder)) and ssh_config.DECLINED.exists():
        text = "sessions are off, so a job's commands over a shared connection, a jump host or NAT stay"
        yield Finding(NOTE, "sessions", text, "`condor-tether setup --sessions` turns them on.")
    elif edits:
        text = f"sessions are not set up in {', '.join(str(edit.path) for edit in edits)}"
        yield Finding(PROBLEM, "sessions", text, SET_UP)


def _check_listeners() -> Iterator[Finding]:
    ours, outdated, shown = listeners.ours(), listeners.outdated(), listeners.sshd("-T")
    for listener in listeners.commands():
        name = f"the running sshd (pid {listener.pid})"
        if listener not in ours:
            text = f"{name} does not read {ssh_config.SERVER}"
            fix = f"If jobs log in through it, give its configuration the line `{ssh_config.ACCEPT}`."
            yield Finding(NOTE, "sessions", text, fix)
        elif listener in outdated:
            yield Finding(PROBLEM, "sessions", f"{name} has not been reloaded since our line was written", SET_UP)
        elif listeners.last_read(listener, shown) is None:
            text = f"{name} has no pid file, so it cannot be told whether it has read our line"
            yield Finding(NOTE, "sessions", text, "None is needed if setup wrote the line. Otherwise reload sshd.")


def _check_client() -> Iterator[Finding]:
    shown = running.output_of("ssh", "-G", "-F", str(ssh_config.CLIENT), "localhost")
    if MARKER not in listeners.values("sendenv", shown):
        text = f"a later line in {ssh_config.CLIENT}, or in a file that it includes, stops ssh from sending {MARKER}"
        yield Finding(PROBLEM, "sessions", text, "Narrow that line's `SendEnv -` pattern.")
    if not libexec.has_job_folder():
        yield Finding(PROBLEM, "sessions", f"{JOB_FOLDER} is missing, or is not root's with mode 755", SET_UP)
    # With no job at hand, an expression that depends on the job may give no list. Then nothing is said.
    mounts = condor_config.expanded("$EVAL(MOUNT_UNDER_SCRATCH)", "STARTER")
    if str(JOB_FOLDER) not in mounts and mounts not in ("undefined", "error"):
        text = f"MOUNT_UNDER_SCRATCH lacks {JOB_FOLDER}, so a job's commands through a jump host or NAT stay"
        yield Finding(NOTE, "sessions", text, "Add that folder to the knob, after our include.")
