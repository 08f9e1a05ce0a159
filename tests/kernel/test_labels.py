"""The labels on cgroups, which say whose they are when the state files cannot."""

import os

import pytest

from condor_tether.daemon.store import Store
from condor_tether.handles import Holding
from condor_tether.knobs import Settings
from condor_tether.linux import cgroups, harm
from condor_tether.ownership.ending import annexes
from condor_tether.ownership.model.node import Node
from condor_tether.ownership.model.policy import Policy
from condor_tether.ownership.model.records import Annex, Attempt, Job

JOB = Job("1.0", "schedd", "alice@x", "alice", ["slot1@a"], grace=3, verdicts={"true": True})


def test_a_label_comes_back_and_is_not_written_to_a_cgroup_that_reuses_the_name(cgroup):
    assert cgroups.label_of(cgroup) == b""
    cgroups.set_label(cgroup, bytes(range(256)))
    assert cgroups.label_of(cgroup) == bytes(range(256))
    os.rmdir(cgroup.path)
    os.mkdir(cgroup.path)
    cgroups.set_label(cgroup, b"stale")
    assert cgroups.label_of(cgroups.at(cgroup.path)) == b""


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 20)], ids=["deleted", "torn"])
def test_an_annex_and_its_attempt_are_found_from_the_label_alone(cgroup, tmp_path, damage):
    attempt = Attempt("x", JOB, "a", "10.0.0.1", since=5, lead_incarnation="boot")
    annex = Annex("x", 2001, Holding(harm.make_cgroup(cgroup.path, "x_2001")), ["a", "b"])
    node = Node("b", "boot", Policy(Settings()))
    node.attempts["x"] = attempt
    Store(str(tmp_path)).save(node, attempt, annexes.adopt(node, annex))
    for path in list(tmp_path.iterdir()):
        damage(path)
    found = Store(str(tmp_path)).load(cgroup.path)
    assert {type(record): vars(record) for record in found} == {Annex: vars(annex), Attempt: vars(attempt)}


def test_a_cgroup_that_a_job_has_named_like_an_annex_is_none(cgroup, tmp_path):
    real = harm.make_cgroup(cgroup.path, "x_2001")
    for name in ("x_2001", "y_2001"):
        harm.make_cgroup(f"{cgroup.path}/slot1", name)
    assert [annex.holding.cgroup for annex in Store(str(tmp_path)).load(cgroup.path)] == [real]
