"""Leave ads of our own types with one collector. That needs DAEMON authorization there."""

from __future__ import annotations

from typing import Any

from . import queries, tools
from .collector import STORY, names_in
from .queries import Ad


def collectors() -> list[str]:
    return names_in(tools.run("condor_config_val", "COLLECTOR_HOST"))


def send(collector: str, started: int | None, ads: list[Ad], withdrawn: list[tuple[str, str]]) -> int:
    """Returns when the collector started. Unless that is `started`, it has lost its ads, and nothing is sent.

    `withdrawn` are each a type and a name. Raises TetherError.
    """
    order = {"collector": collector, "started": started, "ads": ads, "withdrawn": withdrawn}
    return int(tools.apart(__name__, order, queries.FIRST_ANSWER + queries.WHOLE_ANSWER + 10, urgent=False)["started"])


def _send(collector: str, started: int | None, ads: list[Ad], withdrawn: list[list[str]]) -> dict[str, Any]:
    from .bindings import classad, htcondor, use_roots_tokens
    from .roster import start_time

    use_roots_tokens()
    if (now_started := start_time(collector)) == started:
        # By name, which spares the collector a search.
        invalidations = [
            classad.ClassAd({"MyType": "Query", "TargetType": kind, "Name": name}) for kind, name in withdrawn
        ]
        htcondor.Collector(collector).advertise(invalidations, "INVALIDATE_ADS_GENERIC")
        # The audit ad comes last, as it vouches for the stories.
        ads.sort(key=lambda ad: ad["MyType"] != STORY)
        htcondor.Collector(collector).advertise([classad.ClassAd(ad) for ad in ads], "UPDATE_AD_GENERIC")
    return {"started": now_started}


if __name__ == "__main__":
    tools.answer(_send)
