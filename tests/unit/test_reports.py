"""The journal's files, what is derived from them, and users' text."""

import json
import os

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from condor_tether.cli import tree
from condor_tether.condor import packing, summary
from condor_tether.condor.bindings import classad
from condor_tether.errors import TetherError
from condor_tether.ownership.model.records import MOST_PROGRAMS, MOST_SEEN_PROGRAMS, Report, Usage
from condor_tether.peers import messages
from condor_tether.reports import journal, leaks, stories
from condor_tether.reports.narration import sentence
from condor_tether.text import ad_literal, printable

any_text = st.binary(max_size=30).map(lambda data: data.decode(errors="surrogateescape")) | st.text(max_size=30)


def event(kind, number=1, **fields):
    job = {"job": f"{number}.0", "schedd": "s", "owner": "alice", "attempt": f"a{number}"}
    return {"v": 1, "time": number, "node": "n", "event": kind, **job, **fields}


def test_the_journal_stays_under_its_cap_and_keeps_the_newest_in_order(tmp_path):
    path = str(tmp_path / "journal.jsonl")
    for first in range(0, 1000, 100):
        journal.append(path, 8000, [journal.line_of(event("login", number)) for number in range(first, first + 100)])
    times = [line["time"] for line in journal.read(path)]
    assert 6000 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 8000
    assert times == list(range(times[0], 1000))
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_pages_have_each_line_once_across_a_rotation_or_say_that_they_cannot(tmp_path, monkeypatch):
    def append(numbers):
        journal.append(path, 8000, [journal.line_of(event("login", number)) for number in numbers])

    monkeypatch.setattr(journal, "PAGE_BYTES", 500)
    path = str(tmp_path / "journal.jsonl")
    append(range(20))
    lines, first = journal.page(path, bool, "")
    append(range(20, 40))
    start = first
    while start:
        more, start = journal.page(path, bool, start)
        lines += more
    assert [line["time"] for line in journal.parse(lines.splitlines())] == list(range(40))
    assert journal.whole_since(path) == 0
    assert journal.page(path, bool, f"{first.partition(':')[0]}:3")[0].startswith(journal.line_of(event("login", 1)))
    append(range(40, 200))
    assert next(journal.read(path))["time"] < journal.whole_since(path) < 199
    with pytest.raises(TetherError, match="rotated"):
        journal.page(path, bool, "1:0")


@pytest.mark.parametrize(
    ("kinds", "leaked_and_ended"),
    [("left ended", (0, 2)), ("ended left", (2, 0)), ("ended left ended", (0, 2)), ("ended ended", (0, 4))],
)
def test_a_process_counts_once_whatever_the_switches_did_to_it(kinds, leaked_and_ended):
    lines = {"left": event("would-end", count=2, total=2), "ended": event("ended", count=2)}
    [row] = leaks.Leaks(map(lines.get, kinds.split())).rows()
    assert (row.leaked, row.ended) == leaked_and_ended


@pytest.mark.parametrize("most_rows", [1, 2, 3])
def test_a_suspect_of_several_jobs_counts_once_also_when_rows_are_folded(most_rows):
    lines = [event("suspect", job, suspect=name) for job, name in ((1, "x"), (2, "x"), (2, "y"), (3, "x"))]
    assert sum(row.suspects - row.shared for row in leaks.Leaks(lines, most_rows).rows()) == 2


def test_a_torn_last_line_loses_only_that_line(tmp_path):
    path = tmp_path / "journal.jsonl"
    journal.append(str(path), 1 << 20, [journal.line_of(event("login", number)) for number in (1, 2)])
    path.write_bytes(path.read_bytes()[:-9])
    journal.append(str(path), 1 << 20, [journal.line_of(event("login", 3))])
    assert [line["time"] for line in journal.read(str(path))] == [1, 3]


@settings(derandomize=True, database=None, deadline=None)
@given(any_text)
def test_any_text_stays_one_harmless_value(text):
    assert printable(text).isprintable()
    ad = classad.parseOne(f"Before = 1\nValue = {ad_literal(text)}\nAfter = 2\n")
    assert (sorted(ad.keys()), type(ad["Value"]), ad["After"]) == (["After", "Before", "Value"], str, 2)


def test_a_story_has_no_command_lines_and_a_bounded_size():
    told = stories.Stories()
    for _ in range(500):
        told.add(event("login"))
    told.add(event("ended", count=1, processes=[{"command": "secret"}]))
    told.add(event("ipc", objects=[{"name": "/dev/shm/secret"}]))
    content = told.all["s#1.0"].content(True)
    assert "secret" not in json.dumps(content)
    assert (len(content["events"]), content["logins_omitted"]) == (3, 0)
    assert (content["events"][0]["logins"], content["cut"]) == (500, False)
    for _ in range(stories.MOST_EVENTS):
        told.add(event("suspended"))
    content = told.all["s#1.0"].content(True)
    assert (len(content["events"]), content["cut"]) == (stories.MOST_EVENTS, True)


@pytest.mark.parametrize(("reason", "kept"), [("exited", False), ("starter-died", True)])
def test_a_job_that_only_ran_and_exited_has_no_story(reason, kept):
    told = stories.Stories()
    for line in (event("attempt-started"), event("attempt-ended", reason=reason), event("usage", nodes=1)):
        told.add(line)
    assert bool(told.all) == bool(told.changed) == kept


def test_leak_totals_survive_the_folding_of_old_rows():
    jobs = leaks.MOST_ROWS + 50
    lines = [line for n in range(jobs) for line in (event("would-end", n, total=2), event("leak", n, cpu_seconds=1))]
    rows = leaks.Leaks(lines).rows()
    assert len(rows) <= leaks.MOST_ROWS + 1
    assert (sum(row.leaked for row in rows), sum(row.cpu_seconds for row in rows)) == (2 * jobs, jobs)


def test_an_event_of_a_later_release_is_shown_by_its_name():
    assert [sentence(event(kind)) for kind in ("migrated", "ended")] == ["migrated", "ended"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (event("ended", count=1, signal=15, programs=["{x}"]), "ended 1 process with SIGTERM ({x})"),
        (event("ended", count=2, signal=9, evidence="{why}"), "ended 2 processes with SIGKILL: {why}"),
        (event("killed", count=2, late=True), "killed 2 processes that came after the grace period"),
        (event("attempt-started", slot="slot1@n1.test", slots=3), "started in slot1@n1 and 2 other slots"),
        (event("login", route=["a.test", "b"], late=False), "login by the route a > b"),
    ],
)
def test_a_sentence_has_its_optional_parts_and_keeps_users_braces(line, said):
    assert sentence(line) == said


def test_a_tree_deeper_than_python_recurses_is_drawn(capsys):
    figures = {"state": "S", "cpu_seconds": 0, "cores": 0, "memory_bytes": 0, "command": "sh"}
    tree.show("heading", {"processes": [{"pid": pid, "parent": pid - 1, **figures} for pid in range(2, 3002)]})
    _, *drawn = capsys.readouterr().out.splitlines()
    assert (len(drawn), drawn[1][-5:]) == (3000, "`- sh")


@pytest.mark.parametrize("kind", ["login", "suspect", "would-end", "stalled", "usage", "of-a-later-release"])
def test_a_public_story_has_no_text_but_our_own(kind):
    texts = dict.fromkeys(("connection", "evidence", "a_later_field"), "secret")
    figures = {"programs": ["secret"], "seen_programs": ["secret"], "cpu_seconds": 1.5}
    told = stories.Stories()
    told.add(event(kind, nodes=2, **texts, **figures, by_node=[{"node": "n", **figures}]))
    [public], [whole] = (told.all["s#1.0"].content(with_names)["events"] for with_names in (False, True))
    assert public == event(kind, nodes=2, cpu_seconds=1.5, by_node=[{"node": "n", "cpu_seconds": 1.5}])
    assert (whole["connection"], whole["by_node"][0]["programs"]) == ("secret", ["secret"])


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.binary(min_size=1, max_size=15).map(os.fsdecode), min_size=1, max_size=MOST_SEEN_PROGRAMS))
@example([os.fsdecode(bytes(range(128 + first, 143 + first))) for first in range(MOST_SEEN_PROGRAMS)])
def test_any_names_fit_a_report_and_come_back_from_the_jobs_ad(names):
    usage = Usage(programs=tuple(names[:MOST_PROGRAMS]), seen_programs=tuple(names))
    assert len(messages.render(messages.Watch("a" * 16, Report(usage)))) < messages.LONGEST_REQUEST - 400
    value = ad_literal(summary.pack("a", {f"n{number}": usage for number in range(1000)}))
    known = summary.programs_in(classad.parseOne(f"Value = {value}")["Value"])
    assert (len(value) <= 993, known["a", "n0"]) == (True, dict(enumerate(names)))


_json = st.recursive(
    st.none() | st.integers() | any_text,
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["attempt", "node", "programs"]), inner),
)


@settings(derandomize=True, database=None, deadline=None)
@given(_json | st.lists(_json, max_size=3).map(lambda lines: packing.pack(lines)[0]))
def test_a_forged_summary_gives_text_or_nothing(value):
    assert all(isinstance(name, str) for names in summary.programs_in(value).values() for name in names.values())


def test_a_job_is_in_the_audit_while_it_has_a_suspect_and_if_one_outlived_it():
    def row(*more):
        lines = [event("suspect", evidence="in doubt"), {**event("attempt-ended", reason="exited"), "time": 50}, *more]
        return [(it.suspects, it.stopped, it.last) for it in leaks.Leaks(lines).rows()]

    assert row() == row(event("suspect-gone", outlived=True)) == [(1, False, 50)]
    assert row(event("suspect-gone", outlived=False)) == []
    assert row(event("ended", count=1), event("suspect-gone", outlived=False)) == [(0, False, 50)]
    assert leaks.folded(leaks.Leaks([event("suspect", 1), event("suspect", 2)]).rows())[0].suspects == 2
