"""Bob floods each bounded store, and Alice loses nothing."""

import asyncio
import random
import time
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from condor_tether.condor import packing, roster
from condor_tether.condor.bindings import classad
from condor_tether.daemon import journal as writer
from condor_tether.daemon.telemetry import exports, process_list
from condor_tether.knobs import Settings
from condor_tether.reports import journal, leaks, shares, stories, survey

NOW = time.time()


def event(owner, kind, number, **fields):
    job = {"job": f"{number}.0", "schedd": "s", "owner": owner, "attempt": f"a{number}"}
    return {"v": 1, "time": NOW - 9000 + 2 * number, "node": "n1", "event": kind, **job, **fields}


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(1, 1000)), st.integers(0, 5000))
def test_shares_fill_the_room_and_none_is_less_than_an_equal_part(needs, room):
    share = shares.largest_share(needs, room)
    assert round(sum(min(need, share) for need in needs)) == min(room, sum(needs))
    assert share >= room / max(len(needs), 1)


def test_a_flood_rotates_only_its_own_lines_out_of_the_journal(tmp_path):
    path, hers = str(tmp_path / "journal"), [event("alice", "login", number) for number in range(3)]
    alarm = {"time": NOW, "event": "alarm"}
    journal.append(path, 16_000, [journal.line_of(line) for line in (*hers, alarm)])
    for number in range(10, 1000):
        in_her_name = {"time": number, "event": "login-left", "evidence": '","owner":"alice', "user": "bob"}
        journal.append(path, 16_000, [journal.line_of(in_her_name), journal.line_of(event("bob", "login", number))])
    lines = list(journal.read(path))
    his = [line["time"] for line in lines if line["event"] == "login-left"]
    assert (lines[:4], his) == ([*hers, alarm], list(range(his[0], 1000)))
    assert 11_000 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 16_000
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_a_flood_fills_only_its_own_part_of_what_waits_for_the_disk(tmp_path):
    async def note_and_write():
        written = writer.Journal("n1", lambda: Settings(journal=path))
        for user in (*["bob"] * 100, "alice"):
            written.note("login-left", user=user, evidence="x" * (writer.UNWRITTEN_BYTES // 10))
        writing = asyncio.ensure_future(written.keep_writing())
        for more in (["bob"], []):
            while written._unwritten:
                await written.flushed()
            for user in more:
                written.note("login-left", user=user)
        writing.cancel()

    path = str(tmp_path / "journal")
    asyncio.run(note_and_write())
    assert [line["user"] for line in journal.read(path)] == [*["bob"] * 10, "alice", "bob"]


def test_a_flood_displaces_only_its_own_stories_and_rows(monkeypatch):
    host = SimpleNamespace(name="n1", settings=Settings())
    made = exports.Exports(host, SimpleNamespace(readers=[]), SimpleNamespace(attempts={}))
    made._early, made._is_whole = None, True
    for number, owner in enumerate(["alice"] * 3 + ["bob"] * 2 * stories.MOST_STORIES):
        made._add(event(owner, "would-end", number, count=1, total=1, attempt=random.Random(number).randbytes(8).hex()))
    asyncio.run(made._make())
    ad = {**classad.parseOne(made.lines), "Machine": "n1", "TetherHealthy": True, "CondorVersion": "25.14.1"}
    workers = {"n1": roster.Worker(ad, NOW)}
    monkeypatch.setattr(roster, "take", lambda wanted: roster.Roster(wanted, workers))

    hers = survey.stories([0, 1, 2], NOW - 9000, ["alice"])
    assert (sorted(part["job"] for part in hers.parts), hers.gaps()) == (["0.0", "1.0", "2.0"], [])
    assert "displaced" in survey.stories([3], NOW - 9000, ["bob"]).gaps()[0]
    rows = survey.leaks().parts[0]["leaks"]
    assert [row.job for row in rows if row.owner == "alice"] == ["2.0", "1.0", "0.0"]
    assert leaks.EARLIER in [row.job for row in rows if row.owner == "bob"]

    ad["TetherStoriesSince"] += 1  # as from an older daemon, which leaves the times by owner as they were
    assert "displaced" in survey.stories([0], NOW - 9000, ["alice"]).gaps()[0]


def test_busy_processes_crowd_only_their_owners_out_of_the_list(monkeypatch):
    def process(number, cpu):
        pid = SimpleNamespace(number=number, start=0)
        return SimpleNamespace(pid=pid, parent=1, state="R", cpu=cpu, memory=number, name="solver")

    monkeypatch.setattr(process_list.holdings, "members", list)
    monkeypatch.setattr(process_list.sshd, "is_its_own", lambda _: False)
    his, hers = [process(number, 1e6) for number in range(10, 2000)], [process(2, 0), process(3, 0)]
    places = [({"job": "1.0", "attempt": "a", "owner": name}, it) for name, it in (("bob", his), ("alice", hers))]
    listed = process_list._pack(*process_list._look(places, True), [{}, {}], False)
    rows = packing.unpack(listed["TetherProcessList"])[3:]
    assert (sorted(row["pid"] for row in rows if row["in"] == 1), len(rows) > 100) == ([2, 3], True)
