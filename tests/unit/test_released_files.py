"""The state and the journal that the first release wrote on a worker, and state that the second wrote, in released/."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from condor_tether.daemon import store
from condor_tether.daemon.store import Store
from condor_tether.handles import Cgroup, Holding, Pid
from condor_tether.ownership.core import Core
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import Outcome
from condor_tether.ownership.model.records import AnnexState
from condor_tether.reports import journal, narration
from condor_tether.reports.leaks import Leak, Leaks
from unit.rig import ENFORCE, Rig

RELEASED = Path(__file__).parent / "released"
NODE, NOW = "n2.pool.test", 2172.0


@pytest.fixture
def state(tmp_path):
    """A copy, since loading deletes what it finds damaged."""
    return shutil.copytree(RELEASED / "state", tmp_path / "state")


def edit(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def restore(folder):
    core = Core(NODE, "boot", ENFORCE)
    core.handle(events.Restored(Store(str(folder)).load(""), ENFORCE), NOW, NOW)
    return core.node


def records_of(node):
    return [*node.attempts.values(), *node.runs.values(), *node.annexes.values()]


def by_file(records):
    """With the fields of an annex's bounds also among its own, as formats 1 and 2 have them."""
    found = {f"{type(it).__name__.lower()}-{it.id}.json": json.loads(store.encode(it)) for it in records}
    return {name: {**fields, **fields.get("bounds", {})} for name, fields in found.items()}


def only_keys_of(old, new):
    return {key: only_keys_of(old[key], new[key]) for key in old} if isinstance(old, dict) else new


def test_every_saved_field_keeps_its_value(state):
    saved = {path.name: {**json.loads(path.read_text()), "v": store.FORMAT} for path in state.iterdir()}
    for fields in saved.values():
        fields.pop("draining", None)  # it follows from the runs
        fields.pop("heard", None)  # a lease starts afresh, since no lead could be heard while the daemon was down
        if "fate" in fields:
            fields["state"] = fields.pop("fate") or "open"
    assert only_keys_of(saved, by_file(Store(str(state)).load(""))) == saved
    restored = by_file(records_of(restore(state)))
    assert (len(restored), only_keys_of(saved, restored)) == (16, saved)


def test_it_comes_back_unchanged_through_todays_format(state, tmp_path):
    node, again = restore(state), Store(str(tmp_path))
    again._label = lambda node, holder: None  # the cgroups that these files name are not the test's
    again.save(node, *records_of(node))
    assert {json.loads(path.read_text())["v"] for path in tmp_path.glob("*.json")} == {3}
    assert by_file(again.load("")) == by_file(records_of(node))


def test_a_damaged_file_costs_only_itself(state):
    whole = by_file(records_of(restore(state)))
    (state / "run-torn.json").write_text('{"v":1,"id":')
    assert by_file(records_of(restore(state))) == whole


def test_fields_that_a_file_lacks_take_their_defaults(tmp_path):
    job = '{"id":"1.0","schedd":"s","user":"alice@x","owner":"alice","slots":["slot1@a"]}'
    holding = '{"cgroup":{"path":"/jobs/tether_x_7","inode":9},"family":[{"number":5,"start":6}]}'
    (tmp_path / "attempt-x.json").write_text(f'{{"v":1,"id":"x","job":{job},"lead":"a"}}')
    (tmp_path / "annex-x_7.json").write_text(f'{{"v":1,"attempt":"x","uid":7,"holding":{holding}}}')
    run = '{"v":1,"id":"r","starter":{"number":2,"start":3},"slot":"slot1","uid":7,"attempt":"x"}'
    (tmp_path / "run-r.json").write_text(run)
    node = restore(tmp_path)
    assert (list(node.runs), node.annexes["x_7"].holding.cgroup.inode) == (["r"], 9)


def test_an_annex_that_was_ending_gets_the_rest_of_its_grace_period(state):
    edit(state / "annex-99aac73c6e4a4b5c_2001.json", fate="ending")
    edit(state / "attempt-99aac73c6e4a4b5c.json", ended="exited", ended_at=NOW - 1)
    rig = Rig(NODE, records=Store(str(state)).load(""), now=NOW, answers={actions.AwaitQuiet: None})
    annex = rig.node.annexes["99aac73c6e4a4b5c_2001"]
    assert (annex.state, annex.deadline) == (AnnexState.GRACE, NOW - 1 + ENFORCE.settings.kill_grace)
    rig.wait(ENFORCE.settings.kill_grace - 1.5)
    assert rig.seen(actions.Kill) == []
    rig.wait(1)
    assert ([act.proof.job.id for act in rig.seen(actions.Kill)], annex.state) == (["2.0"], AnnexState.CLOSED)


def test_an_attempt_that_was_draining_still_waits_for_its_other_nodes(state):
    path = state / "attempt-097a4e124c866284.json"
    edit(path, draining=True, job={**json.loads(path.read_text())["job"], "wait_for_all": True})
    edit(state / "run-7a7326a3b0dfaa589d305205.json", ended="exited", ended_at=NOW - 1)
    rig = Rig(NODE, records=Store(str(state)).load(""), now=NOW)
    attempt = rig.node.attempts["097a4e124c866284"]
    assert (attempt.ended, [asked.host for asked in rig.seen(actions.AwaitRunsOn)]) == ("", ["n1.pool.test"])
    rig.answer(actions.AwaitRunsOn, None)
    assert attempt.ended == "all-exited"


def test_the_journal_is_read_told_and_summed_up():
    path = RELEASED / "journal.jsonl"
    lines = list(journal.read(str(path)))
    assert lines == [json.loads(line) for line in path.read_text().splitlines()]
    # A line that cannot be told is shown by its name. Those of no job are in no story.
    assert [line for line in lines if "job" in line and narration.sentence(line) == line["event"]] == []
    assert narration.sentence(lines[-1]) == "killed 1 process that outlasted the grace period"
    assert [replace(row, first=0, last=0) for row in reversed(Leaks(lines).rows())] == [
        Leak("bob", "3.0", "head.pool.test", NODE, leaked=2, cpu_seconds=0.9),
        *(Leak("alice", job, "head.pool.test", NODE, ended=1) for job in ("4.0", "5.0", "6.0")),
    ]


def test_every_field_of_format_2_keeps_its_value(tmp_path):
    folder = shutil.copytree(RELEASED / "state-2", tmp_path / "state")
    saved = {path.name: {**json.loads(path.read_text()), "v": store.FORMAT} for path in folder.glob("*.json")}
    del saved["annex-id_2001.json"]["shared"]  # the next test has what becomes of that
    del saved["attempt-id.json"]["heard"]
    assert only_keys_of(saved, by_file(Store(str(folder)).load(""))) == saved


@pytest.mark.parametrize("source", ["files", "label"])
def test_a_shared_connection_of_format_2_leaves_its_annex_before_anything_is_ended(source, monkeypatch):
    found = {}
    if source == "label":
        monkeypatch.setattr(store.cgroups, "label_of", lambda _: (RELEASED / "state-2/label").read_bytes())
        store.restore(found, Cgroup("/jobs/tether_id_2001", 2))
    rig = Rig(records=[*found.values()] or Store(str(RELEASED / "state-2")).load(""), answers={actions.SetApart: None})
    rig.end_at_lead()
    rig.wait(60)
    [act] = rig.seen((actions.SetApart, actions.Signal, actions.Kill))
    assert act.spared == Holding().following([Pid(200, 1)], 7)
    rig.answer(actions.SetApart, Outcome(act.holding))
    assert rig.seen(actions.Signal)
