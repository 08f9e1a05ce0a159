"""Where our line belongs in sshd's PAM stack.

pam_systemd undoes any earlier move between cgroups, so the line comes after it. It comes before anything that reads the
user's ~/.pam_environment, because root acts on the PAM environment.

Our line loads pam_tether.so. A site may still have the retired pam_exec line, whose program is gone.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import TetherError
from .libexec import MODULE
from .pam_syntax import FOLDERS, Rule, find, parse, split_lines, stack, without_lines

MUST_FOLLOW = ("pam_systemd.so", "pam_elogind.so", "pam_loginuid.so")
# Only a refusal counts. A module that is missing or cannot be loaded is passed over.
CONTROL = "perm_denied=die default=ignore"


def line_for(libexec: Path) -> str:
    return f"session [{CONTROL}] {libexec}/{MODULE}"


def is_ours(rule: Rule) -> bool:
    return any(os.path.basename(word.rstrip("\r")) == MODULE for word in rule.words[2:3])


def is_retired(rule: Rule) -> bool:
    words = [word.rstrip("\r") for word in rule.words]
    return any(w.endswith("pam_exec.so") for w in words) and any(w.endswith("tether/pam-session") for w in words)


def _is_to_go(rule: Rule) -> bool:
    return is_ours(rule) or is_retired(rule)


def _wording_problem(rule: Rule, libexec: Path) -> str:
    if sorted(rule.words[1].split()) != sorted(CONTROL.split()):
        return f"does not have the control [{CONTROL}], which lets a refusal, and nothing else, block a login"
    if rule.words[2] != f"{libexec}/{MODULE}":
        return f"does not load {libexec}/{MODULE}"
    return ""


def reads_user_file_by_default() -> bool:
    """pam_env did until Linux-PAM 1.4.0, which is libpam.so.0.85. A version that cannot be told counts as old."""
    folders = ("/usr/lib*", "/usr/lib/*", "/lib*", "/lib/*")
    libraries = (path for folder in folders for path in glob.glob(folder + "/libpam.so.0.*"))
    versions = [int(found[1]) for path in libraries if (found := re.search(r"\.so\.0\.([0-9]+)", path))]
    return min(versions, default=0) < 85


def without_ours(content: bytes) -> bytes:
    return without_lines(content, [n for rule in parse(Path(), content) if _is_to_go(rule) for n in rule.lines])


def _inserted(content: bytes, number: int, line: str) -> bytes:
    lines = split_lines(content)
    if number == len(lines) and not content.endswith(b"\n"):
        return content + b"\n" + os.fsencode(line)
    return b"".join([*lines[:number], os.fsencode(line) + b"\n", *lines[number:]])


def _replaced(content: bytes, rule: Rule, line: str) -> bytes:
    lines = split_lines(content)
    end = b"\n" if lines[rule.lines[-1]].endswith(b"\n") else b""
    return b"".join([*lines[: rule.lines.start], os.fsencode(line) + end, *lines[rule.lines.stop :]])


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
            if reason := self._obstacle(content, rules[:index], rules[index + 1 :], rules[index].depth):
                return f"our line ({rules[index].place}) is misplaced: {reason}"
        rule = rules[ours[-1]]
        if len(ours) > 1:
            return f"our line is there more than once ({rules[ours[0]].place} and {rule.place})"
        if wrong := _wording_problem(rule, libexec):
            return f"our line ({rule.place}) {wrong}"
        return ""

    def retired_line(self, content: bytes) -> Rule | None:
        return next(filter(is_retired, self._session(content)), None)

    def with_ours(self, content: bytes, libexec: Path) -> bytes:
        """The file with our line in a right place. One that is right already stays where it is."""
        # Other services may include the same file, so a retired line there is left for the site to remove.
        if (old := self.retired_line(content)) and old.file == self.file:
            content = _replaced(content, old, line_for(libexec))
        if not self.problem(content, libexec):
            return content
        bare = self.removed(content)
        rules = self._session(bare)
        if shared := next(filter(is_ours, rules), None):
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
        return _inserted(bare, next((p for p in free if p >= past_includes), free[-1]), line_for(libexec))

    def removed(self, content: bytes) -> bytes:
        """The file without our line, unless a jump counts that line."""
        try:
            rules = self._session(content)
        except TetherError:
            rules = []  # a stack that is broken already must not keep our line in
        for index, rule in enumerate(rules):
            if _is_to_go(rule) and (jumper := _jump_over(rules[:index], rule.depth, counted=True)):
                raise TetherError(
                    f"the jump at {jumper.place} counts our line ({rule.place}). Remove the line and lower the count."
                )
        return without_ours(content)

    def files_with_ours(self) -> list[Path]:
        files = {file.resolve() for file in self.folders[0].glob("*") if file.is_file() and self._is_used(file)}
        return sorted(file for file in files if any(map(_is_to_go, parse(file, file.read_bytes()))))

    def _is_used(self, file: Path) -> bool:
        try:
            return file == self.file or any(rule.file == file for rule in self._session(self.read()))
        except TetherError:
            return False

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

    def _obstacle(self, content: bytes, before: list[Rule], after: list[Rule], depth: int = 0) -> str:
        """Why our line cannot stand between these rules, or ""."""
        # sshd sets credentials, and with them runs an auth-stage pam_env, before it opens the session.
        if reader := next(filter(self._reads_user_file, self._auth(content) + before), None):
            return (
                f"pam_env ({reader.place}) has read the user's ~/.pam_environment, so they could forge SSH_CONNECTION "
                "(user_readenv=0 turns that off)"
            )
        if mover := next((rule for rule in after if rule.module in MUST_FOLLOW), None):
            return f"{mover.module} ({mover.place}) comes later"
        if ender := next((rule for rule, _ in _enclosing(before, depth) if "done" in rule.actions), None):
            return f"the rule at {ender.place} can end the stack before it"
        if jumper := _jump_over(before, depth):
            return f"the rule at {jumper.place} can jump over it"
        return ""

    def _reads_user_file(self, rule: Rule) -> bool:
        if rule.module != "pam_env.so":
            return False
        values = [word.partition("=")[2] for word in rule.arguments if word.startswith("user_readenv=")]
        return bool(re.match(r"\s*[+-]?0*[1-9]", values[-1])) if values else self.user_file_by_default  # C's atoi


def _enclosing(before: list[Rule], depth: int) -> list[tuple[Rule, int]]:
    """The earlier rules that can skip a line at `depth`, each with the jump that it would take.

    A finished substack keeps its jumps and its "done" to itself, and counts as one rule.
    """
    found, distance = [], 1
    for rule in reversed(before):
        if rule.depth < depth:
            depth, distance = rule.depth, 1
        elif rule.depth == depth:
            found.append((rule, distance))
            distance += 1
    return found


def _jump_over(before: list[Rule], depth: int, counted: bool = False) -> Rule | None:
    """A rule whose jump passes the line. With `counted`, only one that counts the line itself and not its substack."""
    jumpers = (rule for rule, distance in _enclosing(before, depth) if rule.jump >= distance)
    return next((rule for rule in jumpers if not counted or rule.depth == depth), None)
