"""Whichever generation of the bindings this HTCondor has.

They block, hold the GIL and can abort the process, so the daemon uses them only through `tools.apart`.
"""

try:
    import classad2 as classad
    import htcondor2 as htcondor
except ImportError:
    import classad  # type: ignore[no-redef,unused-ignore]
    import htcondor  # type: ignore[no-redef,unused-ignore]

__all__ = ["classad", "htcondor", "is_expression"]


def is_expression(text: str) -> bool:
    try:
        # Inside an ad, because some versions accept an expression with junk after it.
        return "Value" in classad.ClassAd(f"[Value = ({text})]")
    except Exception:  # noqa: BLE001 - each version raises a type of its own
        return False
