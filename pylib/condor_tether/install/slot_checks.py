"""Whether the slots that the startd has now carry our attributes and our part of START."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..condor import config_files, queries
from ..condor.queries import Ad
from ..errors import TetherError
from . import condor_config, running
from .findings import NOTE, OK, Finding
from .wiring import GOES_ON_MATCHING, WITHHOLDING

PROBE_SECONDS = 6  # a probe that has just been configured or has died is started within this
_WANTED = ["Name", "SlotTypeID", "TetherHealthy", "Start", "Draining", "Requirements"]


def check_slots() -> Iterator[Finding]:
    if not running.processes("condor_startd"):
        return
    try:
        running.wait_until(lambda: all(slot["probed"] for slot in _slots()), PROBE_SECONDS)
        slots = _slots()
    except (TetherError, OSError) as error:
        yield Finding(
            NOTE, "slots", f"the slot ads cannot be checked: {error}", "Run doctor again once the startd answers."
        )
        return
    yield from list(_judge(slots)) or [Finding(OK, "slots", "each slot's ad has our attributes and our part of START")]


def _slots() -> list[Ad]:
    address = Path(condor_config.value("STARTD_ADDRESS_FILE", "STARTD")).read_text().partition("\n")[0]
    return queries.ask(lambda: _ask(address))


def _ask(address: str) -> list[Ad]:
    from ..condor.bindings import htcondor

    # A dynamic slot has its parent's START, and gets our attributes only with their next change.
    slots = htcondor.Collector(address).query(htcondor.AdType.Startd, "DynamicSlot =!= true", _WANTED)
    return [
        {
            "name": ad["Name"],
            "type": ad.get("SlotTypeID"),
            "probed": "TetherHealthy" in ad,
            # A slot that is drained or withdrawn has another START for the while.
            "withholds": WITHHOLDING in str(ad.get("Start"))
            or ad.get("Draining") is True
            or ad.get("Requirements") is False,
        }
        for ad in slots
    ]


def _judge(slots: list[Ad]) -> Iterator[Finding]:
    if bare := [slot for slot in slots if not slot["probed"]]:
        knobs = map(condor_config.line_of, condor_config.names(r"STARTD_CRON_TETHER_"))
        theirs = [line for line in knobs if f" in {condor_config.value('TETHER_LIBEXEC')}/tether.conf," not in line]
        fix = (
            f"Remove {' and '.join(theirs)}." if theirs else f"Run condor_reconfig, and see {running.log('StartLog')}."
        )
        yield Finding(NOTE, "slots", f"our attributes are missing from {_listed(bare)}", fix)
    if matching := [slot for slot in slots if not slot["withholds"]]:
        name, place = config_files.definition(f"SLOT_TYPE_{matching[0]['type']}_START", "-startd")
        if place == config_files.NOWHERE:
            name, place = config_files.definition("START", "-startd")
        text = f"the START of {_listed(matching)} lacks our part, so {GOES_ON_MATCHING}"
        yield Finding(
            NOTE, "slots", text, f"The startd goes by {name} in {place}. If that is old, run condor_reconfig."
        )


def _listed(slots: list[Ad]) -> str:
    first = slots[0]["name"].partition("@")[0]
    return first if len(slots) == 1 else f"{first} and {len(slots) - 1} more"
