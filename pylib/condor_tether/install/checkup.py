"""Run `doctor`'s checks, of which the shortest are here. One that cannot be made is a finding too."""

from __future__ import annotations

import importlib.metadata
import platform
from collections.abc import Iterable, Iterator
from pathlib import Path

from .. import __version__
from ..client.channel import switched_off
from ..errors import TetherError
from ..linux.processes import look_at
from . import condor_config, daemon_checks, libexec, running, setting_checks, ssh_checks, wiring
from .findings import NOTE, OK, PROBLEM, Finding, from_message
from .firewall_checks import check_firewall
from .selinux_checks import check_selinux

OLDEST = {"HTCondor": "23.9", "psutil": "5.8", "pyroute2": "0.5.14"}
# Kinds of jobs, by the knob that turns them on.
UNCOVERED = {
    r"(STARTD|SLOT[0-9_]+)_JOB_HOOK_KEYWORD": "jobs that a hook fetches",
    "VALID_COD_USERS": "Computing On Demand jobs",
    "ENABLE_BACKFILL": "backfill jobs",
    "VM_TYPE": "the guests of the VM universe",
    "STARTER_REMOTE_CMD": "jobs that a starter hands to another machine",
}


def examine(peer: str | None) -> Iterator[Finding]:
    try:
        condor_config.files()
    except TetherError as error:
        yield from_message("config", str(error))
        return
    folder = libexec.in_use()
    checks: dict[str, Iterable[Finding]] = {
        "versions": _check_versions(),
        "programs": _check_programs(folder),
        "config": _check_config(folder),
        "jobs": _check_coverage(),
        "settings": setting_checks.check_settings(),
        "pam": ssh_checks.check_pam(folder),
        "sshd": ssh_checks.check_sshd(folder),
        "sessions": ssh_checks.check_sessions(folder),
        "selinux": check_selinux(folder),
        "switch": [Finding(PROBLEM, "switch", "this node is switched off", "Run `condor-tether on`.")] * switched_off(),
        "daemon": daemon_checks.check_daemon(peer),
        "firewall": check_firewall(),
        "pool": daemon_checks.check_pool(),
    }
    for topic, findings in checks.items():
        try:
            yield from findings
        except (TetherError, OSError) as error:
            yield from_message(topic, str(error))
        except ImportError:
            yield Finding(PROBLEM, topic, "HTCondor's Python bindings are missing", "Install python3-condor.")


def _check_versions() -> Iterator[Finding]:
    found = {"HTCondor": condor_config.value("CONDOR_VERSION"), "Python": platform.python_version()}
    for name in ("psutil", "pyroute2"):
        found[name] = next((it.version for it in importlib.metadata.distributions(name=name)), "none")
    for name, oldest in OLDEST.items():
        if condor_config.numbers(found[name]) < condor_config.numbers(oldest):
            text = f"{name} {oldest} or later is not installed"
            yield Finding(NOTE if name == "HTCondor" else PROBLEM, "versions", text, "Install that.")
    versions = {"condor-tether": __version__, **found, "Linux": platform.release()}
    yield Finding(OK, "versions", ", ".join(map(" ".join, versions.items())))


def _check_programs(folder: Path) -> Iterator[Finding]:
    fix = "Reinstall the package." if folder == libexec.PACKAGED else "Run `condor-tether setup`."
    if problem := libexec.problem(folder):
        yield Finding(PROBLEM, "programs", problem, f"Correct its owner and mode. {fix}" if folder.exists() else fix)
    elif folder == libexec.LOCAL == libexec.location() and libexec.edits(folder):
        yield Finding(PROBLEM, "programs", f"{folder} is not from the package that is installed now", fix)
    else:
        yield Finding(OK, "programs", str(folder))


def _check_config(folder: Path) -> Iterator[Finding]:
    yield from list(wiring.check_essentials(folder)) or [Finding(OK, "config", "the daemon and wrapper are wired in")]
    if wiring.included():
        yield from wiring.check_startd(folder)
        yield from wiring.check_hooks(folder)


def _check_coverage() -> Iterator[Finding]:
    kinds = [
        f"{jobs} ({condor_config.line_of(knob, 'STARTD')})"
        for pattern, jobs in UNCOVERED.items()
        for knob in condor_config.names(f"{pattern}$")
        if condor_config.value(knob, "STARTD").lower() not in ("", "false")
    ]
    startds = running.processes("condor_startd")
    for second in [startd for startd in startds if "-local-name" in startd.cmdline()] or startds[1:]:
        kinds.append(f"the jobs of a second startd (pid {second.pid})")
    if running.processes("condor_schedd"):
        kinds.append("jobs of the scheduler and grid universes, which this node's schedd runs with no starter")
    above = {daemon.pid for daemon in running.processes("condor_s*")}
    for starter in look_at(starter.pid for starter in running.job_starters()):
        if starter.parent not in above:
            kinds.append(f"the job of a starter that no startd or schedd runs (pid {starter.pid.number})")
    for kind in kinds:
        yield Finding(NOTE, "jobs", f"not covered: {kind}", "They run as on stock, and what they start over ssh stays.")
