"""Whichever generation of the bindings this HTCondor has.

They block, hold the GIL and can abort the process, so the daemon uses them only through `tools.apart`.
"""

import math
import os

try:
    import classad2 as classad
    import htcondor2 as htcondor
except ImportError:
    import classad  # type: ignore[no-redef,unused-ignore]
    import htcondor  # type: ignore[no-redef,unused-ignore]

__all__ = ["classad", "evaluate", "htcondor", "is_expression", "param", "use_roots_tokens"]


def param(name: str) -> str:
    try:
        return str(htcondor.param.get(name, ""))
    except UnicodeDecodeError as error:
        return os.fsdecode(bytes(error.object))


def use_roots_tokens() -> None:
    """Unlike HTCondor's tools, the bindings would look for them in /root."""
    if os.geteuid() == 0 and not param("SEC_TOKEN_DIRECTORY"):
        htcondor.param["SEC_TOKEN_DIRECTORY"] = param("SEC_TOKEN_SYSTEM_DIRECTORY")


def is_expression(text: str) -> bool:
    try:
        # Inside an ad, because some versions accept an expression with junk after it.
        return "Value" in classad.ClassAd(f"[Value = ({text}); Bare = {text}]")
    except Exception:  # noqa: BLE001 - each version raises a type of its own
        return False


def evaluate(text: str) -> str:
    """The whole number that HTCondor makes of a knob's text, where true is 1. Raises ValueError."""
    if is_expression(text):
        # An `if` in HTCondor's configuration knows these words too.
        value = classad.ClassAd(f"[yes = true; t = true; no = false; f = false; Value = ({text})]").eval("Value")
        if type(value) in (bool, int, float) and math.isfinite(value):  # undefined and error are enums of int
            return str(int(value))
    raise ValueError(text)
