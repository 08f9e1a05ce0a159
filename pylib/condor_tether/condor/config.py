"""Read this node's HTCondor configuration."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace

from .. import codec
from ..knobs import KNOBS, Knob, Settings, read_boolean, read_settings
from ..ownership.model.resources import SlotRules
from . import misnamed, site_programs, starter_config, tools
from .config_files import where_set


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
        starter=starter_config.load(is_true),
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
    errors += misnamed.errors([name for name in htcondor.param if param(name)], param("TETHER_LIBEXEC"))
    return replace(settings, exempt_users=with_accounts(settings.exempt_users, param("UID_DOMAIN"))), errors


def with_accounts(users: tuple[str, ...], uid_domain: str) -> tuple[str, ...]:
    """HTCondor's alice@UID_DOMAIN is the account alice. The whole name stays, as an account can have an @ too."""
    parts = (user.rpartition("@") for user in users)
    names = (name for name, _, domain in parts if domain.lower() == uid_domain.lower())
    return tuple(dict.fromkeys([*users, *filter(None, names)]))


if __name__ == "__main__":
    print(codec.dumps(codec.encode(load())))
