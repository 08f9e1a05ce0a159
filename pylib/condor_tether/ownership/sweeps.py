"""The net under the events, and the last steps: an ended attempt is settled, and old records are forgotten."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from functools import partial
from typing import TypeVar

from ..handles import Account, Holding
from .attribution import logins, strays
from .ending import annexes, suspects
from .lifetime import runs
from .lifetime.attempts import KILL_SECONDS
from .model.actions import Drop, RemoveCgroup, SignOff, Sweep
from .model.facts import Outcome, Survey, Unknown
from .model.node import Node
from .model.records import Annex, AnnexState, Attempt, Run, Suspect

# An ended run's marker still claims strays for this long, and an ended attempt is still known.
LINGER = 600
MOST_LINGERING = 256
# For this long a connection can still be traced to the cgroup of a run that has ended.
CGROUP_LINGER = 10
MOST_NAMESPACES = 200
# An attempt's ranks get the cores first, to exit.
SWEEP_AFTER_SIGNAL = 0.03
_AT_REST = (AnnexState.LEFT, AnnexState.UNKILLABLE, AnnexState.CLOSED)

Ended = TypeVar("Ended", Run, Attempt)


async def keep_sweeping(node: Node) -> None:
    while True:
        await node.until(lambda: sweep(node, node.task, node.sweep_at))
        node.sweep_at = node.now + (1 if node.is_failing(Sweep) else node.policy.settings.sweep_interval)


def sweep(node: Node, subject: object, since: float) -> Survey | Unknown | None:
    def send() -> None:
        # What is in an ended run's cgroup may be the slot's next job.
        holders = [holder for holder in node.holders() if isinstance(holder, Annex) or not holder.starter_gone]
        ending = [attempt for attempt in node.attempts.values() if attempt.ended and not attempt.settled]
        request = Sweep(
            holdings={holder.id: holder.holding for holder in holders},
            slots={run.id for run in node.live_runs()},
            suspects={suspect.id: suspect.holding for suspect in node.suspects.values()},
            starters={run.starter for run in node.live_runs() if run.uid},
            logins={root: login.presumed_user for root, login in node.logins.items()},
            marked_uids=node.marked_uids() - {0},
            urgent_uids={part.uid for attempt in ending for part in node.parts.get(attempt.id, ())} - {0},
        )
        node.share(request, partial(_swept, node, node.now))

    return node.shared(subject, since, Sweep, send)


def settle(node: Node, attempt: Attempt) -> None:
    """Find an ended attempt's last strays, wait for its annexes, and then tell its lead or sum it up."""
    if attempt.settled:
        _report(node, attempt)
        return
    own_annexes, own_runs = node.annexes_of(attempt), node.runs_of(attempt)
    for annex in own_annexes if attempt.sweep_since is None else ():
        unsignalled = annex.state in (AnnexState.OPEN, AnnexState.SIGNALLING)
        if unsignalled or (annex.ending and node.before(annex.crowd_until, attempt)):
            return
    attempt.sweep_since = attempt.sweep_since or node.now + SWEEP_AFTER_SIGNAL
    if own_runs or own_annexes or node.suspects_of(attempt):
        if isinstance(swept := sweep(node, attempt, attempt.sweep_since), Unknown):
            attempt.sweep_since = node.now + 1
            node.before(attempt.sweep_since, attempt)
        if not isinstance(swept, Survey):
            return
    if (
        any(strays.is_abandoned(node, run) and not run.looked for run in own_runs)
        or any(claim.holder.attempt == attempt.id for claim in node.claims)
        or any(annex.state not in _AT_REST for annex in own_annexes)
        or any(node.is_out(suspect, RemoveCgroup) for suspect in node.suspects_of(attempt))
    ):
        return
    for name in attempt.namespaces:
        node.note("namespace", attempt, name=name)
    attempt.settled, attempt.report_by = True, node.now + node.policy.grace(attempt.job) + KILL_SECONDS
    node.alarm("lead-silent", attempt.id)
    node.save(attempt)


def _report(node: Node, attempt: Attempt) -> None:
    if attempt.report_by is None:
        return
    if not node.leads(attempt):
        node.ask(attempt, SignOff(attempt), lambda _: None)
    elif (complete := attempt.is_clean_everywhere) or not node.before(attempt.report_by, attempt):
        figures = asdict(node.usage_everywhere(attempt))
        figures["by_node"] = [{"node": name, **asdict(it)} for name, it in node.usage_by_node(attempt).items()]
        complete = complete and not (figures["cut_short"] or any(run.out_of_sight for run in node.runs_of(attempt)))
        node.note("usage", attempt, nodes=1 + len(attempt.reports), complete=complete, **figures)
        node.save(attempt)
    else:
        return
    attempt.report_by = None


def _swept(node: Node, asked: float, survey: Survey) -> None:
    node.swept_at = node.now
    for holder_id, (before, after) in survey.traced.items():
        if holder := node.holder(holder_id) or node.suspects.get(holder_id):
            node.retrace(holder, before, after)
    # Not at every job's end: most starters found then are about to announce themselves.
    node.new_starters = node.new_starters or survey.new_starters
    if asked >= node.sweep_at and (node.new_starters or any(map(runs.may_have_more, node.live_runs()))):
        node.new_starters = False
        runs.discover_at(node, node.now)
    for seen in survey.logins:
        logins.found(node, seen)
    for holder_id, namespace in survey.namespaces:
        attempt = node.attempts.get(holder.attempt) if (holder := node.holder(holder_id)) else None
        is_engines = isinstance(holder, Run) and holder.contained
        if attempt and not is_engines and namespace not in attempt.namespaces:
            attempt.namespaces = [*attempt.namespaces, namespace][-MOST_NAMESPACES:]
            node.save(attempt)
    strays.claim_all(node, survey.outsiders)
    _tidy(node)


def _tidy(node: Node) -> None:
    for suspect in [it for it in node.suspects.values() if it.id not in node.unclaimed]:
        suspects.review(node, suspect)
    for annex in node.annexes.values():
        if annex.state is AnnexState.LEFT or annex.spent_folders:
            annex.next_look = 0
            node.touch(annex)
    for annex in list(node.unclaimed.values()):
        _review_unclaimed(node, annex)
    for run in node.runs.values():
        if run.emptied and node.now - run.ended_at > CGROUP_LINGER and run.holding.cgroup:
            run.holding = Holding()
    for uid in [uid for uid, time in node.visits.items() if uid and node.now - time > LINGER]:
        node.visits[0] = max(node.visits[0], node.visits.pop(uid))
    _forget(node)
    in_use = {holder.uid for holder in node.holders()}
    node.last_use = {uid: time for uid, time in node.last_use.items() if uid in in_use or not uid}
    node.accounts = {uid: account for uid, account in node.accounts.items() if uid in in_use}


def _review_unclaimed(node: Node, annex: Annex) -> None:
    """An annex with neither a record nor a label is left alone, until its attempt shows itself or root ends it."""

    def looked(outcome: Outcome) -> None:
        if annex.id not in node.unclaimed:
            annex.made = False
        elif outcome.done:
            _drop(node, node.unclaimed.pop(annex.id))
            suspects.drop(node, annex.id)
            node.alarm("annex-unknown", annex.id)
        else:
            text = f"annex {annex.id} holds processes, and the record of whose they are is lost"
            node.suspects.setdefault(annex.id, Suspect(annex.id, Account("", annex.uid), "", [], text, annex.holding))
            node.alarm("annex-unknown", annex.id, text)

    if annex.attempt in node.attempts:
        node.save(annexes.adopt(node, annex))
    else:
        node.ask(annex, RemoveCgroup(annex.holding), looked)


def _forget(node: Node) -> None:
    held = {annex.attempt for annex in node.annexes.values() if annex.state is not AnnexState.CLOSED}
    held |= {annex.attempt for annex in node.annexes.values() if annex.spent_folders}
    held |= {attempt.id for attempt in node.attempts.values() if not attempt.settled or attempt.report_by}
    claimed = {claim.holder for claim in node.claims}
    superseded = [run for run in node.runs.values() if node.latest.get(run.starter) is not run and run not in claimed]
    ours = [run for run in superseded if run.starter_gone and not run.emptied and run.holding.cgroup]
    kept = {run for run in ours if run.holding.cgroup and run.holding.cgroup.ours}
    for run in _stale(node, [run for run in superseded if run.attempt not in held and run not in kept]):
        if run.attempt:
            node.parts[run.attempt].remove(run)
        _drop(node, node.runs.pop(run.id))
    held |= {run.attempt for run in node.runs.values()} | {holder.attempt for holder in claimed}
    held |= {name for suspect in node.suspects.values() for name in suspect.attempts}
    for attempt in _stale(node, [attempt for attempt in node.attempts.values() if attempt.id not in held]):
        for annex in node.parts.pop(attempt.id, ()):
            _drop(node, node.annexes.pop(annex.id))
        _drop(node, node.attempts.pop(attempt.id))


def _stale(node: Node, records: list[Ended]) -> list[Ended]:
    """Where there are too many, those of the user who has the most go first."""
    ranks: Counter[object] = Counter()
    ranked = []
    for record in sorted(records, key=lambda record: -record.ended_at):
        user = record.uid if isinstance(record, Run) else record.job.user
        ranks[user] += 1
        ranked.append((ranks[user], record))
    in_order = enumerate(record for _, record in sorted(ranked, key=lambda pair: pair[0]))
    return [record for place, record in in_order if place >= MOST_LINGERING or node.now - record.ended_at > LINGER]


def _drop(node: Node, record: Run | Attempt | Annex) -> None:
    if not isinstance(record, Attempt) and record.uid:
        until = record.ended_at if isinstance(record, Run) else record.closed_at
        node.last_use[record.uid] = max(node.last_use.get(record.uid, until), until)
    node.finish(record)
    node.actions.append(Drop(record))
