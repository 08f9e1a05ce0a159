"""Evaluate TETHER_ENFORCE_IF for a job whose ad is not at hand, from the little of it that every node keeps."""

from __future__ import annotations

import re

from ..ownership.model.records import Job
from . import tools


def verdicts(expression: str, jobs: list[Job]) -> list[bool | None]:
    """None for each if the expression needs more of the ad than that. Raises TetherError."""
    ads = [{"Owner": job.owner, "User": job.user, "ClusterId": tools.number(job.id.partition(".")[0])} for job in jobs]
    return list(tools.apart(__name__, {"expression": expression, "ads": ads}, seconds=60)["verdicts"])


def _verdict(expression: str, known: dict[str, object]) -> bool | None:
    from .bindings import classad

    # `eval` and a subscript can name any attribute, unknown to `externalRefs`.
    if re.search(r"eval|\[", expression, re.IGNORECASE):
        return None
    ad = classad.ClassAd({name: value for name, value in known.items() if value})
    ad["TetherVerdict"] = classad.ExprTree(f"ifThenElse({expression}, true, false)")
    needed = {name.lower().removeprefix("my.") for name in ad.externalRefs(ad.lookup("TetherVerdict"))}
    if needed - {"", *map(str.lower, ad.keys())}:
        return None
    return ad.eval("TetherVerdict") is True


if __name__ == "__main__":
    tools.answer(lambda expression, ads: {"verdicts": [_verdict(expression, ad) for ad in ads]})
