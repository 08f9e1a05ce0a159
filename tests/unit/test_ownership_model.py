"""Drives three nodes' ledgers through random events, against a model of what really happened."""

import itertools
from dataclasses import dataclass, field

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from condor_tether import codec
from condor_tether.condor.knobs import Settings
from condor_tether.linux.accounts import Account
from condor_tether.ownership.ledger import Ledger, Queue
from condor_tether.ownership.logins import Finding, Origin, Place, decide
from condor_tether.ownership.records import Annex, Attempt, Job, Run
from condor_tether.pids import Pid

NODES = ("a", "b", "c")
LEASE = 100
ALICE = Account("alice", 2001)
nodes = st.sampled_from(NODES)
picks = st.integers(0, 20)


@dataclass
class Truth:
    """One attempt as it really is."""

    job: Job
    running: dict  # each node's run, while it lives
    id: str = ""
    superseded: bool = False
    last_contact: dict = field(default_factory=dict)

    @property
    def lives(self):
        needed = self.running if self.job.wait_for_all else self.job.hosts[0] in self.running
        return bool(needed) and not self.superseded


def copy(record):
    return codec.decode(type(record), codec.loads(codec.dumps(codec.encode(record))))


class Pool(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now, self.numbers = 1, itertools.count(1)
        self.ledgers = {node: Ledger(node) for node in NODES}
        self.boots = dict.fromkeys(NODES, "0")
        self.down, self.cut, self.blocked = set(), set(), set()
        self.truths, self.judged = [], set()

    def talks(self, node, peer):
        return not {node, peer} & self.down and (node == peer or not ({node, peer} & self.cut or peer in self.blocked))

    def pick(self, number):
        return self.truths[number % len(self.truths)]

    def launch(self, job_id, hosts, wait_for_all):
        if set(hosts) & self.down:
            return False
        self.now += 1
        slots, parallel = [f"slot@{host}" for host in hosts], len(hosts) > 1
        job = Job(
            job_id, "schedd", "alice@x", "alice", slots, parallel, parallel and wait_for_all, self.now, lease=LEASE
        )
        truth = Truth(job, {})
        self.truths.append(truth)
        for host in hosts:
            run = Run(f"run{next(self.numbers)}", Pid(1, 1), "slot", ALICE.uid, leads=host == hosts[0])
            self.ledgers[host].runs[run.id] = run
            self.ledgers[host].identify(run, copy(job), f"shadow{self.now}", self.now)
            truth.running[host], truth.id, truth.last_contact[host] = run.id, run.attempt, self.now
        return True

    @rule(hosts=st.lists(nodes, min_size=1, unique=True), wait_for_all=st.booleans())
    def start(self, hosts, wait_for_all):
        self.launch(f"{next(self.numbers)}.0", hosts, wait_for_all)

    @precondition(lambda self: self.truths)
    @rule(number=picks, hosts=st.lists(nodes, min_size=1, unique=True))
    def restart_job(self, number, hosts):
        old, job = list(self.truths), self.pick(number).job
        if self.launch(job.id, hosts, job.wait_for_all):
            for truth in old:
                truth.superseded |= truth.job.id == job.id

    @precondition(lambda self: self.truths)
    @rule(number=picks, source=nodes, node=nodes)
    def login(self, number, source, node):
        truth, ledger = self.pick(number), self.ledgers[node]
        known = self.ledgers[source].attempts.get(truth.id)
        if not (known and (source in truth.running or self.ledgers[source].annexes_of(known))) or node in self.down:
            return
        incarnation = self.boots[source] if known.lead == source else known.lead_incarnation
        origin = Origin(known.id, copy(known.job), known.lead, ALICE.uid, [source], lead_incarnation=incarnation)
        finding = Finding("its socket", origin) if self.talks(node, source) else Finding("silence", certain=False)
        decision = decide(ALICE, finding, Settings(), node, may_deny=True, has_job_here=False)
        assert decision.place is (Place.ANNEX if finding.certain else Place.UNDECIDED)
        if decision.origin:
            if known.id not in ledger.attempts:
                truth.last_contact[node] = self.now
            ledger.learn(Attempt(known.id, origin.job, origin.lead, lead_incarnation=incarnation), self.now)
            annex = Annex(known.id, ALICE.uid)
            ledger.annexes.setdefault(annex.id, annex)

    @precondition(lambda self: self.truths)
    @rule(number=picks, node=nodes)
    def exit(self, number, node):
        self.pick(number).running.pop(node, None)
        self.notice_exits(node)

    def notice_exits(self, node):
        alive = {truth.running.get(node) for truth in self.truths}
        for run in self.ledgers[node].runs.values() if node not in self.down else ():
            if run.id not in alive:
                run.starter_gone = True
                self.ledgers[node].end_run(run, "exited", self.now)

    @rule(node=nodes)
    def stop_daemon(self, node):
        self.down.add(node)

    @rule(node=nodes)
    def restart_daemon(self, node):
        old, new = self.ledgers[node], Ledger(node)
        for kind in ("runs", "attempts", "annexes"):
            setattr(new, kind, {key: copy(record) for key, record in getattr(old, kind).items()})
        for attempt in new.attempts.values():
            attempt.heard = self.now
        self.ledgers[node] = new
        self.down.discard(node)
        self.notice_exits(node)

    @rule(node=nodes)
    def reboot(self, node):
        self.ledgers[node], self.boots[node] = Ledger(node), str(next(self.numbers))
        for truth in self.truths:
            truth.running.pop(node, None)
            # HTCondor gives up on a parallel job that loses node 0's machine.
            truth.superseded |= truth.job.hosts[0] == node

    @rule(node=nodes, only_the_port=st.booleans())
    def partition(self, node, only_the_port):
        (self.blocked if only_the_port else self.cut).add(node)

    @rule()
    def heal(self):
        self.cut, self.blocked = set(), set()

    @rule(seconds=st.sampled_from([1, LEASE // 2, LEASE, 1000]))
    def time_passes(self, seconds):
        self.now += seconds
        for node in sorted(set(NODES) - self.down):
            ledger = self.ledgers[node]
            for attempt in [attempt for attempt in ledger.attempts.values() if not attempt.ended]:
                (self.lead if ledger.leads(attempt) else self.watch)(node, attempt)
            self.nothing_is_ended_that_lives_within_its_lease()
            for attempt in [attempt for attempt in ledger.attempts.values() if attempt.ended]:
                attempt.settled = True
                for annex in ledger.annexes_of(attempt):
                    annex.fate = "closed"
            list(ledger.forget(self.now))

    def truth_of(self, attempt):
        return next(truth for truth in self.truths if truth.id == attempt.id)

    def queue(self, node, attempt):
        if node in self.cut:
            return Queue.UNREACHABLE
        if any(other.job.id == attempt.job.id and other.job.started > attempt.job.started for other in self.truths):
            return Queue.RESTARTED
        return Queue.RUNNING if self.truth_of(attempt).lives else Queue.NOT_RUNNING

    def lead(self, node, attempt):
        ledger, others = self.ledgers[node], set(attempt.job.hosts) - {node}
        silent = not all(self.talks(node, other) for other in others)
        if attempt.draining and not silent and not any(self.ledgers[o].running_here(attempt) for o in others):
            ledger.all_exited(attempt, self.now)
        ledger.schedd_said(attempt, self.queue(node, attempt), self.now, lead_absent=attempt.draining and silent)

    def watch(self, node, attempt):
        ledger, reached = self.ledgers[node], self.talks(node, attempt.lead)
        at_lead = self.ledgers[attempt.lead].attempts.get(attempt.id) if reached else None
        if at_lead:
            self.truth_of(attempt).last_contact[node] = self.now
            ledger.lead_said(attempt, at_lead.ended, self.boots[attempt.lead], self.now)
            return
        if reached:
            ledger.lead_knows_nothing(attempt, self.boots[attempt.lead], self.now)
        ledger.schedd_said(attempt, self.queue(node, attempt), self.now, lead_absent=reached)

    @invariant()
    def nothing_is_ended_that_lives_within_its_lease(self):
        for node, ledger in self.ledgers.items():
            for attempt in ledger.attempts.values():
                if attempt.ended and (node, attempt.id) not in self.judged:
                    self.judged.add((node, attempt.id))
                    truth = self.truth_of(attempt)
                    lapsed = node != attempt.lead and self.now - truth.last_contact[node] >= LEASE
                    assert not truth.lives or (lapsed and node in self.cut), (node, attempt)

    @rule()
    def all_is_ended_whose_attempt_has_ended(self):
        """Once the faults are over, without waiting for any lease."""
        self.heal()
        for node in NODES:
            self.restart_daemon(node)
        self.time_passes(1)
        self.time_passes(1)
        for node, ledger in self.ledgers.items():
            for annex in ledger.annexes.values():
                assert annex.fate == "closed" or self.truth_of(ledger.attempts[annex.attempt]).lives, (node, annex)

    @rule(node=nodes)
    def a_node_that_is_cut_off_for_a_lease_ends_what_others_lead(self, node):
        self.restart_daemon(node)
        self.cut.add(node)
        self.time_passes(LEASE)
        assert all(attempt.ended or attempt.lead == node for attempt in self.ledgers[node].attempts.values())

    def teardown(self):
        self.all_is_ended_whose_attempt_has_ended()


TestOwnership = Pool.TestCase
TestOwnership.settings = settings(
    max_examples=150,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def test_an_attempt_that_its_lead_has_forgotten_is_ended_within_the_lease():
    """Too long a sequence for the random ones to find."""
    pool = Pool()
    pool.start(["a"], wait_for_all=False)
    pool.login(0, "a", "b")
    pool.stop_daemon("b")
    pool.exit(0, "a")
    pool.time_passes(1000)
    assert pool.ledgers["a"].attempts == {}
    pool.all_is_ended_whose_attempt_has_ended()
    assert [attempt.ended for attempt in pool.ledgers["b"].attempts.values()] == ["not-running"]
