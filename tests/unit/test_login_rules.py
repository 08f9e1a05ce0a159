"""The table of whose a login is, and of where it goes."""

from dataclasses import replace

import pytest

from condor_tether.condor.knobs import Settings
from condor_tether.linux.accounts import Account
from condor_tether.ownership.logins import Finding, Origin, Place, decide
from condor_tether.ownership.records import Job

ALICE, GIT = Account("alice", 2001, frozenset({"staff"})), Account("git", 3000)
JOB = Job("1.0", "schedd", "alice@x", "alice", ["slot1@a"])
STRICT = Settings(guests="deny", other_logins="deny")
NO_JOBS, SILENCE = Finding("elsewhere"), Finding("silence", certain=False)


def from_job(uid=2001, run="", **changes):
    return Finding("its socket", Origin("id", replace(JOB, **changes), "a", uid, ["a"], run=run))


@pytest.mark.parametrize(
    ("account", "finding", "settings", "node", "place"),
    [
        (ALICE, from_job(), Settings(), "b", Place.ANNEX),
        (ALICE, from_job(run="r"), Settings(), "a", Place.SLOT),
        (ALICE, from_job(run="r", parallel=True), Settings(), "a", Place.ANNEX),
        (ALICE, from_job(uid=5000), Settings(), "b", Place.ANNEX),
        (GIT, from_job(), STRICT, "b", Place.UNTOUCHED),
        (ALICE, from_job(), STRICT, "b", Place.DENIED),
        (ALICE, from_job(enforced=False), STRICT, "b", Place.ANNEX),
        (ALICE, NO_JOBS, Settings(), "b", Place.UNTOUCHED),
        (ALICE, NO_JOBS, STRICT, "b", Place.DENIED),
        (ALICE, SILENCE, STRICT, "b", Place.UNDECIDED),
        (Account("root", 0), from_job(uid=0), STRICT, "b", Place.UNTOUCHED),
        (Account("backup", 999), NO_JOBS, STRICT, "b", Place.UNTOUCHED),
        (ALICE, NO_JOBS, replace(STRICT, exempt_users=("alice",)), "b", Place.UNTOUCHED),
        (ALICE, from_job(), replace(STRICT, exempt_groups=("staff",)), "b", Place.UNTOUCHED),
    ],
)
def test_place(account, finding, settings, node, place):
    assert decide(account, finding, settings, node, may_deny=True, has_job_here=False).place is place


def test_nobody_is_denied_without_leave_or_with_a_job_on_the_node():
    assert decide(ALICE, NO_JOBS, STRICT, "b", may_deny=False, has_job_here=False).place is Place.UNTOUCHED
    assert decide(ALICE, NO_JOBS, STRICT, "b", may_deny=True, has_job_here=True).place is Place.UNTOUCHED
    assert decide(ALICE, from_job(), STRICT, "b", may_deny=False, has_job_here=False).place is Place.ANNEX
