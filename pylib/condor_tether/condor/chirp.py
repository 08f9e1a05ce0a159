"""The requests that have a starter put attributes into the job ad, with its next update to the shadow."""

from __future__ import annotations

import re

LONGEST = 988  # of a string: a starter takes 993 bytes, quotes included


def requests(attributes: dict[str, str]) -> list[str]:
    escaped = {name: re.sub(r"[ \t\\]", r"\\\g<0>", value) for name, value in attributes.items()}
    return [f"set_job_attr_delayed {name} {value}" for name, value in escaped.items()]
