"""TETHER_ENFORCE_IF for a job whose ad is not at hand. The pool tests have HTCondor's own tool evaluate it."""

from dataclasses import replace

import pytest

from condor_tether.condor import literals, schedd
from condor_tether.condor.bindings import classad
from condor_tether.ownership.model.records import Job

JOBS = [Job("1.0", "head", f"{owner}@x", owner, ["slot1@a"]) for owner in ("alice", "bob")]


@pytest.fixture(autouse=True)
def _evaluated_by_the_bindings(monkeypatch):
    def evaluate(expression, ads):
        return [str(classad.ExprTree(expression).eval(classad.ClassAd(ad.only_literals()))).lower() for ad in ads]

    monkeypatch.setattr(literals, "evaluate", evaluate)


@pytest.mark.parametrize(
    ("expression", "verdicts"),
    [
        ('Owner == "alice"', [True, False]),
        ('MY.Owner == "bob"', [False, True]),
        ('member(Owner, {"alice"})', [True, False]),
        ('ClusterId < 1.5E3 && User isnt undefined && regexp ("^[a]", User)', [True, False]),
        ("RequestCpus > 1", [None, None]),
        ("MY.Spare =!= true", [None, None]),
        ("'Spare' =!= true", [None, None]),
        ('TARGET.Owner =!= "alice"', [None, None]),
        ('Owner == "alice" && isUndefined(Spare)', [None, None]),
        ('eval("Spare") =!= true', [None, None]),
        ('MY["Spare"] =!= true', [None, None]),
    ],
)
def test_there_is_a_verdict_only_where_the_known_attributes_are_enough(expression, verdicts):
    assert [schedd.matches_unasked(job, expression) for job in JOBS] == verdicts


def test_it_cannot_be_told_without_an_owner():
    assert schedd.matches_unasked(replace(JOBS[0], id="?", owner=""), 'Owner != "alice"') is None


def test_a_peers_word_for_the_owner_sets_no_other_attribute():
    assert schedd.matches_unasked(replace(JOBS[0], user='x"; Owner = "bob'), 'Owner == "bob"') is False
