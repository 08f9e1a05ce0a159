"""What a lead and its watchers tell each other, and when the schedd is asked."""

from dataclasses import replace

import pytest

from condor_tether.handles import Pid
from condor_tether.ownership.lifetime import attempts, leases, runs
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import AttemptState, QueueEntry, Snapshot, Starter, Unknown
from condor_tether.ownership.model.records import Annex, Attempt, Inquiry, Lease, Report, Usage
from unit.rig import AUDIT, ENFORCE, JOB, MAIN, SLOT, STARTER, Rig, busy, from_job, in_slot, with_knobs

RUNNING, GONE = QueueEntry(2, JOB.started), QueueEntry()
ALIVE, NOT_KNOWN = AttemptState("id", True), AttemptState("id", False)
PAIR = replace(JOB, slots=["slot1@a", "slot2@a"], parallel=True)


def watcher(job=JOB, source="a", **options):
    rig = Rig(**options)
    return rig, rig.log_in(from_job(job, source=source)).attempt


def hear(rig, state, sender="a"):
    rig.feed(events.LeadSaid(sender, "boot", state))


def told(rig):
    return [tell.state for tell in rig.seen(actions.Tell)]


def pair(job=PAIR):
    """Node 0 and node 1, both on node a."""
    attempt, first = in_slot(job)
    second = replace(first, id="s", starter=Pid(20, 1), slot="slot2", mains=[Pid(21, 1)], slot_name="slot2@a")
    return [attempt, first, second]


@pytest.mark.parametrize(
    ("node", "source", "said", "ended"),
    [("b", "a", "exited", "exited"), ("b", "c", "exited", ""), ("b", "a", "", ""), ("a", "a", "exited", "")],
)
def test_a_login_brings_an_attempts_end_only_from_its_lead_to_another_node(node, source, said, ended):
    rig = Rig(node)
    attempt = rig.log_in(from_job(source=source, ended=said)).attempt
    assert (attempt.ended, bool(rig.notes("attempt-ended"))) == (ended, bool(ended))


@pytest.mark.parametrize(("node", "sender", "ended"), [("b", "a", "exited"), ("b", "c", ""), ("a", "a", "")])
def test_so_does_a_message(node, sender, ended):
    rig, attempt = watcher(name=node)
    hear(rig, AttemptState("other", True, "exited"), sender)
    hear(rig, replace(ALIVE, ended="exited"), sender)
    assert attempt.ended == ended


def test_a_watcher_takes_over_what_the_lead_says_until_the_end():
    rig, attempt = watcher(source="c")
    hear(rig, replace(ALIVE, suspended=True, started=7))
    assert (attempt.suspended, attempt.job.started, attempt.lead_incarnation) == (True, 7, "boot")
    rig.actions.clear()
    hear(rig, replace(ALIVE, suspended=True))
    assert (attempt.job.started, rig.seen(actions.Save)) == (7, [])
    rig.end_at_lead()
    hear(rig, replace(ALIVE, suspended=True))
    assert not attempt.suspended


def test_the_schedd_is_left_alone_while_the_lead_answers_or_the_runs_tell():
    (rig, _), lead = watcher(), Rig("a", records=in_slot())
    for _ in range(20):
        hear(rig, ALIVE)
        rig.wait(leases.HEARTBEAT)
    lead.wait(600)
    assert rig.seen(actions.AskSchedd) == lead.seen(actions.AskSchedd) == []


def test_a_lead_that_does_not_know_the_attempt_leaves_it_to_the_schedd():
    rig, attempt = watcher(answers={actions.AskSchedd: lambda _: RUNNING})
    for _ in range(4):
        hear(rig, NOT_KNOWN)
        rig.wait(0.3)
    assert (len(rig.seen(actions.AskSchedd)), attempt.ended) == (1, "")
    rig.wait(1000)
    rig.answers[actions.AskSchedd] = lambda _: GONE
    rig.wait(leases.LONGEST_PAUSE_ALONE)
    assert attempt.ended == "not-running"


def test_an_answer_of_the_schedds_that_the_lead_has_overtaken_does_not_count():
    rig, attempt = watcher()
    hear(rig, NOT_KNOWN)
    rig.wait(2)
    hear(rig, ALIVE)
    rig.answer(actions.AskSchedd, QueueEntry(2, JOB.started + 1))
    rig.wait(leases.HEARTBEAT)
    assert (attempt.ended, len(rig.seen(actions.AskSchedd))) == ("", 1)


@pytest.mark.parametrize(
    ("entry", "ended", "renewed"), [(GONE, "not-running", 0), (RUNNING, "", 1), (Unknown(""), "", 0)]
)
def test_under_a_silent_lead_the_schedds_word_counts_only_after_the_lease(entry, ended, renewed):
    rig, attempt = watcher(answers={actions.AskSchedd: lambda _: entry})
    hear(rig, ALIVE)
    rig.wait(JOB.lease - 1)
    assert (attempt.ended, rig.notes("lease-renewed")) == ("", [])
    rig.wait(leases.LONGEST_PAUSE + 2)
    assert (attempt.ended, len(rig.notes("lease-renewed"))) == (ended, renewed)


@pytest.mark.parametrize("at_lead", [True, False])
def test_a_doubt_lasts_until_the_schedd_has_answered_whatever_the_lead_sees(at_lead):
    rig = Rig("a", records=in_slot()) if at_lead else watcher()[0]
    rig.log_in(from_job(replace(JOB, started=JOB.started + 1), attempt="later", source="c"))
    attempt = rig.node.attempts["id"]
    rig.answers[actions.AskSchedd] = lambda asked: Unknown("silence") if asked.job.started else RUNNING
    hear(rig, ALIVE)
    rig.wait(5)
    assert attempt.lease.inquiry.doubted
    rig.answers[actions.AskSchedd] = lambda asked: GONE if asked.job.started else RUNNING
    rig.wait(10)
    hear(rig, ALIVE)
    assert (attempt.ended, attempt.lease.inquiry) == ("", Inquiry())


@pytest.mark.parametrize(
    ("traits", "inquiry", "in_the_way"),
    [
        ({}, Inquiry(), False),
        ({}, Inquiry(doubted=True), True),
        ({}, Inquiry(doubted=True, queries=1), False),
        ({"ended": "exited"}, Inquiry(), True),
        ({"ended": "exited", "settled": True}, Inquiry(doubted=True), False),
    ],
)
def test_a_new_attempt_waits_for_one_that_is_ending_or_has_yet_to_be_asked_about(traits, inquiry, in_the_way):
    attempt = Attempt("id", JOB, "a", **traits)
    attempt.lease = Lease(inquiry=inquiry)
    assert attempts.is_in_the_way(attempt) is in_the_way


@pytest.mark.parametrize("policy", [ENFORCE, AUDIT], ids=["enforce", "audit"])
def test_a_new_attempts_login_waits_for_the_schedd_only_where_it_is_enforced(policy):
    rig, _ = watcher(policy=policy)
    login = rig.log_in(from_job(replace(JOB, started=JOB.started + 1), attempt="later"))
    assert (login.ticket is not None) is policy.enforcing
    rig.answer(actions.AskSchedd, RUNNING)
    assert login.ticket is None


@pytest.mark.parametrize(
    ("job", "seen", "gone", "ended"),
    [
        (PAIR, [0, 1], [1], ""),
        (PAIR, [0], [0], "exited"),
        (PAIR, [1], [1], ""),
        (replace(PAIR, slots=["other1@a", "other2@a"]), [0, 1], [0, 1], "exited"),
        (replace(PAIR, slots=["other1@a", "other2@a"], parallel=False), [0], [0], "exited"),
        (replace(PAIR, wait_for_all=True), [0], [0], ""),
        (replace(PAIR, wait_for_all=True), [0, 1], [0, 1], "all-exited"),
    ],
)
def test_at_its_lead_an_attempt_ends_with_node_0_or_with_all_that_may_be_it(job, seen, gone, ended):
    attempt, *nodes = pair(job)
    rig = Rig("a", records=[attempt, *(nodes[number] for number in seen)])
    for number in gone:
        rig.exit(nodes[number].mains[0])
    assert attempt.ended == ended
    assert bool(rig.seen(actions.AskSchedd)) == (len(seen) < 2 and not ended)


@pytest.mark.parametrize("fails", [False, True])
def test_under_wait_for_all_the_schedd_is_asked_only_if_another_node_cannot_tell(fails):
    job = replace(PAIR, slots=["slot1@a", "slot1@b"], wait_for_all=True)
    rig = Rig("a", records=in_slot(job), answers={actions.AwaitRunsOn: (lambda _: Unknown("")) if fails else None})
    rig.exit(MAIN)
    rig.wait(5)
    assert bool(rig.seen(actions.AskSchedd)) is fails


def test_a_lead_tells_each_change_once():
    rig = Rig("a", records=in_slot())
    for stalled in (True, True, False):
        rig.feed(events.Observed("id", False, stalled))
    rig.exit(MAIN)
    rig.feed(events.Observed("id", False, True))
    assert [(it.stalled, it.ended) for it in told(rig)] == [(False, ""), (True, ""), (False, ""), (False, "exited")]
    assert rig.notes("suspended", "resumed") == []


@pytest.mark.parametrize(
    ("slot", "suspended"),
    [(busy(activity="Suspended"), True), (busy(), False), (busy(name="slot2@a", activity="Suspended"), False)],
)
def test_a_job_is_suspended_if_its_processes_are_stopped_and_the_startd_says_so(slot, suspended):
    attempt, first, second = pair()
    rig = Rig("a", records=[attempt, first, replace(second, leads=False)])
    rig.set_slots(slot)
    rig.feed(events.Observed("id", True, False))
    assert (attempt.suspended, attempt.stalled) == (suspended, False)
    rig.feed(events.Observed("id", True, True))
    assert (attempt.suspended, attempt.stalled) == (suspended, not suspended)
    rig.feed(events.Observed("id", False, False))
    assert [note.kind for note in rig.notes("suspended", "resumed")] == ["suspended", "resumed"] * suspended


@pytest.mark.parametrize("meanwhile", ["resumes", "exits"])
def test_the_startds_word_that_it_is_suspended_can_come_too_late(meanwhile):
    rig = Rig("a", records=in_slot(replace(PAIR, wait_for_all=True)), answers={actions.ListSlots: None})
    rig.feed(events.Observed("id", True, False))
    rig.exit(MAIN) if meanwhile == "exits" else rig.feed(events.Observed("id", False, False))
    rig.answer(actions.ListSlots, Snapshot([busy(activity="Suspended")], [STARTER]))
    assert not rig.node.attempts["id"].suspended


def test_a_lead_keeps_each_nodes_figures_and_saves_a_new_nodes_at_once_and_changes_now_and_then():
    rig = Rig("a", records=in_slot())

    def is_saved(node, seconds):
        rig.actions.clear()
        rig.feed(events.Watched(1, "id", node, Report(Usage(cpu_seconds=seconds))))
        return bool(rig.seen(actions.Save))

    assert [is_saved("b", 1), is_saved("b", 2), is_saved("c", 3), is_saved("d", -1)] == [True, False, True, False]
    rig.wait(attempts.SAVE_REPORTS_EVERY + 1)
    assert (is_saved("b", 4), rig.node.usage_everywhere(rig.node.attempts["id"]).cpu_seconds) == (True, 7)


def test_a_lead_sums_up_as_soon_as_the_last_node_is_clean_and_names_its_namespaces():
    rig = Rig("a", records=in_slot())
    rig.feed(events.Watched(1, "id", "b", Report()))
    rig.sweep(namespaces=[("r", "mine")])
    rig.exit(MAIN)
    rig.wait(1)
    assert ([note.fields for note in rig.notes("namespace")], rig.notes("usage")) == ([{"name": "mine"}], [])
    rig.feed(events.Watched(2, "id", "b", Report(clean=True)))
    assert [note.fields["complete"] for note in rig.notes("usage")] == [True]


@pytest.mark.parametrize("verdict", [True, False])
def test_a_lead_keeps_the_end_to_itself_until_it_knows_whether_to_enforce_it(verdict):
    rig = Rig("a", with_knobs(enforce_if="new"), in_slot(), answers={actions.ListSlots: None})
    assert (told(rig)[-1].enforced, rig.seen(actions.Judge)) == (None, [])
    rig.exit(MAIN)
    assert (told(rig)[-1].enforced, told(rig)[-1].ended) == (None, "")
    rig.answer(actions.Judge, verdict)
    assert (told(rig)[-1].enforced, told(rig)[-1].ended) == (verdict, "exited")


@pytest.mark.parametrize(
    ("ended", "has_annex", "asks"), [("", True, True), ("exited", True, False), ("", False, False)]
)
def test_a_job_that_its_lead_audits_is_judged_here_only_while_it_runs_and_has_processes(ended, has_annex, asks):
    attempt = Attempt("id", replace(JOB, enforced=False), "a", ended=ended)
    rig = Rig(policy=with_knobs(enforce_if="new"), records=[attempt, *[Annex("id", 2001)] * has_annex])
    assert bool(rig.seen(actions.Judge)) is asks


def test_the_startds_start_of_an_attempt_outranks_a_peers():
    job = replace(PAIR, slots=["slot1@a", "slot1@b"])
    rig = Rig("a")
    rig.set_slots(busy(job))
    name = runs.attempt_id(job, "shadow", None)
    attempt = rig.log_in(from_job(job, attempt=name, source="b")).attempt
    assert attempt.job.started == 0
    rig.call(lambda it: events.RunStarting(it, Starter(STARTER, "slot1", "r", [MAIN], 2001, SLOT), MAIN, "parallel"))
    assert attempt.job.started == JOB.started


def test_an_attempt_that_its_lead_audits_is_told_as_audited():
    rig = Rig("a", with_knobs(enforce_if="x"), in_slot(replace(JOB, verdicts={"x": False})))
    rig.exit(MAIN)
    assert [(state.enforced, state.ended) for state in told(rig)] == [(False, ""), (False, "exited")]


@pytest.mark.parametrize("verdicts", [{}, {"x": False}])
def test_so_is_one_whose_record_has_yet_to_follow_the_expression(verdicts):
    node = Rig("a", with_knobs(enforce_if="x")).node
    job, ended = attempts.for_peers(node, Attempt("id", replace(JOB, verdicts=verdicts), "a", ended="exited"))
    assert (job.enforced, ended) == (False, "exited" if verdicts else "")


def test_a_lead_that_has_seen_only_node_1_begin_asks_the_schedd_only_once_that_is_over():
    attempt, _, second = pair()
    first = replace(second, id="t", starter=Pid(30, 1), mains=[Pid(31, 1)], slot_name="slot3@a", leads=False)
    rig = Rig("a", records=[replace(attempt, job=replace(PAIR, slots=[*PAIR.slots, "slot3@a"])), first, second])
    rig.exit(second.mains[0])
    assert rig.seen(actions.AskSchedd) == []


def test_what_a_starter_runs_after_its_job_is_an_attempt_of_its_own_that_no_other_puts_in_doubt():
    job = replace(PAIR, slots=["slot1@a", "slot1@b"], wait_for_all=True)
    rig = Rig("a", records=in_slot(job))
    after = attempts.after_run(rig.node, rig.node.runs["r"], job)
    rig.log_in(from_job(replace(job, started=JOB.started + 1), attempt="later", source="c"))
    assert after.job == replace(job, slots=["slot1@a"], parallel=False, wait_for_all=False, started=0, after_run=True)
    assert not after.lease.inquiry.doubted
