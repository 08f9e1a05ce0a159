"""What `setup` can be asked for. Each goal plans its edits when it is made, and then makes all of them or none."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

from .. import __version__
from ..client.channel import switched_off
from ..condor import config, site_programs
from ..daemon import settings as daemon_settings
from ..daemon.release import release_all
from ..errors import TetherError
from ..text import count
from . import condor_config, include, libexec, listeners, placement, running, setting_checks, ssh_config, wiring
from .edits import Edit, applied, content_of, edits_for
from .findings import PROBLEM
from .pam import SshdStack

KNOBS_PATIENCE = 20
ACCOUNTING_FILE = "99-tether-accounting.conf"
PREFIXES = "CHIRP_DELAYED_UPDATE_PREFIX"
ACCOUNTING = f"""\
# Written by `condor-tether setup`. It lets a job's starter put the usage on all of the job's nodes into its ad.
{PREFIXES} = $({PREFIXES}), CumulativeRemoteUserCpu, CumulativeRemoteSysCpu
# An older shadow takes these two from the starter anyway. Naming them there would spoil a parallel job's sums.
if version >= 25.3.0
    {PREFIXES} = $({PREFIXES}), RemoteUserCpu, RemoteSysCpu
endif
""".encode()


class Goal(ABC):
    edits: list[Edit]

    def steps(self) -> list[str]:
        """What there is to do, for a dry run."""
        return [line for edit in self.edits for line in edit.diff()]

    @abstractmethod
    def carry_out(self) -> list[str]:
        """Return what there is to say beyond the edits."""


class SetUpWorker(Goal):
    def __init__(self, mode: str | None, with_sessions: bool | None) -> None:
        self.folder, stack = libexec.location(), SshdStack()
        self.config = placement.edits(self.folder, mode)
        loaded = config.load()
        if wrong := [error for error in loaded.errors if not (mode and error.startswith("TETHER_MODE "))]:
            raise TetherError("\n".join(wrong))
        self.mode = mode or loaded.settings.mode
        self.settings = replace(loaded.settings, mode=self.mode)
        self.pam = edits_for(stack.file, stack.with_ours(stack.read(), self.folder))
        self.ssh = ssh_config.plan(self.folder, with_sessions)
        self.programs = libexec.edits(self.folder)
        self.edits = self.config + self.pam + self.ssh

    def warnings(self) -> list[str]:
        """Lines that spare less than they seem to. They stop nothing: an account may be missing on this node alone."""
        return [f"Warning: {it}" for it in setting_checks.check_meaning(self.settings) if it.level == PROBLEM]

    def steps(self) -> list[str]:
        if self.programs or self.edits:
            return [f"Would copy the programs to {self.folder}."] * bool(self.programs) + super().steps()
        if obstacles := self._obstacles():
            return obstacles
        steps = [] if libexec.has_job_folder() else [f"Would make {libexec.JOB_FOLDER}."]
        steps += [] if self._is_live() else ["Would reconfigure HTCondor and wait for the daemon."]
        return steps + (["Would reload sshd."] if listeners.outdated() else [])

    def carry_out(self) -> list[str]:
        """Each step makes only what the next one points at."""
        sites_own = edits_for(site_programs.FILE, site_programs.content(site_programs.configured()), 0o644)
        with applied(sites_own + self.programs):
            if self.programs:
                libexec.prepare(self.folder)
            if problem := libexec.problem(self.folder):
                raise TetherError(f"{problem}. Correct that, and run setup again.")
            reloaded = self._wire_in()
        libexec.tidy(self.folder)
        said = [f"Copied the programs to {self.folder}."] * bool(self.programs) + ["Reloaded sshd."] * reloaded
        if running.processes("condor_master"):
            said.append(f"The daemon runs in {self.mode} mode. `condor-tether doctor` checks the rest.")
        else:
            said.append(f"HTCondor is not running. The daemon will start with it, in {self.mode} mode.")
        return said + ["This node is switched off. `condor-tether on` switches it on."] * switched_off()

    def _wire_in(self) -> bool:
        """Return whether sshd was reloaded."""
        told = False
        try:
            with applied(self.config + self.ssh):
                if self.ssh and not ssh_config.DECLINED.exists():
                    listeners.check_config()
                if obstacles := self._obstacles():
                    raise TetherError("\n".join(obstacles))
                with applied(self.pam):
                    if told := bool(self.programs or self.config) or not self._is_live():
                        running.activate(self.mode, restart=bool(self.programs))
                        running.wait_until(self._is_live, KNOBS_PATIENCE)  # if it never is, `doctor` names the knob
                    libexec.make_job_folder()
                    return listeners.reload(self.ssh)
        except BaseException:
            if told:
                running.reconfigure()
            raise

    def _obstacles(self) -> list[str]:
        """What keeps the edited files from having their effect."""
        condor_config.files()
        found = list(map(str, wiring.check_essentials(self.folder)))
        is_overridden = wiring.included() and condor_config.mode() != self.mode
        return found + ([placement.mode_overridden()] if is_overridden else [])

    def _is_live(self) -> bool:
        """Whether a running HTCondor, if there is one, has taken up what the files say."""
        if not running.processes("condor_master"):
            return True
        status, saved = running.daemon_status(), daemon_settings.saved()
        if (status.get("mode"), status.get("version")) != (self.mode, __version__) or status["settings_errors"]:
            return False
        return (not saved or saved.settings == self.settings) and running.startd_is_current()


class SetUpSubmitHost(Goal):
    """Its shadows must take HTCondor's own usage attributes from the workers. The site may ship such lines itself."""

    def __init__(self) -> None:
        ours = [file for file in condor_config.files() if file.name == ACCOUNTING_FILE]
        self.is_wanted = config.is_true("TETHER_STOCK_USAGE", default=True)
        self.edits = [] if self.is_wanted else [edit for file in ours for edit in edits_for(file, None)]
        if self._is_lacking():
            if not (file := placement.new_file(ACCOUNTING_FILE)):
                raise TetherError(f"HTCondor would not read a {ACCOUNTING_FILE}. Ship the manual's lines yourself.")
            self.edits = [Edit(file, content_of(file), ACCOUNTING)]

    def warnings(self) -> list[str]:
        said = ["This is a submit host, which needs only the accounting. The mode and sessions are set on workers."]
        return said + ["It is set up as a worker too. Run `setup --undo`, and then setup again."] * wiring.included()

    def _is_lacking(self) -> bool:
        return self.is_wanted and "CumulativeRemoteUserCpu" not in condor_config.words(PREFIXES, "SHADOW")

    def carry_out(self) -> list[str]:
        with applied(self.edits):
            if self._is_lacking():
                line = condor_config.line_of(PREFIXES, "SHADOW")
                raise TetherError(f"{line} overrides ours. Have it build on $({PREFIXES}).")
        if self.edits:
            running.reconfigure()
        return [f"The accounting is {'on' if self.is_wanted else 'off, by TETHER_STOCK_USAGE'}."]


class UndoSessions(Goal):
    def __init__(self) -> None:
        self.edits = ssh_config.plan(libexec.location(), wanted=False)

    def carry_out(self) -> list[str]:
        with applied(self.edits):
            return _reload_after_undo(self.edits)


class Undo(Goal):
    def __init__(self) -> None:
        self.ssh = ssh_config.undo()
        self.edits = self.ssh + edits_for(ssh_config.DECLINED, None) + SshdStack().undo()
        try:
            files = condor_config.files()
        except TetherError:  # HTCondor may be gone, or choke on one of the lines that are to go
            files = [file for file in sorted(Path("/etc/condor").rglob("*")) if file.is_file()]
        for file in files:
            rest = include.without_ours(content := file.read_bytes())
            is_ours = file.name == ACCOUNTING_FILE or (not rest and include.written_by_setup(content))
            self.edits += edits_for(file, None if is_ours else rest)

    def steps(self) -> list[str]:
        return super().steps() + [f"Would remove {libexec.LOCAL}."] * libexec.LOCAL.exists()

    def carry_out(self) -> list[str]:
        daemon = running.daemon_process()
        with applied(self.edits):
            # HTCondor exits if it is told to reread a broken configuration, which files() raises for.
            if running.processes("condor_master") and condor_config.files() and wiring.has_ours("DAEMON_LIST"):
                place = condor_config.place("DAEMON_LIST", "MASTER")
                raise TetherError(f"DAEMON_LIST in {place} would still name TETHER. Take that out, and run this again.")
        # Any starter from here on reads the files as they are now.
        starters = running.job_starters()
        release_all()
        if self.edits or daemon:
            running.reconfigure()
            running.wait_for_startd()
        if daemon:
            running.stop(daemon, for_good=True)
            release_all()  # what it froze or limited in its last moments
        return [*self._remove_programs(sum(it.is_running() for it in starters)), *_reload_after_undo(self.ssh)]

    def _remove_programs(self, starters: int) -> list[str]:
        was_copied = libexec.LOCAL.exists()
        libexec.remove(libexec.LOCAL, starters_live=bool(starters))
        if not starters:  # one that has seen the job's folder fails if it then cannot mount on it
            site_programs.FILE.unlink(missing_ok=True)
            libexec.remove_job_folder()
            return [f"Removed {libexec.LOCAL}."] * was_copied
        kept = f"Kept the wrapper and hooks in {libexec.LOCAL} for {count(starters, 'running job')}."
        return [kept, "They only pass through now. `setup --undo` removes them once no job runs."] * was_copied


def _reload_after_undo(edits: list[Edit]) -> list[str]:
    """A failure stops no removal: an sshd that still accepts our variables does no harm."""
    try:
        return ["Reloaded sshd."] * listeners.reload(edits)
    except TetherError as error:
        return [f"Warning: {error} sshd has not been reloaded."]
