"""What a report of the whole pool concludes from the workers' ads. tests/pool/test_questions.py has real ones."""

import argparse
import random
import time

import pytest

from condor_tether import codec
from condor_tether.cli import audit, ps
from condor_tether.condor import endings, history, packing, roster
from condor_tether.daemon.telemetry.exports import pack_leaks
from condor_tether.reports import survey
from condor_tether.reports.leaks import EARLIER, Leak

WELL = {"TetherHealthy": True, "TetherVersion": "9.9", "TetherStoryDays": 3, "CondorVersion": "25.14.1"}


@pytest.fixture
def one_worker(monkeypatch):
    def publish(ad, silent_for=0, slots=()):
        worker = roster.Worker({"Machine": "n1", **ad}, time.time() - silent_for, list(slots))
        monkeypatch.setattr(roster, "take", lambda wanted: roster.Roster(wanted, {"n1": worker}, asked_directly={"n1"}))
        monkeypatch.setattr(roster.Roster, "refresh", lambda self, nodes: None)

    return publish


def test_a_worker_with_nothing_left_behind_is_not_missing(one_worker):
    one_worker({**WELL, "TetherLeaks": pack_leaks("n1", 0, [], 100)})
    found = survey.leaks()
    assert (found.nodes, found.gaps()) == (["n1"], [])


@pytest.mark.parametrize(
    ("ad", "silent_for", "reason"),
    [
        ({}, 0, "not set up"),
        (WELL, 700, "not heard from"),
        ({**WELL, "TetherProblem": "switched off"}, 0, "switched off"),
        ({**WELL, "TetherStoryDays": 0}, 0, "TETHER_STORY_DAYS is 0"),
        ({**WELL, "TetherLeaks": "junk"}, 0, "cannot be read"),
        ({**WELL, "TetherLeaks": packing.pack([{"node": "n1"}])[0]}, 0, "cannot be read"),
        ({**WELL, "TetherLeaks": ""}, 0, "too large"),
    ],
)
def test_a_worker_that_cannot_vouch_for_itself_is_named(one_worker, ad, silent_for, reason):
    one_worker(ad, silent_for)
    found = survey.leaks()
    [gap] = found.gaps()
    assert (found.nodes, gap.startswith("Missing n1: "), reason in gap) == ([], True, True)


@pytest.mark.parametrize(
    ("versions", "age"),
    [
        ("23.9.6 24.0.17 24.1.1 24.12.17 25.0.1 25.0.7 25.1.0 25.6.1 25.7.1", 200),
        ("24.0.18 24.12.18 25.0.8 25.7.2 25.14.1 26.0.0", 0),
    ],
)
def test_a_copy_has_an_age_where_the_startd_keeps_its_news(one_worker, versions, age):
    for version in versions.split():
        one_worker({**WELL, "CondorVersion": f"$CondorVersion: {version} 2026-01-01 BuildID: 1 $"}, 200)
        assert survey.workers().age == pytest.approx(age, abs=60), version


@pytest.mark.parametrize(
    ("ad", "nodes", "is_behind"),
    [
        ({"TetherToldUntil": 99}, ["n1"], True),
        ({"TetherToldUntil": 99}, ["n2"], False),
        ({"TetherToldUntil": 100}, ["n1"], False),
        ({"TetherToldUntil": 100, "TetherUnfinished": packing.pack([{"job": "s#1.0"}])[0]}, ["n2"], True),
        ({"TetherToldUntil": 100, "TetherUnfinished": packing.pack([{"job": "t#1.0"}])[0]}, ["n1"], False),
        ({}, ["n1"], False),  # an older release
    ],
)
def test_a_worker_that_is_behind_and_cannot_be_asked_is_a_gap(one_worker, monkeypatch, ad, nodes, is_behind):
    one_worker({**WELL, **ad, "TetherLeaks": pack_leaks("n1", 0, [], 100)})
    monkeypatch.setattr(roster.Roster, "ask", lambda self, nodes: set())
    ends = [history.End("1.0", "s#1.0", 100, nodes)]
    for found in (survey.stories([1], ends=ends), survey.leaks(ends)):
        assert found.reasons == ({"n1": survey.BEHIND} if is_behind else {})


def test_a_story_that_may_have_been_displaced_is_a_gap(one_worker):
    now = time.time()
    one_worker({**WELL, "TetherStoriesSince": now - 60})
    assert survey.stories([1], now - 30).gaps() == []
    assert "displaced" in survey.stories([1], now - 90).gaps()[0]
    assert "told for 3 days" in survey.stories([1], now - 4 * 86400).gaps()[0]


@pytest.mark.parametrize(
    ("asked", "in_slot", "complete"),
    [("7", "7.1", False), ("7.1", "7.1", False), (None, "7.1", False), ("7.2", "7.1", True), ("7", "7.0", True)],
)
def test_ps_does_not_deny_a_job_that_is_in_a_slot_and_not_listed_yet(one_worker, monkeypatch, asked, in_slot, complete):
    anothers = {"job": "7.0", "owner": "bob", "attempt": "a", "lead": "n1", "place": "slot"}
    listed, _ = packing.pack([{"time": 0, "places": 1}, anothers])
    one_worker({**WELL, "TetherProcessList": listed}, slots=[{"JobId": in_slot}])
    monkeypatch.setattr(ps, "whose", lambda user: "alice")
    told = ps.of_pool(asked, None)
    assert (told["jobs"], told["complete"], "not listed yet" in str(told["gaps"])) == ([], complete, not complete)


def test_a_packed_value_keeps_its_bound_and_is_read_whole_or_not_at_all():
    objects = [{"text": random.Random(n).randbytes(40).hex() + '"\n\udcff'} for n in range(100)]
    text, taken = packing.pack(objects, 1000)
    assert (len(text) <= 1000, 0 < taken < 100, packing.unpack(text)) == (True, True, objects[:taken])
    with pytest.raises(codec.Malformed):
        packing.unpack(text[:-8])


def test_rows_that_have_no_room_still_count_for_their_owner():
    rows = [Leak(f"user{n % 2}", f"{n * 7919}.0", "s", "n1", ended=n, first=n, last=n) for n in range(1, 301)]
    text = pack_leaks("n1", 0, rows, 600)
    told = [codec.decode(Leak, row) for row in packing.unpack(text)[0]["leaks"]]
    assert [row.job for row in told].count(EARLIER) == 2
    assert sum(row.ended for row in told if row.owner == "user0") == sum(range(2, 301, 2))


def test_since_names_a_node_whose_sum_lies_on_both_sides():
    new, old = Leak("al", "2.0", "s", "n1", first=90, last=90), Leak("al", "1.0", "s", "n1", first=10, last=10)
    rows = [new, old, Leak("bo", EARLIER, "", "n2", first=10, last=90)]
    assert audit.select(rows, 50, None) == ([new], {"n2"})
    assert audit.select(rows, 50, "al") == ([new], set())


def test_since_takes_spans_and_dates_only():
    assert audit.moment("2h") == pytest.approx(time.time() - 7200, abs=60)
    assert audit.moment("1970-01-02T00:00Z") == 86400
    for text in ("", "12", "-1d", "yesterday", "2026-13-01"):
        with pytest.raises(argparse.ArgumentTypeError):
            audit.moment(text)


@pytest.mark.parametrize(
    ("ad", "ending"),
    [
        (None, "unknown"),
        ({"JobStatus": 4, "NumJobStarts": 1, "NumJobCompletions": 1}, "exited"),
        ({"JobStatus": 3, "NumJobStarts": 1}, "stopped"),
        ({"JobStatus": 5, "NumJobStarts": 1, "NumJobCompletions": 1}, "exited"),  # on_exit_hold
        ({"JobStatus": 2, "NumJobStarts": 1}, "unknown"),  # the schedd has yet to hear of it
        ({"JobStatus": 4, "NumJobStarts": 2, "NumJobCompletions": 1, "JobCurrentStartDate": 200}, "stopped"),
        ({"JobStatus": 4, "NumJobStarts": 3, "NumJobCompletions": 2, "JobCurrentStartDate": 200}, "unknown"),
        ({"JobStatus": 4, "QDate": 9000}, "unknown"),  # a later job with the same id
    ],
)
def test_an_attempts_ending_is_told_only_where_the_ad_proves_it(ad, ending):
    assert endings.of_attempt(ad, 100) == ending
