"""Feed events to the real core, and answer its requests as a node where all goes well would."""

import itertools
from dataclasses import replace

from condor_tether.handles import Account, Cgroup, Holding, Pid
from condor_tether.knobs import Settings
from condor_tether.ownership.core import Core
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import (
    AttemptState,
    Finding,
    Joinable,
    NewLogin,
    Origin,
    Outcome,
    Slot,
    Snapshot,
    Survey,
)
from condor_tether.ownership.model.policy import Policy
from condor_tether.ownership.model.records import Attempt, Job, Run
from condor_tether.ownership.model.resources import Controls, Limits, SlotRules

ALICE = Account("alice", 2001)
JOB = Job("1.0", "schedd", "alice@x", "alice", ["slot1@a"], started=100)
ENFORCE = Policy(Settings(mode="enforce"), slot_rules=SlotRules(base_cgroup="jobs", limits_memory=True))
AUDIT = replace(ENFORCE, settings=Settings(mode="audit"))
BOB = Account("bob", 2002)
STARTER, MAIN, SLOT = Pid(10, 1), Pid(11, 1), Cgroup("/jobs/slot1", 1)


def with_knobs(**knobs):
    return replace(ENFORCE, settings=replace(ENFORCE.settings, **knobs))


def busy(job=JOB, name="slot1@a", activity="Busy", leads=True):
    return Slot(name, 1, activity, False, Limits(100, 1), job, "shadow", leads, claimed=True)


def from_job(job=JOB, attempt="id", uid=ALICE.uid, source="a", **more):
    """What the source says of a login of an attempt that node a leads."""
    return Finding("its socket", Origin(attempt, job, "a", uid, ["a"], **more), source=source)


def in_slot(job=JOB):
    """The records of a job that runs on node a."""
    run = Run("r", STARTER, "slot1", ALICE.uid, [MAIN], Holding(SLOT), attempt="id", slot_name="slot1@a", leads=True)
    return [Attempt("id", job, "a"), run]


class Rig:
    """A kind of request that is not in `answers` stays out until the test answers it."""

    def __init__(self, name="b", policy=ENFORCE, records=(), now=1000.0, answers=None):
        self._core, self._numbers, self._wake_at = Core(name, "boot", policy), itertools.count(100), None
        self.node, self.now, self.actions, self.out = self._core.node, now, [], []
        self.answers = {**_usual_answers(name), **(answers or {})}
        self.feed(events.Restored(list(records), policy))

    def feed(self, event):
        for _ in range(1000):
            self.now += 0.0001
            for action in self._core.handle(event, self.now, self.now):
                self.actions.append(action)
                if isinstance(action, actions.Request):
                    self.out.append(action)
                elif isinstance(action, actions.WakeAt):
                    self._wake_at = action.time
            if not (request := self._take(lambda kind: self.answers.get(kind))):
                return
            event = events.Answer(request, self.answers[type(request)](request))
        raise AssertionError(f"the core does not come to rest: {self.actions[-5:]}")

    def answer(self, kind, result):
        request = self._take(lambda other: other is kind)
        assert request, f"no {kind.__name__} is out"
        self.feed(events.Answer(request, result))

    def wait(self, seconds):
        until = self.now + seconds
        while self._wake_at is not None and self._wake_at <= until:
            self.now, self._wake_at = max(self.now, self._wake_at), None
            self.feed(events.Tick())
        self.now = max(self.now, until)

    def call(self, make):
        """The reply to an event with a ticket."""
        ticket = next(self._numbers)
        self.feed(make(ticket))
        (reply,) = self.replies(ticket)
        return reply

    def log_in(self, finding, account=ALICE):
        number = next(self._numbers)
        login = NewLogin(Pid(number, 1), account.name, f"10.0.0.1 {number} 10.0.0.2 22")
        self.answers.update({actions.AskSource: lambda _: finding, actions.LookUpAccount: lambda _: account})
        self.feed(events.LoginOpened(number, login))
        return self.node.logins[login.root]

    def find_login(self, root):
        """The next sweep finds one of alice's that PAM has not announced."""
        self.sweep(logins=[NewLogin(root, ALICE.uid, f"10.0.0.1 {root.number} 10.0.0.2 22")])

    def end_at_lead(self):
        self.feed(events.LeadSaid("a", "boot", AttemptState("id", True, "exited")))

    def exit(self, pid, seen=True):
        """Without `seen`, it was gone before it could be watched."""
        watches = [it for it in self.out if isinstance(it, actions.WatchProcess) and it.pid == pid]
        assert watches, f"{pid} is not watched"
        for watch in watches:
            self.out = [it for it in self.out if it is not watch]
            self.feed(events.Answer(watch, seen))

    def sweep(self, **found):
        """The next sweep finds that, and those after it nothing."""
        surveys = [Survey(**found)]
        self.answers[actions.Sweep] = lambda _: surveys.pop() if surveys else Survey()
        while surveys:
            self.wait(1)

    def set_slots(self, *slots):
        self.answers[actions.ListSlots] = lambda asked: Snapshot([*slots], asked.starters)

    def replies(self, ticket):
        return [reply.value for reply in self.seen(actions.Reply) if reply.ticket == ticket]

    def notes(self, *kinds):
        return [note for note in self.seen(actions.Note) if note.kind in kinds]

    def seen(self, kind):
        return [action for action in self.actions if isinstance(action, kind)]

    def _take(self, wanted):
        return next((self.out.pop(n) for n, request in enumerate(self.out) if wanted(type(request))), None)


def _usual_answers(name):
    def done(act):
        return Outcome(act.holding)

    return {
        actions.Sweep: lambda _: Survey(),
        actions.ListSlots: lambda asked: Snapshot([Slot(f"slot1@{name}", 1, "Idle", False, Limits())], asked.starters),
        actions.FindJoinable: lambda _: Joinable(),
        actions.IsSubmitHost: lambda _: False,
        actions.SignOff: lambda _: None,
        actions.MakeCgroup: lambda act: Outcome(Holding(Cgroup(f"/jobs/tether_{act.name}", 2))),
        actions.Regulate: lambda act: Outcome(act.holding, act.wanted.controls != Controls()),
        **dict.fromkeys([actions.MoveToSlot, actions.Refuse, actions.ClearIpc], lambda _: Outcome(Holding())),
        **dict.fromkeys([actions.Admit, actions.Signal, actions.Kill, actions.RemoveCgroup, actions.SetApart], done),
        **dict.fromkeys([actions.AwaitQuiet, actions.ListProcesses], done),
    }
