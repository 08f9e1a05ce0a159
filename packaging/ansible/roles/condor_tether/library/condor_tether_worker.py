"""An Ansible module that sets one worker's knobs and mode, and fails where `condor-tether doctor` does."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

DOCUMENTATION = """
module: condor_tether_worker
short_description: Set a worker's condor-tether knobs and mode, and check it
description:
  - A worker is switched to enforce mode only if C(doctor) finds nothing wrong in audit mode.
  - Knobs that C(setup) refuses, or in which C(doctor) finds a problem, are taken back.
options:
  mode: {description: The mode to be in., choices: [keep, audit, enforce], default: keep}
  sessions: {description: Whether OpenSSH's files are edited. By default the last choice stays., type: bool}
  knobs: {description: The knobs by name. A list is joined by commas., type: dict, default: {}}
  knobs_file: {description: The file that holds the knobs and nothing else., type: path, required: true}
  peer: {description: Another worker that must be in reach., default: ""}
"""
ARGUMENTS = {
    "mode": {"choices": ["keep", "audit", "enforce"], "default": "keep"},
    "sessions": {"type": "bool"},
    "knobs": {"type": "dict", "default": {}},
    "knobs_file": {"type": "path", "required": True},
    "peer": {"default": ""},
}
HEADER = "# Written by the Ansible role condor_tether, from condor_tether_knobs.\n"
AUDITING = "audit mode records"
# Until a first rollout is through, jobs log in from workers that have no daemon yet.
EXPECTED_IN_AUDIT = (AUDITING, "peer-unreachable:")


class Failure(Exception):
    def __init__(self, message: str, of_the_knobs: bool = False) -> None:
        super().__init__(message)
        self.of_the_knobs = of_the_knobs


def knob_line(name: str, value: object) -> str:
    if name.upper() in ("TETHER_MODE", "TETHER_LIBEXEC"):
        raise Failure(f"{name} is written by setup. Take it out of the knobs; condor_tether_mode sets the mode.")
    if not re.fullmatch(r"TETHER_\w+", name, re.IGNORECASE | re.ASCII):
        raise Failure(f"{name!r} is no knob of condor-tether. Their names begin with TETHER_.")
    words = value if isinstance(value, list) else [] if value is None else [value]
    if not all(isinstance(word, (str, int, float)) for word in words):
        raise Failure(f"{name} must be text, a number, a boolean or a list of those.")
    # A line break would begin another setting, and a YAML block has one at its end.
    text = " ".join(line.strip() for line in ", ".join(map(str, words)).splitlines()).strip()
    if text.endswith("\\"):
        raise Failure(f"{name} ends with a backslash, which would swallow the next knob.")
    return f"{name} = {text}".rstrip() + "\n"


def knobs_text(knobs: dict[str, object]) -> str:
    """Empty for no file."""
    return HEADER + "".join(knob_line(name, knobs[name]) for name in sorted(knobs)) if knobs else ""


class Worker:
    def __init__(self, module: AnsibleModule) -> None:
        self.module = module
        self.program = module.get_bin_path("condor-tether")
        self.file = Path(module.params["knobs_file"])
        self.result: dict[str, Any] = {"changed": False, "output": []}

    def converge(self) -> None:
        mode, wanted = self.module.params["mode"], knobs_text(self.module.params["knobs"])
        before = self.file.read_text(errors="surrogateescape") if self.file.exists() else ""
        if before and not before.startswith(HEADER):
            raise Failure(f"{self.file} was not written by this role. Move it, or set condor_tether_knobs_file.")
        if before != wanted:
            names = {"before_header": str(self.file), "after_header": str(self.file)}
            self.result.update(changed=True, diff={"before": before, "after": wanted, **names})
        if self.module.check_mode and (before != wanted or not self.program):
            self.result["changed"] = True  # nothing more can be told from the node as it is
            return
        if not self.program:
            raise Failure("condor-tether is not installed.")
        if before != wanted:
            self.write_knobs(wanted)
        try:
            self.reach(mode)
        except Failure as failure:
            if before == wanted or not failure.of_the_knobs:
                raise
            self.write_knobs(before)
            if self.run("status")[0] == 0:
                self.run("setup")
            raise Failure(f"{failure}\n{self.file} is as it was before.") from None

    def reach(self, mode: str) -> None:
        sessions = {None: [], True: ["--sessions"], False: ["--no-sessions"]}[self.module.params["sessions"]]
        pending = self.set_up(*(["--mode", "audit"] if mode == "audit" else []), *sessions)
        if pending and self.module.check_mode:
            return
        if self.examine(to_enforce=mode == "enforce") and mode == "enforce":
            self.set_up("--mode", "enforce")
            if not self.module.check_mode:
                self.examine(to_enforce=True)

    def set_up(self, *options: str) -> bool:
        """Return whether there was anything to do."""
        status, said, complaint = self.run("setup", *options, "--check")
        # Doctor would fail on these too, but only after an enforcing daemon had gone by them.
        if warnings := [line for line in said.splitlines() if line.startswith("Warning: ")]:
            raise Failure("\n".join(warnings), of_the_knobs=True)
        if status == 0:
            return False
        # For both a refusal and something to do, the status is 1.
        if "condor-tether: " not in complaint and "Traceback" not in complaint:
            status, said, complaint = (0, said, "") if self.module.check_mode else self.run("setup", *options)
        if status:
            raise Failure(f"setup failed:\n{complaint.strip()}", of_the_knobs=True)
        self.result["changed"] = True
        self.result["output"] += said.splitlines()
        return True

    def examine(self, to_enforce: bool) -> bool:
        """Return whether the node is in audit mode."""
        peer = self.module.params["peer"]
        _, said, complaint = self.run("doctor", "--json", *(["--", peer] if peer else []))
        try:
            findings = self.result["findings"] = json.loads(said)["findings"]
        except ValueError:
            raise Failure(f"doctor could not be run:\n{complaint.strip()}") from None
        problems = [finding for finding in findings if finding["level"] == "problem"]
        auditing = any(finding["text"].startswith(AUDITING) for finding in problems)
        expected = EXPECTED_IN_AUDIT if auditing and not to_enforce else AUDITING
        if problems := [finding for finding in problems if not finding["text"].startswith(expected)]:
            lines = [f"{finding['topic']}: {finding['text']}. Fix: {finding['fix']}" for finding in problems]
            of_the_knobs = any(finding["topic"] == "settings" for finding in problems)
            raise Failure("\n".join(["doctor found:", *lines]), of_the_knobs)
        return auditing

    def write_knobs(self, text: str) -> None:
        if not text:
            self.file.unlink()
            return
        # HTCondor skips a config file whose name starts with a dot.
        draft = self.file.with_name(f".{self.file.name}")
        draft.write_text(text, errors="surrogateescape")
        draft.chmod(0o644)
        os.replace(draft, self.file)

    def run(self, *arguments: str) -> tuple[int, str, str]:
        return self.module.run_command([self.program, *arguments], expand_user_and_vars=False)


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    worker = Worker(module)
    try:
        worker.converge()
    except (Failure, OSError) as failure:
        module.fail_json(msg=str(failure), **worker.result)
    module.exit_json(**worker.result)


if __name__ == "__main__":
    main()
