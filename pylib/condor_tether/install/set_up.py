"""Set a worker up: all of it, or nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .. import __version__
from ..condor import config, site_programs
from ..daemon import settings as daemon_settings
from ..errors import TetherError
from . import condor_config, job_folder, libexec, listeners, placement, running, sessions, setting_checks, wiring
from .edits import Edit, applied, edits_for
from .findings import PROBLEM
from .pam import SshdStack

KNOBS_PATIENCE = 20


@dataclass(frozen=True)
class Plan:
    libexec: Path
    mode: str
    programs: list[Edit]
    config: list[Edit]
    pam: list[Edit]
    ssh: list[Edit]


def plan(mode: str | None, with_sessions: bool | None = None) -> Plan:
    folder = libexec.location()
    config_edits = placement.edits(folder, mode)
    loaded = config.load()
    if wrong := [error for error in loaded.errors if not (mode and error.startswith("TETHER_MODE "))]:
        raise TetherError("\n".join(wrong))
    stack = SshdStack()
    pam_edits = edits_for(stack.file, stack.with_ours(stack.read(), folder))
    ssh_edits = sessions.plan(folder, with_sessions)
    return Plan(folder, mode or loaded.settings.mode, libexec.edits(folder), config_edits, pam_edits, ssh_edits)


def warnings(plan: Plan) -> list[str]:
    """Lines that spare less than they seem to. They stop nothing: an account may be missing on this node alone."""
    findings = setting_checks.check_meaning(replace(config.load().settings, mode=plan.mode))
    return [str(finding) for finding in findings if finding.level == PROBLEM]


def is_live(plan: Plan) -> bool:
    """Whether a running HTCondor, if there is one, has taken up what the files say."""
    if not running.processes("condor_master"):
        return True
    status = running.daemon_status() or {}
    is_current = (status.get("mode"), status.get("version")) == (plan.mode, __version__)
    return is_current and _has_the_knobs(plan) and running.startd_is_current()


def _has_the_knobs(plan: Plan) -> bool:
    """Whether the daemon, if it has saved any settings, goes by those in the files."""
    saved = daemon_settings.saved()
    if (running.daemon_status() or {}).get("settings_errors"):
        return False
    return not saved or saved.settings == replace(config.load().settings, mode=plan.mode)


def obstacles(plan: Plan) -> Iterator[str]:
    """What keeps the edited files from having their effect."""
    condor_config.files()
    yield from map(str, wiring.check_essentials(plan.libexec))
    if wiring.included() and condor_config.mode() != plan.mode:
        yield placement.mode_overridden()


def other_steps(plan: Plan) -> Iterator[str]:
    """What is to do where no file needs an edit."""
    if not job_folder.is_made():
        yield f"Would make {job_folder.JOB_FOLDER}."
    if not is_live(plan):
        yield "Would reconfigure HTCondor and wait for the daemon."
    if not sessions.DECLINED.exists() and listeners.outdated():
        yield "Would reload sshd."


def carry_out(plan: Plan) -> bool:
    """Return whether sshd was reloaded. Each step makes only what the next one points at."""
    sites_own = edits_for(site_programs.FILE, site_programs.content(site_programs.configured()), 0o644)
    with applied(sites_own), applied(plan.programs):
        if plan.programs:
            libexec.prepare(plan.libexec)
        if problem := libexec.problem(plan.libexec):
            raise TetherError(f"{problem}. Correct that, and run setup again.")
        told = False
        try:
            with applied(plan.config), applied(plan.ssh):
                if plan.ssh and not sessions.DECLINED.exists():
                    listeners.check_config()
                if found := list(obstacles(plan)):
                    raise TetherError("\n".join(found))
                with applied(plan.pam):
                    told = bool(plan.programs or plan.config) or not is_live(plan)
                    if told:
                        activate(plan.mode, restart=bool(plan.programs))
                        if running.daemon_process():
                            # Not an error if it never does: `doctor` names the knob.
                            running.wait_until(lambda: _has_the_knobs(plan), KNOBS_PATIENCE)
                    job_folder.make()
                    reloaded = sessions.reload_sshd(plan.ssh)
        except BaseException:
            if told:
                running.reconfigure()
            raise
    libexec.tidy(plan.libexec)
    return reloaded


def activate(mode: str | None, restart: bool) -> None:
    """Have a running HTCondor take up the files. Without `mode`, the daemon may answer in either."""
    status = running.daemon_status() or {}
    old = running.daemon_process() if restart or status.get("version") != __version__ else None
    if not running.reconfigure():
        return
    if old:
        running.stop(old)
    running.wait_for_daemon(mode)
    running.wait_for_startd()
