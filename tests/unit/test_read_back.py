"""A daemon that starts has the same stories and leaks as one that had been there all along."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from condor_tether.condor import tools
from condor_tether.daemon.telemetry import read_back
from condor_tether.errors import TetherError
from condor_tether.reports import journal


@pytest.fixture(autouse=True)
def from_the_checkout(monkeypatch):
    """The product runs the installed package, with -I."""

    def apart(module, question, seconds, urgent):
        source = Path(read_back.__file__).parents[3]
        command = [sys.executable, "-m", module]
        done = subprocess.run(command, input=json.dumps(question), cwd=source, capture_output=True, text=True)
        if done.returncode:
            raise TetherError(done.stderr)
        return json.loads(done.stdout)

    monkeypatch.setattr(tools, "apart", apart)


def line(number, kind, **fields):
    job = {"job": f"{number}.0", "schedd": "s", "owner": f"user{number % 3}", "attempt": f"a{number}"}
    return {"v": 1, "time": 1000 + number, "node": "n1", "event": kind, **job, **fields}


def test_all_is_as_before_but_for_what_this_daemon_has_written(tmp_path):
    kinds = {"attempt-ended": {"reason": "starter-died"}, "ended": {"count": 2}}
    lines = [line(number, kind, **fields) for number in range(600) for kind, fields in kinds.items()]
    own = [line(599, "ended", count=7), line(700, "ended", count=1)]
    journal.append(path := str(tmp_path / "journal"), 1 << 30, list(map(journal.line_of, lines + own)))
    stories, leaks = read_back.empty()
    for each in lines:
        stories.add(each)
        leaks.add(each)
    told, summed = read_back.read(path, 1650, own[:1])
    assert (told.all, told.displaced, vars(summed)) == (stories.all, stories.displaced, vars(leaks))
    assert (len(told.displaced), sum(row.ended for row in summed.rows()), len(summed.earlier)) == (3, 1200, 3)


def test_a_journal_that_cannot_be_read_is_an_error_with_its_cause(tmp_path):
    with pytest.raises(TetherError, match="Is a directory"):
        read_back.read(str(tmp_path), 0, [])
