"""Jobs that run in their schedd's queue, and in no slot. A shadow that is stopped or hung leaves them so."""

from __future__ import annotations

import time
from collections.abc import Collection

from ..ownership.model.records import host_of
from . import job_lookup
from .history import RUNNING, schedd_of
from .job_lookup import Key
from .queries import Ad
from .roster import Roster

# A healthy job is in no slot for a moment, before its starter has begun and after that has exited.
STARTING, EXITING = 15, 2


def among(running: Collection[Key], known: Roster) -> list[Ad]:
    """The roster must have their slots. Only a startd's own word counts, as the collector's copy may be behind."""
    ads = _long_running(_in_no_slot(running, known))
    answered = known.ask({host_of(ad["RemoteHost"]) for ad in ads.values()})
    # A host can have several startds. What follows a slot's first @ is the name of its own.
    startds = {str(known.workers[node].ad.get("Name")).partition("@")[2] for node in answered}
    if not (keys := _in_no_slot([key for key in ads if ads[key]["RemoteHost"].partition("@")[2] in startds], known)):
        return []
    time.sleep(EXITING)
    return [_entry(*key, ad) for key, ad in sorted(_long_running(keys).items())]


def _in_no_slot(jobs: Collection[Key], known: Roster) -> set[Key]:
    return set(jobs) - {(schedd_of(slot), slot.get("JobId")) for it in known.workers.values() for slot in it.slots}


def _long_running(jobs: Collection[Key]) -> dict[Key, Ad]:
    now = time.time()
    ads = job_lookup.job_ads(jobs, now + job_lookup.MARGIN, ("Owner", "JobStatus", "JobCurrentStartDate", "RemoteHost"))
    begun = {key: ad for key, ad in ads.items() if ad.get("JobCurrentStartDate", now) < now - STARTING}
    return {
        key: ad for key, ad in begun.items() if ad.get("JobStatus") == RUNNING and type(ad.get("RemoteHost")) is str
    }


def _entry(schedd: str, job: str, ad: Ad) -> Ad:
    node = host_of(ad["RemoteHost"])
    text = (
        f"Job {job} of {ad.get('Owner')} is running in the queue of {schedd}, but {node} has no slot that runs it. "
        "Its condor_shadow is stopped or hung, or waits for the job's lease to run out. Kill that to have it restarted."
    )
    return {"job": job, "schedd": schedd, "owner": ad.get("Owner"), "node": node, "text": text}
