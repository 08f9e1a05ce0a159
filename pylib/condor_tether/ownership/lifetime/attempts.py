"""How an attempt becomes known, whether it is enforced, and how it ends. Only this module writes one."""

from __future__ import annotations

from dataclasses import replace

from ..model.actions import Judge, Save
from ..model.facts import AttemptState, Origin
from ..model.node import Node
from ..model.records import NAMELESS, REASONS, Attempt, Job, Lease, Report, Run
from ..model.scheduler import NEVER

VERDICTS_KEPT = 4
# From the end of the grace period until the last process is gone, or known to be unkillable.
KILL_SECONDS = 6
MOST_NAMESPACES = 200
SAVE_REPORTS_EVERY = 5
MOST_REPORTS_SAVED_AT_ONCE = 64


def end(node: Node, attempt: Attempt, reason: str) -> None:
    if attempt.ended:
        return
    attempt.ended, attempt.ended_at = reason, node.now
    attempt.suspended = attempt.stalled = False
    for part in node.parts.get(attempt.id, ()):
        node.accounts.pop(part.uid, None)  # the user may have joined an exempt group since
    node.save(attempt)
    node.note("attempt-ended", attempt, reason=reason, evidence=REASONS.get(reason, reason), lead=attempt.lead)


def learn(node: Node, news: Attempt) -> Attempt | None:
    """An attempt has shown itself, by a run or a login. None if that contradicts what is known under its id."""
    if known := node.attempts.get(news.id):
        return known if (known.job.key, known.lead) == (news.job.key, news.lead) else None
    for other in () if news.job.after_run else node.attempts_of(news.job.key):
        doubt(node, other)
    restore(node, news)
    node.save(news)
    return news


def after_run(node: Node, run: Run, job: Job) -> Attempt:
    """The run's own attempt may be over, or go on elsewhere. So what its starter runs next gets one of its own."""
    job = replace(job, slots=[run.slot_name], parallel=False, wait_for_all=False, started=0, after_run=True)
    news = Attempt(f"{run.id[:12]}post", job, node.name, since=node.wall_clock, lead_incarnation=node.incarnation)
    attempt = learn(node, news) or node.attempts[news.id]
    attempt.starter = run.starter
    node.save(attempt)
    return attempt


def restore(node: Node, attempt: Attempt) -> None:
    """Its lease starts now, since its lead has had no chance to be heard before."""
    attempt.lease, node.attempts[attempt.id] = Lease(node.now), attempt


def learn_from_run(node: Node, attempt: Attempt, run: Run, job: Job) -> None:
    """The startd's word outranks that of a peer, by which the attempt may have become known."""
    attempt.since = min(attempt.since, run.since)
    attempt.lead_incarnation = node.incarnation if run.leads else attempt.lead_incarnation
    amend(node, attempt, job.verdicts, started=job.started or attempt.job.started)
    node.save(attempt)


def learn_from_lead(node: Node, attempt: Attempt, state: AttemptState, incarnation: str) -> None:
    enforced = attempt.job.enforced if state.enforced is None else state.enforced
    amend(node, attempt, state.verdicts, started=state.started or attempt.job.started, enforced=enforced)
    news = (state.suspended, state.stalled, incarnation)
    if state.ended:
        end(node, attempt, state.ended)
    elif not attempt.ended and news != (attempt.suspended, attempt.stalled, attempt.lead_incarnation):
        attempt.suspended, attempt.stalled, attempt.lead_incarnation = news
        node.save(attempt)


def learn_from_login(node: Node, origin: Origin, source: str) -> Attempt | None:
    """The source's word counts for whose the login is. For the attempt's start and end, only if it is the lead."""
    job = origin.job if source == origin.lead else replace(origin.job, started=0)
    news = Attempt(origin.attempt, job, origin.lead, origin.lead_address, node.wall_clock)
    news.lead_incarnation = origin.lead_incarnation
    if attempt := learn(node, news):
        attempt.lead_address = attempt.lead_address or origin.lead_address  # a run brings only its lead's name
    if attempt and origin.ended and source == attempt.lead != node.name:
        amend(node, attempt, enforced=origin.job.enforced)
        end(node, attempt, origin.ended)
    return attempt


def doubt(node: Node, attempt: Attempt) -> None:
    """That another attempt has superseded this one is only the schedd's to say, so it is asked."""
    if not (attempt.ended or attempt.job.after_run or attempt.lease.inquiry.doubted):
        # It is a new inquiry, so that an answer to an earlier question does not count.
        attempt.lease.inquiry = replace(attempt.lease.inquiry, doubted=True, next_query=0, queries=0)
        node.changed(attempt)


def set_condition(node: Node, attempt: Attempt, suspended: bool, stalled: bool) -> None:
    if suspended != attempt.suspended:
        node.note("suspended" if suspended else "resumed", attempt)
    if (suspended, stalled and not suspended) != (attempt.suspended, attempt.stalled):
        attempt.suspended, attempt.stalled = suspended, stalled and not suspended
        node.save(attempt)


def keep_report(node: Node, attempt: Attempt, sender: str, report: Report) -> None:
    if any(figure < 0 for figure in vars(report.usage).values() if isinstance(figure, (int, float))):
        return  # it would take away from the other nodes' figures
    early = sender not in attempt.reports and len(attempt.reports) < MOST_REPORTS_SAVED_AT_ONCE
    attempt.reports[sender] = replace(report, heard=node.now)
    # A node sends its whole share each time, so one that is lost is soon made good.
    if early or node.now - attempt.saved_at > SAVE_REPORTS_EVERY:
        attempt.saved_at = node.now
        node.actions.append(Save(attempt))
    if attempt.ended:
        node.changed(attempt)


def keep_namespaces(node: Node, attempt: Attempt, names: list[str]) -> None:
    if not set(names).issubset(attempt.namespaces):
        attempt.namespaces = [*dict.fromkeys([*attempt.namespaces, *names])][-MOST_NAMESPACES:]
        node.save(attempt)


def settle(node: Node, attempt: Attempt) -> None:
    for name in attempt.namespaces:
        node.note("namespace", attempt, name=name)
    attempt.settled = True
    node.alarm("lead-silent", attempt.id)
    node.save(attempt)


def is_enforced(node: Node, attempt: Attempt | None) -> bool:
    return node.policy.enforcing and (not attempt or node.policy.covers(attempt.job))


def is_in_the_way(attempt: Attempt) -> bool:
    """Of a later attempt of its job. A live one is so only until the schedd has been asked about it."""
    inquiry = attempt.lease.inquiry
    return not attempt.settled if attempt.ended else inquiry.doubted and not inquiry.queries


async def until_older_are_gone(node: Node, attempt: Attempt, since: float, latest: float = NEVER) -> None:
    """From this node."""

    def are_gone() -> bool:
        others = (other for other in node.attempts_of(attempt.job.key) if other is not attempt)
        return not (is_enforced(node, attempt) and any(map(is_in_the_way, others)))

    await node.until(are_gone, min(since + node.policy.grace(attempt.job) + KILL_SECONDS, latest))


def amend(node: Node, attempt: Attempt, verdicts: dict[str, bool] | None = None, **fields: object) -> None:
    kept = dict([*{**attempt.job.verdicts, **(verdicts or {})}.items()][-VERDICTS_KEPT:])
    if kept != attempt.job.verdicts or any(getattr(attempt.job, name) != value for name, value in fields.items()):
        attempt.job = replace(attempt.job, verdicts=kept, **fields)  # type: ignore[arg-type]
        node.save(attempt)


def judge(node: Node, attempt: Attempt) -> None:
    """Keep the job's verdict in step with TETHER_ENFORCE_IF. The startd gives it for a job in a slot here."""
    job, expression = attempt.job, node.policy.settings.enforce_if
    verdict = False if expression and job.id == NAMELESS else node.policy.verdict(job)
    if verdict is None:
        in_slot = not attempt.ended and any(not run.ended for run in node.runs_of(attempt))
        matters = (job.enforced or not attempt.ended) and (node.annexes_of(attempt) or node.leads(attempt))
        if matters and not in_slot:
            node.ask(attempt, Judge(expression, job), lambda given: amend(node, attempt, {expression: given}))
    elif attempt.ended:
        # What was audited at its end stays so, or a wider expression would end old leftovers unannounced.
        amend(node, attempt, enforced=job.enforced and verdict)
    elif node.leads(attempt):
        amend(node, attempt, enforced=verdict)


def for_peers(node: Node, attempt: Attempt) -> tuple[Job, str]:
    """The job, and why the attempt has ended. A lead keeps the end to itself until it knows whether to enforce it."""
    if node.leads(attempt) and attempt.job.enforced and not node.policy.covers(attempt.job):
        undecided = node.policy.verdict(attempt.job) is None and attempt.job.id != NAMELESS
        return replace(attempt.job, enforced=False), "" if undecided else attempt.ended
    return attempt.job, attempt.ended


def state_of(node: Node, attempt: Attempt) -> AttemptState:
    job, ended = for_peers(node, attempt)
    enforced = job.enforced if ended or job is attempt.job else None
    return AttemptState(
        attempt.id, True, ended, attempt.suspended, attempt.stalled, job.started, enforced, job.verdicts
    )
