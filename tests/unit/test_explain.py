"""Where HTCondor's own lines go in a job's story, and the reasons that they give."""

import pytest

from condor_tether.cli.explain import _among, _with_htcondors_reasons
from condor_tether.condor.history import STARTED

REMOVED, COMPLETED, HELD = {"JobStatus": 3, "RemoveReason": "by alice"}, {"JobStatus": 4}, {"JobStatus": 5}
SEEN = "as the worker saw it"


def test_lines_in_the_second_of_a_restart_keep_their_side_of_it():
    restart = {"time": 100.5, "event": "attempt-started", "restart": True}
    logged = [(90, STARTED), (100, "evicted"), (100, STARTED), (100, "removed")]
    story = sorted([restart, *_among([restart], logged)], key=lambda event: event["time"])
    assert [event.get("text", "restart") for event in story] == ["evicted", "restart", "removed"]


def attempt(name, *logged, reason="exited"):
    return [
        {"event": "attempt-started", "attempt": name},
        {"event": "attempt-ended", "attempt": name, "reason": reason, "evidence": SEEN},
        *({"event": "htcondor", "text": text} for text in logged),
    ]


@pytest.mark.parametrize(
    ("events", "ad", "reasons"),
    [
        pytest.param(attempt("x", "evicted", "removed: by alice"), REMOVED, ["the job was removed"], id="removed"),
        pytest.param(attempt("x", "evicted", "held: by alice", "released"), {}, ["the job was held"], id="held"),
        pytest.param(attempt("x", "held", "removed"), REMOVED, ["the job was held"], id="held, then removed"),
        pytest.param(
            attempt("x", "evicted") + attempt("y"),
            COMPLETED,
            ["the job was evicted", SEEN],
            id="evicted, then completed",
        ),
        pytest.param(attempt("x") + attempt("y"), REMOVED, [SEEN, "the job was removed"], id="no log, removed"),
        pytest.param(attempt("x"), HELD, ["the job was held"], id="no log, held"),
        pytest.param(attempt("x"), COMPLETED, [SEEN], id="no log, completed"),
        pytest.param(attempt("x"), {}, [SEEN], id="no log and no ad"),
        pytest.param(attempt("x", "evicted", reason="starter-died"), {}, [SEEN], id="the worker knows more"),
    ],
)
def test_an_end_is_explained_by_who_stopped_the_job(events, ad, reasons):
    told = _with_htcondors_reasons(events, ad)
    assert [event["evidence"] for event in told if event["event"] == "attempt-ended"] == reasons
