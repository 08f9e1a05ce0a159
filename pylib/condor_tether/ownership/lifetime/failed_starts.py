"""The wrapper could not execute the job. The starter takes that for a run, so it is told to hold the job after all."""

from __future__ import annotations

from ..model.actions import HoldJob
from ..model.events import StartFailed
from ..model.facts import Unknown
from ..model.node import Node


async def hold_job(node: Node, asked: StartFailed) -> bool:
    """Whether the starter has been told. In every mode, since it only restores what HTCondor does without a wrapper."""
    # The wrapper is also put in front of the sshd of condor_ssh_to_job, whose failure is not the job's.
    if asked.starter.children[:1] != [asked.wrapper]:
        return False
    outcome = await node.answer(HoldJob(asked.starter.pid, asked.reason, asked.errno, asked.ticket))
    if isinstance(outcome, Unknown):
        node.note("not-held", None, slot=asked.starter.slot, evidence=outcome.why)
        return False
    return outcome.done
