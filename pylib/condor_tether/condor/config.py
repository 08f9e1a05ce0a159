"""Read this node's HTCondor configuration."""

from __future__ import annotations

import contextlib
import re
import subprocess
from dataclasses import dataclass, field

from .. import codec
from ..client.site import SITE_PROGRAMS
from ..knobs import EXPRESSION, KNOBS, Knob, Settings, read_settings
from . import tools


@dataclass
class Config:
    settings: Settings = field(default_factory=Settings)
    errors: list[str] = field(default_factory=list)
    node: str = ""
    log_dir: str = ""
    startd_address_file: str = ""
    base_cgroup: str = ""
    limits_memory: bool = False
    limits_swap: bool = False
    site_programs: dict[str, str] = field(default_factory=dict)


def load() -> Config:
    from .bindings import htcondor, is_expression

    def value(name: str) -> str:
        return str(htcondor.param.get(name, ""))

    values = {knob.name: value(knob.name) for knob in KNOBS}
    settings, wrong = read_settings(values)
    wrong += [k for k in KNOBS if k.syntax is EXPRESSION and values[k.name] and not is_expression(values[k.name])]
    keyword = value("TETHER_HOOK_KEYWORD")
    return Config(
        settings=settings,
        errors=[_complaint(knob, values[knob.name]) for knob in wrong],
        node=value("FULL_HOSTNAME").lower(),
        startd_address_file=value("STARTD_ADDRESS_FILE"),
        log_dir=value("LOG"),
        base_cgroup=value("BASE_CGROUP"),
        limits_memory=bool(value("BASE_CGROUP")) and (value("CGROUP_MEMORY_LIMIT_POLICY") or "hard") == "hard",
        limits_swap=value("DISABLE_SWAP_FOR_JOB").lower() != "false",
        site_programs={
            role: value(macro.replace("$(TETHER_HOOK_KEYWORD)", keyword)[2:-1]) for role, macro in SITE_PROGRAMS.items()
        },
    )


def load_apart() -> Config:
    """In a process of its own, so that the caller never has the bindings in it."""
    return codec.decode(Config, tools.apart(__name__, {}, seconds=120))


def where_set(name: str, subsystem: str = "TOOL") -> str:
    """The file and line that set a knob. The bindings do not tell."""
    command = ["condor_config_val", "-subsystem", subsystem, "-verbose", name]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        # It fails for a knob that is set to nothing, and still tells where.
        shown = subprocess.run(command, capture_output=True, errors="surrogateescape", timeout=20).stdout
        if found := re.search(r"^ # at: (.*)", shown, re.MULTILINE):
            return found[1]
    return "an unknown file"


def _complaint(knob: Knob, text: str) -> str:
    return f"{knob.name} = {text!r} in {where_set(knob.name)} is not valid. Accepted: {knob.syntax.accepted}."


if __name__ == "__main__":
    print(codec.dumps(codec.encode(load())))
