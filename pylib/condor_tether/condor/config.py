"""Read this node's HTCondor configuration."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field, replace

from .. import codec
from ..knobs import KNOBS, Knob, Settings, read_boolean, read_settings
from ..ownership.model.resources import Resource, SlotRules
from . import site_programs, tools
from .config_files import misnamed, where_set

# NAME, or NAME=/pattern/replacement/ with any character for the slash.
_RULE = re.compile(r"(\w+)(?:=\s*(\S).*?\2.*?\2|\s*$)")
_RULES_KNOB = re.compile(r"(?:\w+\.)*ENVIRONMENT_FOR_Assigned(\w+)", re.IGNORECASE)


@dataclass
class Config:
    settings: Settings = field(default_factory=Settings)
    errors: list[str] = field(default_factory=list)
    may_spare_more: bool = False  # one of the errors may be in a line that is meant to spare processes
    node: str = ""
    log_dir: str = ""
    startd_address_file: str = ""
    starter: SlotRules = field(default_factory=SlotRules)
    site_programs: dict[str, str] = field(default_factory=dict)  # empty only while the config is unread


def load() -> Config:
    from .bindings import param as value

    settings, errors = _read_knobs()
    return Config(
        settings=settings,
        errors=[error for _, error in errors],
        may_spare_more=any(knob is None or knob.spares for knob, _ in errors),
        node=value("FULL_HOSTNAME").lower(),
        startd_address_file=value("STARTD_ADDRESS_FILE"),
        log_dir=value("LOG"),
        starter=_slot_rules(),
        site_programs=site_programs.configured(),
    )


def load_apart() -> Config:
    """In a process of its own, so that the caller never has the bindings in it."""
    return codec.decode(Config, tools.apart(__name__, {}, seconds=120))


def is_true(name: str, default: bool = False) -> bool:
    from .bindings import evaluate, param

    with contextlib.suppress(ValueError):
        return read_boolean(evaluate(param(name)))
    return default


def _read_knobs() -> tuple[Settings, list[tuple[Knob | None, str]]]:
    """With each error comes the knob that its line is meant to set, if that can be told."""
    from . import conditions
    from .bindings import evaluate, htcondor, param

    settings, wrong = read_settings({knob.name: param(knob.name) for knob in KNOBS}, evaluate)
    errors: list[tuple[Knob | None, str]] = []
    for knob in KNOBS:
        text, hint = param(knob.name), f"Accepted: {knob.syntax.accepted}."
        if knob in wrong:
            fault = "is not valid"
            if "#" in text:
                hint = f"HTCondor has no comments after a value, so give it a line of its own. {hint}"
        elif knob.attribute == "enforce_if" and (mistake := conditions.mistake(text, param("UID_DOMAIN"))):
            fault, hint = mistake
        else:
            continue
        errors.append((knob, f"{knob.name} = {text!r} in {where_set(knob.name)} {fault}. {hint}"))
    errors += misnamed([name for name in htcondor.param if param(name)], param("TETHER_LIBEXEC"))
    return replace(settings, exempt_users=with_accounts(settings.exempt_users, param("UID_DOMAIN"))), errors


def _slot_rules() -> SlotRules:
    """What the configuration has a starter do to its job."""
    from .bindings import htcondor, param

    def knob(name: str) -> str:
        return f"STARTER.{name}" if f"STARTER.{name}" in htcondor.param else name

    # The starter sets these two for GPUs whatever the rules say.
    variables = {"gpus": ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"]}
    for rules in filter(None, map(_RULES_KNOB.fullmatch, htcondor.param)):
        variables.setdefault(rules[1].lower(), []).extend(name for name, _ in _RULE.findall(param(rules[0])))
    base, private = param(knob("BASE_CGROUP")), re.findall(r"/[\w/]+", param(knob("MOUNT_UNDER_SCRATCH")))
    private += ["/dev/shm"] * is_true(knob("MOUNT_PRIVATE_DEV_SHM"), True)
    return SlotRules(
        base_cgroup=base,
        limits_memory=bool(base) and (param(knob("CGROUP_MEMORY_LIMIT_POLICY")) or "hard") == "hard",
        limits_swap=is_true(knob("DISABLE_SWAP_FOR_JOB"), False),
        hides_gpus=bool(base) and is_true(knob("STARTER_HIDE_GPU_DEVICES"), True),
        pins_cpus=any(is_true(knob(f"{how}_CPU_AFFINITY"), False) for how in ("ASSIGN", "ENFORCE")),
        private_folders=tuple(path for path in ("/tmp", "/var/tmp", "/dev/shm") if path in private),
        resources=tuple(
            Resource(name, tuple(names), param(knob(f"ENVIRONMENT_VALUE_FOR_UnAssigned{name}")))
            for name, names in variables.items()
        ),
    )


def with_accounts(users: tuple[str, ...], uid_domain: str) -> tuple[str, ...]:
    """HTCondor's alice@UID_DOMAIN is the account alice. The whole name stays, as an account can have an @ too."""
    parts = (user.rpartition("@") for user in users)
    names = (name for name, _, domain in parts if domain.lower() == uid_domain.lower())
    return tuple(dict.fromkeys([*users, *filter(None, names)]))


if __name__ == "__main__":
    print(codec.dumps(load()))
