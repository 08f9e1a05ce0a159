"""Whether an enforcing SELinux lets sshd, jobs and users reach the daemon."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from ..client.channel import ROOT_SOCKET_PATH, RUN_DIR, SOCKET_PATH
from ..condor import config
from . import libexec, running
from .findings import NOTE, OK, PROBLEM, Finding

SELINUX = Path("/sys/fs/selinux")
AUDIT_LOG = Path("/var/log/audit/audit.log")
DOMAIN = "condor_tether_t"
PRIVATE_TMP = SELINUX / "booleans/condor_tether_private_tmp"  # the module's, which also shows that it is loaded

_DENIAL = re.compile(rb"audit\((?P<time>[0-9.]+):[0-9]+\): (?P<text>avc: +denied .* permissive=0)")
# The kernel often gives only the last part of a path. Without our module, no label has our name.
_OURS = re.compile(
    rb'scontext=\S+:condor_tether_t\b|(name|path)="[^"]*(condor.tether|pam_tether|root-socket)'
    rb'|name="(down|hung)".* scontext=\S+:sshd|name="socket".* tcontext=\S+:(condor_\w+|var_run)_t\b'
)


def check_selinux(folder: Path) -> Iterator[Finding]:
    if not (SELINUX / "enforce").exists() or (SELINUX / "enforce").read_text().strip() != "1":
        yield Finding(OK, "selinux", "not enforcing")
        return
    if not PRIVATE_TMP.exists():
        text = "SELinux is enforcing without our module, so sshd cannot tell the daemon of logins"
        denied = f". The last denial: {denial}" if (denial := last_denial(AUDIT_LOG, since=0)) else ""
        fix = "Install condor-tether-selinux, or run `semodule -i packaging/selinux/condor_tether.cil` in a checkout."
        yield Finding(PROBLEM, "selinux", text + denied, fix)
        return
    findings = list(_check_labels(folder))[:1]
    if "tmp" in config.load().settings.confine and PRIVATE_TMP.read_text()[0] != "1":
        text = "TETHER_CONFINE has tmp, but SELinux does not let sshd mount a job's private folders"
        findings.append(Finding(NOTE, "selinux", text, f"Run `setsebool -P {PRIVATE_TMP.name} on`."))
    with contextlib.suppress(psutil.Error, FileNotFoundError, ProcessLookupError):  # the daemon has just exited
        if daemon := running.daemon_process():
            findings += _check_daemon(daemon)
    yield from findings or [Finding(OK, "selinux", "enforcing, with our module")]


def _type_in(context: bytes) -> str:
    return os.fsdecode(context).split(":")[2]


def _check_labels(folder: Path) -> Iterator[Finding]:
    wanted = {
        folder / "daemon": "condor_tether_exec_t",
        folder / libexec.MODULE: "lib_t",
        **dict.fromkeys(map(Path, (RUN_DIR, SOCKET_PATH, ROOT_SOCKET_PATH)), "condor_tether_runtime_t"),
    }
    for path, label in wanted.items():
        if path.exists() and (found := _type_in(os.getxattr(path, "security.selinux"))) != label:
            text = f"{path} is labelled {found}, not {label}"
            yield Finding(PROBLEM, "selinux", text, f"Run `restorecon -Ri {folder} {RUN_DIR}`.")


def _check_daemon(daemon: psutil.Process) -> Iterator[Finding]:
    if (domain := _type_in(Path(f"/proc/{daemon.pid}/attr/current").read_bytes())) != DOMAIN:
        text = f"the daemon runs in {domain}, not in {DOMAIN}, so sshd cannot reach it"
        fix = f"Once the labels are right, run `kill {daemon.pid}`. The daemon is started again, and keeps its state."
        yield Finding(PROBLEM, "selinux", text, fix)
    # An older denial may have been mended by the restart.
    elif denial := last_denial(AUDIT_LOG, since=daemon.create_time()):
        text = f"SELinux has denied something of ours since the daemon started: {denial}"
        fix = "If it recurs, report it. `ausearch -m avc -ts recent | audit2allow` shows the rule that is missing."
        yield Finding(NOTE, "selinux", text, fix)


def last_denial(audit_log: Path, since: float) -> str:
    last = b""
    with contextlib.suppress(FileNotFoundError), audit_log.open("rb") as file:
        for line in file:
            found = _DENIAL.search(line) if b"avc:" in line else None
            if found and float(found["time"]) >= since and _OURS.search(found["text"]):
                last = found["text"]
    return " ".join(last.decode(errors="replace").split())
