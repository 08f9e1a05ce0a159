"""One worker's records, and the few ways in which the rules look at them and change them."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any

from ...handles import Account, Holding, Pid
from .actions import Alarm, Drop, LookUpAccount, Note, Reply, Save
from .arrivals import Claim, Login, Look
from .facts import Unknown
from .policy import Policy
from .records import Annex, AnnexState, Attempt, Holder, Record, Run, Suspect, Usage
from .scheduler import Scheduler, Task


class Node(Scheduler):
    def __init__(self, name: str, incarnation: str, policy: Policy) -> None:
        super().__init__()
        self.name, self.incarnation, self.policy = name, incarnation, policy
        self.wall_clock = 0.0
        self.runs: dict[str, Run] = {}
        self.attempts: dict[str, Attempt] = {}
        self.annexes: dict[str, Annex] = {}
        self.parts: dict[str, list[Holder]] = {}  # each attempt's runs and annexes
        self.latest: dict[Pid, Run] = {}  # of each live starter
        self.unclaimed: dict[str, Annex] = {}  # found in the kernel, with no record of whose they are
        self.logins: dict[Pid, Login] = {}
        self.claims: dict[Claim, Task[None]] = {}
        self.suspects: dict[str, Suspect] = {}
        self.accounts: dict[int, Account] = {}
        # Those whose markers no person can have copied, since their user has had no login. A restart empties it.
        self.unvisited: set[Holder] = set()
        # When a person's login last ended, by uid. Under 0, the last time at which anybody's may have.
        self.visits: dict[int, float] = {}
        # The same, and when her jobs ended that are forgotten. It stays, as a tmux can join its job at any age.
        self.last_use: dict[int, float] = {}
        self.next_looks: dict[Login, Look] = {}  # for each connection whose clients are being looked at
        self.started_at = 0.0
        self.deaf_since = self.deaf_until = 0.0  # the last time during which sessions went ahead unannounced
        self.callers: dict[int, Task[None]] = {}  # the task that owes each ticket its reply
        self.searches: set[float] = set()  # the times of the searches for starters that are to come
        self.sweeper: Task[None] | None = None
        self.new_starters = False
        self.swept_at = self.sweep_at = 0.0

    def leads(self, attempt: Attempt) -> bool:
        return attempt.lead == self.name

    def runs_of(self, attempt: Attempt) -> list[Run]:
        return [part for part in self.parts.get(attempt.id, ()) if isinstance(part, Run)]

    def annexes_of(self, attempt: Attempt) -> list[Annex]:
        return [part for part in self.parts.get(attempt.id, ()) if isinstance(part, Annex)]

    def suspects_of(self, attempt: Attempt) -> list[Suspect]:
        return [suspect for suspect in self.suspects.values() if attempt.id in suspect.attempts]

    def attempts_suspected(self, suspect: Suspect) -> list[Attempt]:
        return [self.attempts[name] for name in suspect.attempts if name in self.attempts]

    def has_slots(self, attempt: Attempt) -> bool:
        """Otherwise it is a guest here."""
        lost = {run.starter for run in self.runs_of(attempt) if run.slot_lost}
        return len(lost) < len(attempt.job.slots_on(self.name))

    def jobs_of(self, account: Account) -> list[Attempt]:
        """The user's live attempts that have a slot on this node."""
        in_slots = {run.attempt for run in self.runs.values() if run.uid == account.uid}
        live = [attempt for attempt in self.attempts.values() if not (attempt.ended or attempt.job.is_person)]
        return [a for a in live if a.id in in_slots or (a.job.owner == account.name and self.name in a.job.hosts)]

    def live_runs(self) -> list[Run]:
        return [run for run in self.latest.values() if not run.ended]

    def attempts_of(self, job_key: str) -> list[Attempt]:
        return [attempt for attempt in self.attempts.values() if attempt.job.key == job_key]

    def holder(self, holder_id: str) -> Holder | None:
        return self.runs.get(holder_id) or self.annexes.get(holder_id)

    def marker_of(self, holder: Holder) -> str:
        return f"{holder.id}@{self.name}"

    def marked(self, marker: str, uid: int) -> Holder | None:
        annexes = (annex for annex in self.annexes.values() if marker in annex.markers and annex.uid == uid)
        return self.runs.get(marker.removesuffix(f"@{self.name}")) or next(annexes, None)

    def note_visit(self, uid: int = 0) -> None:
        """That user, or anybody, may have been logged in as a person until now, and used a copy of a marker."""
        self.visits[uid] = self.last_use[uid] = self.now
        self.unvisited = {holder for holder in self.unvisited if uid not in (0, holder.uid)}

    def holders(self) -> list[Holder]:
        """The newest run comes first and an ended one last, since HTCondor may put the next in the same cgroup."""
        annexes = [annex for annex in self.annexes.values() if annex.state is not AnnexState.CLOSED]
        return [*annexes, *sorted(reversed(self.runs.values()), key=lambda run: bool(run.ended))]

    def usage_here(self, attempt: Attempt) -> Usage:
        suspects = Usage(suspects=len(self.suspects_of(attempt)))
        return Usage.total([suspects, *(part.usage for part in self.parts.get(attempt.id, ()))])

    def usage_everywhere(self, attempt: Attempt) -> Usage:
        return Usage.total([self.usage_here(attempt), *(report.usage for report in attempt.reports.values())])

    def usage_by_node(self, attempt: Attempt) -> dict[str, Usage]:
        return {self.name: self.usage_here(attempt), **{name: report.usage for name, report in attempt.reports.items()}}

    def usage_under_starter(self, run: Run) -> dict[str, Usage]:
        """By node. HTCondor counts a checkpointing job's runs as one."""
        attempt, before = self.attempts.get(run.attempt), run.before_checkpoints
        now = self.usage_by_node(attempt) if attempt else {self.name: run.usage}
        return {**now, **{name: now.get(name, Usage()).after(earlier) for name, earlier in before.items()}}

    def withheld(self) -> dict[int, str]:
        """Why a slot takes no job, by its SlotID, which a dynamic slot shares with its parent."""
        return {
            slot_id: f"job {self.attempts[annex.attempt].job.id} left a process that cannot be killed"
            for annex in self.annexes.values()
            if annex.state is AnnexState.UNKILLABLE and self.policy.enforcing
            for slot_id in annex.bounds.slot_ids
        }

    def account(self, subject: object, uid: int) -> Account:
        """It is looked up only if the exemptions need that. Until then the policy cannot tell."""
        account = self.accounts.get(uid) or Account("", uid)
        if isinstance(self.policy.exemption(account), Unknown):
            lookup = LookUpAccount(uid, self.policy.settings.exempt_groups)
            self.ask(subject, lookup, lambda found: self.accounts.update({uid: found}))
        return account

    async def look_up(self, uid: int) -> Account:
        """Likewise, but it waits for one answer."""
        account = self.accounts.get(uid) or Account("", uid)
        if isinstance(self.policy.exemption(account), Unknown):
            found = await self.answer(LookUpAccount(uid, self.policy.settings.exempt_groups))
            if isinstance(found, Account):
                account = self.accounts[uid] = found
        return account

    def sweep_within(self, seconds: float) -> None:
        """Of the last sweep."""
        self.sweep_at = min(self.sweep_at, self.swept_at + seconds)
        self._due[self.sweeper] = None

    def save(self, record: Record) -> None:
        self.actions.append(Save(record))
        if not isinstance(record, Suspect):
            self.changed(record)

    def changed(self, record: Attempt | Holder) -> None:
        """It is advanced, with all that depends on it."""
        self._due[record] = None
        if isinstance(record, Attempt):
            self._due.update(dict.fromkeys(self.parts.get(record.id, ())))
        elif attempt := self.attempts.get(record.attempt):
            self._due.update(dict.fromkeys([attempt, *self.annexes_of(attempt)]))

    def drop(self, record: Record) -> None:
        if isinstance(record, (Run, Annex)):
            self.unvisited.discard(record)
            if record.uid:
                until = record.ended_at if isinstance(record, Run) else record.closed_at
                self.last_use[record.uid] = max(self.last_use.get(record.uid, until), until)
        self.finish(record)
        self.actions.append(Drop(record))

    def retrace(self, holder: Holder | Suspect, before: Holding, after: Holding) -> None:
        known, holder.holding = holder.holding, holder.holding.updated(before, after)
        if (known.family, known.sessions) != (holder.holding.family, holder.holding.sessions):
            self.actions += [] if isinstance(holder, Suspect) and holder.id not in self.suspects else [Save(holder)]

    def note(self, kind: str, attempt: Attempt | None, **fields: Any) -> None:
        self.actions.append(Note(kind, attempt, fields))

    def alarm(self, code: str, subject: str, text: str = "") -> None:
        self.actions.append(Alarm(code, subject, text))

    def reply_with(self, ticket: int, work: Coroutine[None, None, object]) -> None:
        """Start a task whose result is the reply. It is cancelled if the caller leaves."""

        async def serve() -> None:
            value = None
            try:
                value = await work
            finally:
                self.callers.pop(ticket, None)
                self.actions.append(Reply(ticket, value))

        self.callers[ticket] = self.start(serve())
