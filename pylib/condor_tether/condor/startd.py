"""Ask this node's startd about its slots and the jobs in them."""

from __future__ import annotations

import contextlib
import signal
from dataclasses import replace
from pathlib import Path

from ..errors import TetherError
from ..ownership.facts import Slot
from ..ownership.records import Job, host_of
from ..ownership.resources import Gpus, Limits
from .attributes import EARLIER
from .tools import number, table

PARALLEL = "11"
_COLUMNS = {
    "type": "MyType",
    "global_id": "GlobalJobId",
    # Of a slot
    "name": "Name",
    "slot_id": "SlotID",
    "activity": "Activity",
    "partitionable": "PartitionableSlot",
    "memory": "int(Memory)",
    "cpus": "int(Cpus)",
    "state": "State",
    "draining": "Draining",
    "has_gpus": 'stringListIMember("GPUs", MachineResources, " ,")',
    "gpu_ids": 'replaceall(" ", AssignedGPUs, "")',
    "gpu_uuids": 'join(",", evalInEachContext(strcat("GPU-", DeviceUuid), AvailableGPUs))',
    "machine_vacate": "int(MachineMaxVacateTime)",
    # Of a job
    "cluster": "ClusterId",
    "proc": "ProcId",
    "user": "User",
    "owner": "Owner",
    "universe": "JobUniverse",
    "shadow": "MyAddress",
    "slots": "AllRemoteHosts",
    "started": "JobCurrentStartDate",
    "previous_slot": "LastRemoteHost",
    "shutdown": "ParallelShutdownPolicy",
    "checkpoints": "SuccessCheckpointExitCode =!= undefined || SuccessCheckpointExitSignal =!= undefined",
    "kill_signal": "KillSig",
    "job_vacate": "int(JobMaxVacateTime)",
    "lease": "int(JobLeaseDuration)",
    "user_cpu": "real(CumulativeRemoteUserCpu ?: 0)",
    "system_cpu": "real(CumulativeRemoteSysCpu ?: 0)",
    "earlier_cpu": EARLIER,
}


def slots(address_file: str, enforce_if: str) -> list[Slot]:
    """A snapshot holds each running job's whole ad, as the shadow sent it. The bindings cannot ask for one."""
    try:
        address = Path(address_file).read_text().partition("\n")[0]
    except OSError as error:
        raise TetherError(f"cannot read the startd's address: {error}") from None
    command = ["condor_status", "-direct", address, "-snapshot"]
    columns = {**_COLUMNS, "enforced": f"ifThenElse({enforce_if or 'true'}, true, false)"}
    rows = table(command, columns, 10)
    machines = [row for row in rows if row["type"] == "Machine"]
    names = {row["name"] for row in machines if row["partitionable"] != "true"}
    found = []
    for machine in machines:
        claims = _claims(rows, machine)
        if len({(claim["user"], claim["shadow"]) for claim in claims}) > 1:
            # Two attempts of one job, or a forged id. Only a query for this slot alone tells which is its own.
            claims = _claims(table([*command, "-constraint", f'Name == "{machine["name"]}"'], columns, 10), machine)
        found.append(_slot(machine, claims[0] if claims else None, names, enforce_if))
    return found


def _claims(rows: list[dict[str, str]], machine: dict[str, str]) -> list[dict[str, str]]:
    return [row for row in rows if row["type"] == "Slot.Claim" and row["global_id"] == machine["global_id"] != ""]


def _slot(machine: dict[str, str], claim: dict[str, str] | None, names: set[str], enforce_if: str) -> Slot:
    name, limits = machine["name"], Limits(number(machine["memory"]) or 0, number(machine["cpus"]) or 0)
    slot = Slot(name, number(machine["slot_id"]) or 0, machine["activity"], machine["partitionable"] == "true", limits)
    ids, uuids = (tuple(filter(None, machine[column].split(","))) for column in ("gpu_ids", "gpu_uuids"))
    slot = replace(
        slot,
        gpus=Gpus(ids, uuids) if machine["has_gpus"] == "true" else None,
        claimed=machine["state"] in ("Claimed", "Preempting", "Matched"),
        draining=machine["draining"] == "true" or machine["state"] == "Drained",
    )
    if not claim:
        return slot
    job = _job(machine, claim, enforce_if)
    # Where the list does not name node 0's own slot, the attempt lasts as long as any run that could be node 0.
    unnamed = job.slots[0] not in names and host_of(job.slots[0]) == host_of(name)
    leads = job.slots[0] == name or (unnamed and claim["proc"] == "0")
    return replace(slot, job=job, shadow=claim["shadow"], leads=leads, earlier_cpu=_earlier_cpu(claim))


def _earlier_cpu(claim: dict[str, str]) -> tuple[float, ...]:
    """Empty if the job has made something else of its cumulative times."""
    started, _, noted = claim["earlier_cpu"].partition(",")
    words = noted.split(",") if started and started == claim["started"] else [claim["user_cpu"], claim["system_cpu"]]
    with contextlib.suppress(ValueError):
        user, system = map(float, words)
        if 0 <= user < 1e18 and 0 <= system < 1e18:
            return user, system
    return ()


def _job(machine: dict[str, str], claim: dict[str, str], enforce_if: str) -> Job:
    parallel = claim["universe"] == PARALLEL and bool(claim["slots"])
    grace, most = number(claim["job_vacate"]), number(machine["machine_vacate"])
    return Job(
        id=f"{claim['cluster']}.{0 if parallel else claim['proc']}",
        schedd=claim["global_id"].partition("#")[0],
        user=claim["user"],
        owner=claim["owner"],
        slots=claim["slots"].split(",") if parallel else [machine["name"]],
        parallel=parallel,
        wait_for_all=parallel and claim["shutdown"].upper() == "WAIT_FOR_ALL",
        started=number(claim["started"]) or 0,
        previous_slot=claim["previous_slot"],
        kill_signal=_signal(claim["kill_signal"]),
        grace=None if grace is None else min(grace, 600 if most is None else most),
        lease=number(claim["lease"]) or Job.lease,
        checkpoints=claim["checkpoints"] == "true" and not parallel,
        enforced=claim["enforced"] == "true",
        verdicts={enforce_if: claim["enforced"] == "true"} if enforce_if else {},
    )


def _signal(word: str) -> int:
    with contextlib.suppress(KeyError, ValueError):
        name = "SIG" + word.upper().removeprefix("SIG")
        return int(signal.Signals(int(word)) if word.isdigit() else signal.Signals[name])
    return int(signal.SIGTERM)
