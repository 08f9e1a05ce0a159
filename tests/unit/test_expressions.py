"""TETHER_ENFORCE_IF for a job whose ad is not at hand."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import condor_tether
from condor_tether.condor import expressions

ADS = [{"Owner": owner, "User": f"{owner}@x", "ClusterId": 1} for owner in ("alice", "bob")]


@pytest.mark.parametrize(
    ("expression", "verdicts"),
    [
        ('Owner == "alice"', [True, False]),
        ('MY.Owner == "bob"', [False, True]),
        ('member(Owner, {"alice"})', [True, False]),
        ("RequestCpus > 1", [None, None]),
        ("MY.Spare =!= true", [None, None]),
        ('Owner == "alice" && isUndefined(Spare)', [None, None]),
        ('eval("Spare") =!= true', [None, None]),
        ('MY["Spare"] =!= true', [None, None]),
    ],
)
def test_there_is_a_verdict_only_where_the_known_attributes_are_enough(expression, verdicts):
    assert [expressions._verdict(expression, ad) for ad in ADS] == verdicts


def test_the_module_answers_on_its_standard_output_and_cannot_tell_without_an_owner():
    question = json.dumps({"expression": 'Owner == "alice"', "ads": [*ADS, {"Owner": "", "ClusterId": None}]})
    command, pylib = [sys.executable, "-m", expressions.__name__], Path(condor_tether.__file__).parents[1]
    printed = subprocess.check_output(command, input=question, text=True, cwd=pylib)
    assert json.loads(printed.splitlines()[-1]) == {"verdicts": [True, False, None]}
