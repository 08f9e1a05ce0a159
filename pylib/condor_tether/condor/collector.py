"""What the daemon asks the collector. `doctor` asks in the same way, to try it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable
from typing import Any

from ..errors import TetherError
from ..text import ad_literal
from . import tools
from .addresses import Address

STORY, AUDIT = "TetherStory", "TetherAudit"
FIRST_SLOT = "SlotID == 1 && DynamicSlot =!= true"

Ad = dict[str, Any]


def submit_only_addresses() -> set[str]:
    """Of hosts that have a schedd and no startd."""
    workers = _workers()
    machines = {str(ad.get("Machine")).lower() for ad in workers}
    submit_hosts = [ad for ad in _ads(["-schedd"], "Machine") if str(ad.get("Machine")).lower() not in machines]
    # Only ours: any other startd may be in a private network elsewhere, or have the submit host forward for it.
    return _hosts(submit_hosts) - _hosts(filter(_is_tethered, workers))


def tethered_addresses() -> set[str]:
    """Of the workers that are set up to run our daemon."""
    return _hosts(filter(_is_tethered, _workers()))


def addresses_by_address() -> dict[str, list[str]]:
    """For each address of a worker that runs our daemon, all of that worker's."""
    workers = [str(ad.get("TetherAddresses") or "").split() for ad in _workers()]
    return {address: addresses for addresses in workers for address in addresses}


def schedds(constraint: str = "true") -> dict[str, str]:
    """Each one's address, by its name."""
    ads = _ads(["-schedd", "-constraint", constraint], "Name")
    return {str(ad["Name"]): str(ad["MyAddress"]) for ad in ads if {"Name", "MyAddress"} <= ad.keys()}


def schedd_address(name: str) -> str:
    if not (found := schedds(f"Name == {ad_literal(name)}")):
        raise TetherError(f"the collector knows no schedd {name}")
    return next(iter(found.values()))


def allows(command: str) -> bool:
    with contextlib.suppress(TetherError):
        tools.run("condor_ping", "-type", "collector", command, seconds=10)
        return True
    return False


def names_in(collector_host: str) -> list[str]:
    return list(dict.fromkeys(collector_host.replace(",", " ").split()))


def _workers() -> list[Ad]:
    # Not with -startd, which asks for the daemons' own ads. Only the slots' have our attributes.
    return _ads(["-constraint", FIRST_SLOT], "Machine", "TetherHealthy", "TetherAddresses")


def _is_tethered(ad: Ad) -> bool:
    return ad.get("TetherHealthy") is not None


def _hosts(ads: Iterable[Ad]) -> set[str]:
    """A daemon of ours lists its node's addresses. HTCondor names one network only, and maybe a forwarding host."""
    found: set[str] = set()
    for ad in ads:
        found.update(str(ad.get("TetherAddresses") or "").split() or Address.parse(str(ad.get("MyAddress"))).hosts)
    return found


def _ads(selection: list[str], *attributes: str) -> list[Ad]:
    """Not as a `tools.table`, which would spoil the escapes in an address."""
    wanted = ",".join(["MyAddress", *attributes])
    printed = tools.run("condor_status", *selection, "-json", "-attributes", wanted, seconds=10)
    try:
        return list(json.loads(printed.strip() or "[]"))
    except ValueError:
        raise TetherError("condor_status printed something unexpected") from None
