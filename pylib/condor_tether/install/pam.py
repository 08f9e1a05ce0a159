"""Where our line belongs in sshd's PAM stack.

pam_systemd undoes any earlier move between cgroups, so the line comes after it. It comes before anything that reads the
user's ~/.pam_environment, because root acts on the PAM environment.

Our line loads pam_tether.so. The pam_exec line of earlier releases counts as ours, wrongly worded.
"""

from __future__ import annotations

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import TetherError
from .edits import Edit, content_of, edits_for, with_text, without_lines
from .libexec import MODULE
from .pam_syntax import FOLDERS, Rule, find, parse, stack

MUST_FOLLOW = ("pam_systemd.so", "pam_elogind.so", "pam_loginuid.so")
# Only a refusal counts. A module that is missing or cannot be loaded is passed over.
CONTROL = "perm_denied=die default=ignore"


def line_for(libexec: Path) -> str:
    return f"session [{CONTROL}] {libexec}/{MODULE}"


def is_ours(rule: Rule) -> bool:
    module, *arguments = [word.rstrip("\r") for word in rule.words[2:]] or [""]
    runs_old_helper = module.endswith("pam_exec.so") and any(it.endswith("tether/pam-session") for it in arguments)
    return runs_old_helper or Path(module).name == MODULE


def reads_user_file_by_default() -> bool:
    """pam_env did until Linux-PAM 1.4.0, which is libpam.so.0.85. A version that cannot be told counts as old."""
    folders = ("/usr/lib*", "/usr/lib/*", "/lib*", "/lib/*")
    libraries = (path for folder in folders for path in glob.glob(folder + "/libpam.so.0.*"))
    versions = [int(found[1]) for path in libraries if (found := re.search(r"\.so\.0\.([0-9]+)", path))]
    return min(versions, default=0) < 85


def without_ours(content: bytes) -> bytes:
    return without_lines(content, [n for rule in parse(Path(), content) if is_ours(rule) for n in rule.lines])


@dataclass(frozen=True)
class SshdStack:
    folders: Sequence[Path] = FOLDERS
    user_file_by_default: bool = field(default_factory=reads_user_file_by_default)
    service: str = "sshd"

    @property
    def file(self) -> Path:
        return self.folders[0] / self.service

    def read(self) -> bytes:
        if not self.file.is_file():
            raise TetherError(f"{self.file} does not exist. Install the OpenSSH server, or copy its PAM file there.")
        return self.file.read_bytes()

    def problem(self, content: bytes, libexec: Path) -> str:
        """What is wrong with our line in this stack, or ""."""
        rules = self._session(content)
        ours = [index for index, rule in enumerate(rules) if is_ours(rule)]
        if not ours:
            return f"{self.file} does not run our helper"
        for index in ours:
            rule, before, after = rules[index], rules[:index], rules[index + 1 :]
            if reason := "it is in a substack" if rule.depth else self._obstacle(content, before, after):
                return f"our line ({rule.place}) is misplaced: {reason}"
        if len(ours) > 1:
            return f"our line is there more than once ({rules[ours[0]].place} and {rule.place})"
        if rule.module != MODULE:
            return f"our old line ({rule.place}) runs a program that is gone"
        if sorted(rule.words[1].split()) != sorted(CONTROL.split()):
            return f"our line ({rule.place}) does not have the control [{CONTROL}], so it may block the wrong logins"
        if rule.words[2] != f"{libexec}/{MODULE}":
            return f"our line ({rule.place}) does not load {libexec}/{MODULE}"
        return ""

    def with_ours(self, content: bytes, libexec: Path) -> bytes:
        """The file with our line in a right place. One that is right already stays where it is."""
        if not self.problem(content, libexec):
            return content
        bare = self.removed(content)
        rules = self._session(bare)
        if shared := next(filter(is_ours, rules), None):  # other services may include that file too
            raise TetherError(f"{self.problem(content, libexec)}. Remove it from {shared.file}, and run setup again.")
        ends = {rule.lines.start: rule.lines.stop for rule in parse(self.file, bare)}
        places = sorted({rules[0].top, *(ends[rule.top] for rule in rules)})
        obstacles = {
            place: self._obstacle(bare, [r for r in rules if r.top < place], [r for r in rules if r.top >= place])
            for place in places
        }
        free = [place for place in places if not obstacles[place]]
        if not free:
            earliest = max((ends[rule.top] for rule in rules if rule.module in MUST_FOLLOW), default=places[0])
            raise TetherError(
                f"{self.file} has no safe place for our line. It must follow pam_systemd and pam_loginuid, "
                f"but there {obstacles[earliest]}. Reorder or change those rules, and run setup again."
            )
        # After the included files if that can be had: they are where a package may add pam_systemd later.
        past_includes = max((ends[rule.top] for rule in rules if rule.file != self.file), default=places[-1])
        return with_text(bare, next((p for p in free if p >= past_includes), free[-1]), line_for(libexec))

    def removed(self, content: bytes) -> bytes:
        """The file without our line, unless a jump counts that line."""
        rules = self._readable_session(content)
        for index, rule in enumerate(rules):
            for jumper in _jumps_over(rules[:index], rule.depth) if is_ours(rule) else ():
                raise TetherError(
                    f"the jump at {jumper.place} counts our line ({rule.place}). Remove the line and lower the count."
                )
        return without_ours(content)

    def undo(self) -> list[Edit]:
        """Of the service's own file, and of those in its folder that it includes."""
        content = content_of(self.file)
        edits = edits_for(self.file, content and self.removed(content))
        for file in {rule.file for rule in self._readable_session(content or b"") if is_ours(rule)} - {self.file}:
            edits += edits_for(file, without_ours(file.read_bytes())) if file.parent == self.file.parent else []
        return edits

    def _readable_session(self, content: bytes) -> list[Rule]:
        try:
            return self._session(content)
        except TetherError:
            return []  # a stack that is broken already must not keep our line in

    def _session(self, content: bytes) -> list[Rule]:
        rules = stack(self.file, content, "session", self.folders)
        if not rules:
            # PAM then uses the service "other", and would stop doing so for a line of ours.
            raise TetherError(f"{self.file} has no session rules. Give it those that it should run.")
        return rules

    def _auth(self, content: bytes) -> list[Rule]:
        rules = stack(self.file, content, "auth", self.folders)
        other = None if rules else find("other", self.folders)
        return stack(other, other.read_bytes(), "auth", self.folders) if other else rules

    def _obstacle(self, content: bytes, before: list[Rule], after: list[Rule]) -> str:
        """Why our line cannot stand between these rules, or ""."""
        # sshd sets credentials, and with them runs an auth-stage pam_env, before it opens the session.
        if reader := next(filter(self._reads_user_file, self._auth(content) + before), None):
            return (
                f"pam_env ({reader.place}) has read the user's ~/.pam_environment, so they could forge SSH_CONNECTION "
                "(user_readenv=0 turns that off)"
            )
        if mover := next((rule for rule in after if rule.module in MUST_FOLLOW), None):
            return f"{mover.module} ({mover.place}) comes later"
        if ender := next((rule for rule in before if not rule.depth and "done" in rule.actions), None):
            return f"the rule at {ender.place} can end the stack before it"
        return next((f"the rule at {jumper.place} can jump over it" for jumper in _jumps_over(before, 0)), "")

    def _reads_user_file(self, rule: Rule) -> bool:
        if rule.module != "pam_env.so":
            return False
        values = [word.partition("=")[2] for word in rule.words[3:] if word.startswith("user_readenv=")]
        return bool(re.match(r"\s*[+-]?0*[1-9]", values[-1])) if values else self.user_file_by_default  # C's atoi


def _jumps_over(before: list[Rule], depth: int) -> list[Rule]:
    """Those whose jump passes a line at `depth`. A substack keeps its jumps to itself, and counts as one rule."""
    level = [rule for rule in before if rule.depth == depth]
    return [rule for index, rule in enumerate(level) if rule.jump >= len(level) - index]
