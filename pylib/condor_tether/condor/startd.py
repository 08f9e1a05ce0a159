"""Ask this node's startd about its slots and the jobs in them."""

from __future__ import annotations

import contextlib
import re
import signal
from dataclasses import replace
from pathlib import Path

from ..errors import TetherError
from ..ownership.model.facts import Slot
from ..ownership.model.records import Job, host_of
from ..ownership.model.resources import Gpus, Limits
from . import job_usage, literals, tools
from .attributes import EARLIER
from .literals import Ad

PARALLEL = 11
LONGEST_SLOT_LIST = 1 << 20
MACHINE_VACATE = 600  # HTCondor's default
UNKNOWN_LEASE = 7 * 24 * 3600
_VACATE, _MOST_VACATE = "JobMaxVacateTime", "MachineMaxVacateTime"
_CUMULATIVE = ("CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu")


def slots(address_file: str, enforce_if: str) -> list[Slot]:
    """A snapshot holds each running job's whole ad, as the shadow sent it. The bindings cannot ask for one."""
    try:
        address = Path(address_file).read_text().partition("\n")[0]
    except OSError as error:
        raise TetherError(f"cannot read the startd's address: {error}") from None
    # To sort the ads, the tool would evaluate each job's Name.
    snapshot = tools.run("condor_status", "-direct", address, "-snapshot", "-long:new", "-sort", "none", seconds=10)
    return read(snapshot, enforce_if)


def read(snapshot: str, enforce_if: str) -> list[Slot]:
    machines: list[Ad] = []
    claims: dict[Ad, Ad] = {}
    for line in snapshot.split("\n"):
        ad = Ad(line if '"Machine"' in line or '"Slot.Claim"' in line else "")
        if (kind := ad.word("MyType")) == "Machine":
            machines.append(ad)
        # A claim follows its slot. It stays there when its script has exited, but then the slot names no job.
        elif kind == "Slot.Claim" and machines and ad.word("GlobalJobId") == machines[-1].word("GlobalJobId") != "":
            claims[machines[-1]] = ad
    names = {machine.word("Name") for machine in machines if machine.word("PartitionableSlot") != "true"}
    verdicts = dict(zip(claims, literals.verdicts(enforce_if, [*claims.values()]))) if enforce_if else {}
    vacate_times = _vacate_times([it for it, claim in claims.items() if claim.source(_VACATE) != "undefined"])
    found = []
    for machine in machines:
        slot = _slot(machine)
        if claim := claims.get(machine):
            job = _job(slot.name, claim, vacate_times.get(machine, MACHINE_VACATE))
            job = _judged(job, enforce_if, verdicts.get(machine))
            # Where the list does not name node 0's own slot, the attempt lasts as long as any run that could be node 0.
            unnamed = job.slots[0] not in names and host_of(job.slots[0]) == host_of(slot.name)
            leads = job.slots[0] == slot.name or (unnamed and claim.number("ProcId") == 0)
            slot = replace(slot, job=job, shadow=claim.word("MyAddress"), leads=leads, earlier_cpu=_earlier_cpu(claim))
            # A request that is an expression counts as what the slot has.
            memory, cpus = claim.number("RequestMemory"), claim.number("RequestCpus")
            slot = replace(slot, requested=Limits(memory or slot.limits.memory_mb, cpus or slot.limits.cpus))
            slot = replace(slot, earlier_usage=_earlier_usage(claim, job, slot))
        found.append(slot)
    return found


def local_slots(name: str, ads: list[Ad], enforce_if: str) -> list[Slot]:
    """What stands for a slot in the local universe, for each of these jobs. It has no size."""
    verdicts = literals.verdicts(enforce_if, ads) if enforce_if else [False] * len(ads)
    jobs = (_judged(_job(name, ad, MACHINE_VACATE), enforce_if, verdict) for ad, verdict in zip(ads, verdicts))
    return [Slot(name, 0, "Busy", False, Limits(), job, leads=True) for job in jobs]


def _judged(job: Job, enforce_if: str, verdict: bool | None) -> Job:
    return replace(job, enforced=bool(verdict), verdicts={enforce_if: bool(verdict)}) if enforce_if else job


def _slot(machine: Ad) -> Slot:
    state = machine.word("State")
    return Slot(
        name=machine.word("Name"),
        id=machine.number("SlotID") or 0,
        activity=machine.word("Activity"),
        partitionable=machine.word("PartitionableSlot") == "true",
        limits=Limits(machine.number("Memory") or 0, machine.number("Cpus") or 0),
        gpus=_gpus(machine),
        claimed=state in ("Claimed", "Preempting", "Matched"),
        draining=machine.word("Draining") == "true" or state == "Drained",
    )


def _gpus(machine: Ad) -> Gpus | None:
    if "gpus" not in re.findall(r"\w+", machine.source("MachineResources").lower()):
        return None
    ids = re.findall(r'[^", ]+', machine.source("AssignedGPUs")) if machine.word("AssignedGPUs") else []
    devices = [Ad(machine.source(name)) for name in re.findall(r"\w+", machine.source("AvailableGPUs"))]
    return Gpus(tuple(ids), tuple(f"GPU-{uuid}" for device in devices if (uuid := device.word("DeviceUuid"))))


def _earlier_cpu(claim: Ad) -> tuple[float, ...]:
    """Empty if the job has made something else of its cumulative times."""
    started, _, noted = claim.word(EARLIER).partition(",")
    words = [claim.word(name) or "0" for name in _CUMULATIVE if claim.is_literal(name)]
    with contextlib.suppress(ValueError):
        user, system = map(float, noted.split(",") if started == claim.word("JobCurrentStartDate") != "" else words)
        if 0 <= user < 1e18 and 0 <= system < 1e18:
            return user, system
    return ()


def _earlier_usage(claim: Ad, job: Job, slot: Slot) -> str:
    if not (slot.leads and (seconds := claim.real("RemoteWallClockTime"))):
        return ""
    node = "" if job.parallel else job_usage.name_of(job.previous_slot, slot.name)
    counted = job_usage.Share(node, 1, slot.requested.cpus, slot.requested.memory_mb, seconds, sum(slot.earlier_cpu))
    # An older starter passes our updates on to the startd, whose copy then has this attempt's figures too.
    noted = "" if claim.number("ChirpTetherStarted") == job.started else claim.word(f"Chirp{job_usage.ATTRIBUTE}")
    return job_usage.as_text(job_usage.so_far(noted, counted))


def _job(slot: str, claim: Ad, most_grace: int) -> Job:
    """Where the job has an expression, it gets the value by which its processes live longest."""
    hosts = claim.word("AllRemoteHosts", LONGEST_SLOT_LIST)
    parallel = claim.number("JobUniverse") == PARALLEL and bool(hosts)
    waits = claim.word("ParallelShutdownPolicy").upper() == "WAIT_FOR_ALL"
    checkpoints = any(claim.source(f"SuccessCheckpointExit{by}") != "undefined" for by in ("Code", "Signal"))
    lease = claim.number("JobLeaseDuration") if claim.is_literal("JobLeaseDuration") else UNKNOWN_LEASE
    grace = claim.number(_VACATE) if claim.is_literal(_VACATE) else most_grace
    return Job(
        id=f"{claim.word('ClusterId')}.{0 if parallel else claim.word('ProcId')}",
        schedd=claim.word("GlobalJobId").partition("#")[0],
        user=claim.word("User"),
        owner=claim.word("Owner"),
        slots=hosts.split(",") if parallel else [slot],
        parallel=parallel,
        wait_for_all=parallel and (waits or not claim.is_literal("ParallelShutdownPolicy")),
        started=claim.number("JobCurrentStartDate") or 0,
        previous_slot=claim.word("LastRemoteHost"),
        kill_signal=_signal(claim.word("KillSig")),
        grace=None if grace is None else min(grace, most_grace),
        lease=lease or Job.lease,
        checkpoints=checkpoints and not parallel,
    )


def _vacate_times(machines: list[Ad]) -> dict[Ad, int]:
    """The site's limit on a job's grace period, of the slots that have one."""
    found = {machine: machine.number(_MOST_VACATE) for machine in machines}
    for expression in {machine.source(_MOST_VACATE) for machine in machines if not machine.is_literal(_MOST_VACATE)}:
        alike = [machine for machine in machines if machine.source(_MOST_VACATE) == expression]
        found.update(zip(alike, map(tools.number, literals.evaluate(f"int({expression})", alike))))
    return {machine: seconds for machine, seconds in found.items() if seconds is not None}


def _signal(word: str) -> int:
    with contextlib.suppress(KeyError, ValueError):
        name = "SIG" + word.upper().removeprefix("SIG")
        return int(signal.Signals(int(word)) if word.isdigit() else signal.Signals[name])
    return int(signal.SIGTERM)
