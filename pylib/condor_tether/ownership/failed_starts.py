"""The wrapper could not execute the job. The starter takes that for a run, so it is told to hold the job after all."""

from __future__ import annotations

from dataclasses import dataclass

from .actions import HoldJob
from .events import StartFailed
from .facts import Outcome, Unknown
from .node import Node


@dataclass(eq=False)
class Failure:
    """The reply is whether the starter has been told."""

    asked: StartFailed


def advance(node: Node, failure: Failure) -> None:
    """In every mode, since it only restores what HTCondor does without a wrapper."""
    asked = failure.asked

    def done(outcome: object) -> None:
        if isinstance(outcome, Unknown):
            node.note("not-held", None, slot=asked.starter.slot, evidence=outcome.why)
        node.reply(asked.ticket, isinstance(outcome, Outcome) and outcome.done)

    # The wrapper is also put in front of the sshd of condor_ssh_to_job, whose failure is not the job's.
    if asked.starter.children[:1] == [asked.wrapper]:
        node.ask(failure, HoldJob(asked.starter.pid, asked.reason, asked.errno, asked.ticket), done, done)
    else:
        done(None)
