"""Case B19, and the other steps of a roll-out: each ends only what it should, and says so first."""

import re

import pytest

from harness import wait_for
from scenes import (
    UNTIL_TOLD,
    configure,
    finish,
    leave_on,
    new_tag,
    report,
    script_of,
    sleepers,
    ssh_to_job,
    stays,
    tell,
    until,
    wait_annex_removed,
    wait_census,
    wait_event,
    with_ranks,
)

ALICE_ALONE = 'Owner == "alice"'
ON_N2 = {"n2": 1}


def leftover(pool, user):
    """A job that has ended and left a process on n2, which does not enforce."""
    job, tag = with_ranks(pool, ["n2"], on="n1", user=user)
    tell(job)
    wait_event(pool.n2, job, "would-end")
    return job, tag


def assert_announces(said, words, job):
    assert re.search(rf"(?i){words}\b.*\b1 process\b.*\n  job {job.id} of alice: 1 process\n", said), said
    assert "bob" not in said


@pytest.mark.usually_on("trixie")
def test_b19_enforcing_for_one_owner_ends_nothing_of_anothers_earlier_jobs(tethered, bystander):
    pool, users = tethered, ("alice", "bob")
    pool.each("condor-tether setup --mode audit")
    left = {user: leftover(pool, user)[1] for user in users}
    running = {user: with_ranks(pool, ["n2"], on="n1", user=user) for user in users}
    configure(pool.workers, f"TETHER_ENFORCE_IF = {ALICE_ALONE}")
    pool.each("condor-tether setup --mode enforce")
    wait_census(pool, left["alice"], {})
    stays(pool, left["bob"], ON_N2)
    stays(pool, running["alice"][1], ON_N2, 0)

    finish(pool, *running["alice"])
    job, tag = running["bob"]
    tell(job)
    wait_event(pool.n2, job, "attempt-ended")
    stays(pool, tag, ON_N2)
    stays(pool, left["bob"], ON_N2, 0)
    wait_event(pool.n2, job, "would-end")


@pytest.mark.usually_on("forky")
def test_setup_and_its_dry_run_say_what_enforcing_will_end(tethered, bystander):
    pool = tethered
    pool.each("condor-tether setup --mode audit")
    (job, hers), (_, his) = leftover(pool, "alice"), leftover(pool, "bob")
    configure(pool.workers, f"TETHER_ENFORCE_IF = {ALICE_ALONE}")
    assert_announces(pool.n2.run("condor-tether setup --mode enforce --dry-run").stdout, "would end", job)
    stays(pool, hers, ON_N2)
    assert_announces(pool.n2.run("condor-tether setup --mode enforce").stdout, "will end", job)
    wait_census(pool, hers, {})
    stays(pool, his, ON_N2)


@pytest.mark.usually_on("trixie")
def test_on_says_what_it_will_end(tethered, bystander):
    pool = tethered
    configure(pool.workers, f"TETHER_ENFORCE_IF = {ALICE_ALONE}")
    jobs = (job, hers), (_, his) = [with_ranks(pool, ["n2"], on="n1", user=user) for user in ("alice", "bob")]
    pool.n2.run("condor-tether off")
    for each, _ in jobs:
        tell(each)
        wait_event(pool.n2, each, "attempt-ended")
    stays(pool, hers, ON_N2)
    assert_announces(pool.n2.run("condor-tether on").stdout, "will end", job)
    wait_census(pool, hers, {})
    stays(pool, his, ON_N2)


@pytest.mark.usually_on("forky")
def test_off_counts_only_the_annexes_that_are_open(tethered):
    pool = tethered
    over, tag = with_ranks(pool, ["n3"], on="n1")
    running = with_ranks(pool, ["n3"], on="n1")
    annex = sleepers(pool.n3, tag)[0].cgroup
    finish(pool, over, tag)
    wait_annex_removed(pool.n3, annex)
    annexes = "ls -d /sys/fs/cgroup/htcondor/tether_*"
    wait_for(lambda: len(pool.n3.run(annexes).stdout.split()) == 1, "the annexes of earlier tests to close", 60)
    assert re.search(r"\b1 job\b", said := pool.n3.run("condor-tether off").stdout), said
    stays(pool, running[1], {"n3": 1}, 0)


@pytest.mark.usually_on("forky")
def test_status_and_doctor_show_that_enforcement_is_narrowed(tethered):
    host = tethered.n3
    assert report(host, "status")["enforce_if"] == ""
    assert "TETHER_ENFORCE_IF" not in host.run("condor-tether status").stdout
    configure([host], f"TETHER_ENFORCE_IF = {ALICE_ALONE}")
    assert report(host, "status")["enforce_if"] == ALICE_ALONE
    lines = host.run("condor-tether status").stdout.splitlines()
    assert [line for line in lines if "TETHER_ENFORCE_IF" in line and ALICE_ALONE in line]
    findings = report(host, "doctor")["findings"]
    assert [finding["level"] for finding in findings if "TETHER_ENFORCE_IF" in finding["text"]] == ["note"]


def assert_ssh_to_job_changes_nothing(pool, protect):
    """`protect` is called once the job runs, which has not announced itself to the daemon."""
    before, after = new_tag(), new_tag()
    steps = f"{until('before')}\n{leave_on(['n2'], before)}\n{until('after')}\n{leave_on(['n2'], after)}"
    job = pool.submit(f"touch ready\n{steps}\n{UNTIL_TOLD}", on="n1")
    job.wait_file("ready")
    protect()
    tell(job, "before")
    wait_census(pool, before, ON_N2)
    why = f"why {script_of(pool.n1, job).pid}"
    # A login from inside makes the daemon look at that sshd.
    close = ssh_to_job(pool, job, pool.n1, before="ssh -n n3 true; ")
    assert report(pool.n1, why)["verdict"] == "job"
    close()
    stays(pool, before, ON_N2, 2)
    assert report(pool.n1, why)["verdict"] == "job"
    tell(job, "after")
    wait_census(pool, after, ON_N2)
    finish(pool, job, before)
    wait_census(pool, after, {})


@pytest.mark.usually_on("forky")  # where that sshd's cgroup is beside the job's, and not in it
def test_ssh_to_a_job_that_is_older_than_setup_neither_disowns_nor_ends_it(stock, bystander):
    assert_ssh_to_job_changes_nothing(stock, lambda: stock.each("condor-tether setup --mode enforce"))


@pytest.mark.usually_on("forky")
def test_ssh_to_a_job_that_started_while_off_neither_disowns_nor_ends_it(tethered, bystander):
    """Unlike a starter that is older than setup, this one has our wrapper and hooks."""
    tethered.n1.run("condor-tether off")
    assert_ssh_to_job_changes_nothing(tethered, lambda: tethered.n1.run("condor-tether on"))


@pytest.mark.usually_on("trixie")
def test_ssh_to_a_job_whose_main_process_has_a_starters_name_ends_nothing(tethered, bystander):
    pool = tethered
    tag = new_tag()
    job = pool.submit(f"printf condor_starter >/proc/self/comm\n{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, tag, ON_N2)
    ssh_to_job(pool, job, pool.n1)()
    stays(pool, tag, ON_N2, 2)
    finish(pool, job, tag)
