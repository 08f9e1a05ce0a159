"""Other people's configuration: each line means what its writer meant, or doctor names it."""

import json

import pytest

from harness import wait_for
from scenes import (
    UNTIL_TOLD,
    configure,
    detach,
    journal,
    new_tag,
    report,
    stays,
    tell,
    wait_census,
    wait_event,
    with_ranks,
)

CONFIG = "/etc/condor/config.d"
EARLY, LATE, LATER = (f"{CONFIG}/{name}-site.conf" for name in ("10", "worker", "zzz"))
LOCAL = "/etc/condor/condor_config.local"
FILES = "find /etc/condor -type f -exec md5sum {} + | sort"


@pytest.fixture
def host(tethered):
    """n1, whose configuration is put back afterwards."""
    host = tethered.n1
    host.run("cp -a /etc/condor /var/tmp/etc-condor")
    yield host
    host.run(f"rm -f {CONFIG}/* {LOCAL}; cp -a /var/tmp/etc-condor/. /etc/condor; rm -r /var/tmp/etc-condor")
    configure([host], None)
    host.run("condor-tether setup --mode enforce")


def findings(host, level):
    found = json.loads(host.run("condor-tether doctor --json", check=False).stdout)["findings"]
    return [f"{finding['text']}. {finding['fix']}" for finding in found if finding["level"] == level]


def assert_each_named(found, *expected):
    assert [part for part in expected if not any(part in finding for finding in found)] == [], "\n".join(found)


@pytest.mark.usually_on("trixie")
def test_s1_setup_under_a_job_and_its_login_finds_them_and_doctor_passes(tethered, bystander):
    pool, tag = tethered, new_tag()
    pool.n2.run("condor-tether setup --undo")
    job = pool.submit(f"ssh n2 '{detach(tag)} sleep {tag}' &\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, tag, {"n2": 2})
    pool.n2.run("condor-tether setup --mode enforce")
    assert wait_event(pool.n2, job, "login")["late"]
    assert findings(pool.n2, "problem") == []
    tell(job)
    wait_census(pool, tag, {})


@pytest.mark.usually_on("forky")
def test_s4_doctor_names_each_line_that_spares_less_than_it_seems_to(host):
    host.write(EARLY, "TETHER_EXEMPT_USER = alice\nSTARTD.TETHER_MODE = audit\nTETHER_EXEMPT_USERS = alice # not bob\n")
    host.write(
        LATE, "TETHER_PEERS = 10.1.0.11-13\nTETHER_ENFORCE_IF = Owner =!= alice\nTETHER_EXEMPT_GROUPS = \udce9\n"
    )
    assert_each_named(
        findings(host, "problem"),
        f"TETHER_EXEMPT_USER in {EARLY}, line 1 is not a knob of condor-tether. Write TETHER_EXEMPT_USERS",
        f"STARTD.TETHER_MODE in {EARLY}, line 2 has no effect",
        f"{EARLY}, line 3 is not valid. HTCondor has no comments after a value",
        f"{LATE}, line 1 is not valid",
        f"{LATE}, line 2 takes alice for an attribute",
        f"{LATE}, line 3 is not valid",
    )

    host.write(EARLY, "TETHER_MODE = audit\nTETHER_EXEMPT_USERS = \\\n bob\nTETHER_EXEMPT_GROUPS = stafff\n")
    host.write(
        LATE,
        "TETHER_EXEMPT_USERS = alcie, alice@pool.test, 2001\nTETHER_EXEMPT_GROUPS = $(TETHER_EXEMPT_GROUPS) @bob\n"
        'TETHER_ENFORCE_IF = "Owner == alice"\nTETHER_STALL_AFTER = 15 * $(MINUTE)\nTETHER_REMOVE_IPC = no\n',
    )
    problems = findings(host, "problem")
    expected = (
        f"TETHER_MODE = audit in {EARLY}, line 1 is overridden by {CONFIG}/99-tether.conf, line 2",
        f"TETHER_EXEMPT_USERS = bob in {EARLY}, line 3 is overridden by {LATE}, line 1",
        f"TETHER_EXEMPT_USERS in {LATE}, line 1 names alcie",
        f"TETHER_EXEMPT_GROUPS in {EARLY}, line 4 names stafff",
        f"TETHER_ENFORCE_IF in {LATE}, line 3 is true for no job",
    )
    stale = [f"has not taken up TETHER_{knob} in {LATE}" for knob in ("EXEMPT_USERS", "EXEMPT_GROUPS", "ENFORCE_IF")]
    assert_each_named(problems, *expected, *stale)
    assert len(problems) == len(expected) + len(stale), problems
    assert_each_named(host.run("condor-tether setup --mode enforce --dry-run").stdout.splitlines(), *expected)


@pytest.mark.usually_on("trixie")
def test_s4_a_rank_outlives_a_line_that_is_meant_to_spare_it_and_cannot(tethered):
    pool = tethered
    configure([pool.n2], "TETHER_EXEMPT_USER = alice")
    configure([pool.n3], "TETHER_EXEMPT_USERS = alice@pool.test\nTETHER_SWEEP_INTERVAL = often")
    job, tag = with_ranks(pool, ["n1", "n2", "n3"], on="n1")
    tell(job)
    wait_event(pool.n2, job, "would-end")
    wait_census(pool, tag, {"n2": 1, "n3": 1})
    stays(pool, tag, {"n2": 1, "n3": 1})
    assert [report(host, "status")["mode"] for host in (pool.n2, pool.n3)] == ["audit", "enforce"]
    configure([pool.n2], "TETHER_EXEMPT_USERS = 2002")
    wait_census(pool, tag, {"n3": 1})


@pytest.mark.usually_on("forky")
def test_s5_values_are_read_as_htcondor_reads_its_own(tethered):
    pool = tethered
    values = "TETHER_PEER_PORT = 300 - 4\nTETHER_STALL_AFTER = 15 * $(MINUTE)\nTETHER_REMOVE_IPC = yes\n"
    configure([pool.n1, pool.n2], f"{values}TETHER_PEERS = *.POOL.test")
    configure([pool.n3], f"{values}TETHER_PEERS = {pool.n1.address.rpartition('.')[0]}.*")
    assert [report(host, "status")["settings_errors"] for host in pool.workers] == [[], [], []]
    job, tag = with_ranks(pool, ["n2", "n3"], on="n1")
    tell(job)
    wait_census(pool, tag, {})
    assert journal(pool.n2, job, "login")

    # HTCondor itself reads this knob, in an `if` that a wrong value must not break.
    values = {"yes": True, "1": True, "2 > 1": True, "TRUE": True, "no": False, "0": False, "a b": False, "": False}
    for text, on in values.items() if pool.suite == "forky" else ():
        pool.n1.write(f"{CONFIG}/50-test.conf", f"TETHER_EXIT_HOOK = {text}\n")
        transforms = pool.n1.run("condor_config_val -macro '=$(JOB_EXECUTION_TRANSFORM_NAMES)'").stdout
        assert ("TetherPostCmd" in transforms) == on, text
        pool.n1.write(f"{CONFIG}/50-test.conf", f"TETHER_HOOKS = {text}\n")
        hook = pool.n1.run("condor_config_val -macro '$(STARTER.TETHER_HOOK_UPDATE_JOB_INFO:none)'").stdout
        assert hook.endswith("/update\n") == (on or text in ("a b", "")), text


@pytest.mark.usually_on("forky")
def test_s6_setup_finds_a_place_after_the_sites_files(host):
    host.run("condor-tether setup --undo")
    host.write(LATE, "DAEMON_LIST = MASTER\n")
    host.write(LATER, "DAEMON_LIST = $(DAEMON_LIST) STARTD\n")
    assert f"+++ {CONFIG}/zz-tether.conf" in host.run("condor-tether setup --mode enforce --dry-run").stdout
    host.run("condor-tether setup --mode enforce && condor-tether setup --check && condor-tether doctor")

    # The line to blame is in a template, in an included file, and is not the last that sets the knob.
    host.write("/etc/condor/config.d/.role", "\nuse ROLE : Personal\n")
    host.write(LOCAL, f"include : {CONFIG}/.role\nDAEMON_LIST = $(DAEMON_LIST) SHARED_PORT\n")
    try:
        assert_each_named(findings(host, "problem"), f"DAEMON_LIST in {CONFIG}/.role, line 2 overrides ours")
    finally:
        host.run(f"rm {CONFIG}/.role")

    # No file of ours can come after this one.
    host.write(LOCAL, "DAEMON_LIST = MASTER STARTD")
    before = [line for line in host.run(FILES).stdout.splitlines() if "zz-tether" not in line]
    assert f"Edited {LOCAL}.\nRemoved {CONFIG}/zz-tether.conf." in host.run("condor-tether setup").stdout
    host.run("condor-tether setup --mode enforce --check && condor-tether doctor && condor-tether setup --undo")
    assert host.run(FILES).stdout.splitlines() == before


@pytest.mark.suites("forky")
def test_doctor_says_when_a_sites_prepare_hooks_leave_ours_no_place(installed, host):
    hooks = "SITE_HOOK_PREPARE_JOB = /bin/true\nSITE_HOOK_PREPARE_JOB_BEFORE_TRANSFER = /bin/true\n"
    host.write(EARLY, f"STARTER_JOB_HOOK_KEYWORD = SITE\n{hooks}")
    assert_each_named(findings(host, "note"), f"hook is off: SITE_HOOK_PREPARE_JOB in {EARLY}, line 2 has its place")


@pytest.mark.usually_on("forky")
def test_s7_doctor_goes_by_what_each_starter_and_each_slot_has(installed, host):
    assert [note for note in findings(host, "note") if "START" in note] == []
    host.write(
        EARLY,
        "SLOT_TYPE_1.USER_JOB_WRAPPER = /bin/env\nSLOT_TYPE_1_START = true\nSTARTD.STARTD_CRON_JOBLIST = SITE\n"
        "SLOT_TYPE_1.STARTER_JOB_HOOK_KEYWORD = SITE\nSITE_HOOK_UPDATE_JOB_INFO = /bin/true\n"
        "SLOT_TYPE_1.SITE_HOOK_PREPARE_JOB = /bin/true\nSLOT_TYPE_2.USER_JOB_WRAPPER = /no/such/slot\n",
    )
    problems = [f"SLOT_TYPE_1.USER_JOB_WRAPPER in {EARLY}, line 1 displaces our wrapper"]
    notes = [
        f"SLOT_TYPE_1_START in {EARLY}, line 2 overrides ours",
        f"STARTD.STARTD_CRON_JOBLIST in {EARLY}, line 3 overrides ours",
    ]
    if installed.suite == "forky":
        problems.append(f"SLOT_TYPE_1.STARTER_JOB_HOOK_KEYWORD in {EARLY}, line 4 is not the whole node's keyword")
        assert_each_named(findings(host, "ok"), "prepare hook is on, under the keyword SITE, before input transfer")
    found = findings(host, "problem")
    assert_each_named(found, *problems)
    assert len(found) == len(problems)
    assert_each_named(findings(host, "note"), *notes)

    # A real starter agrees with doctor.
    configure([host], None)
    job = installed.submit('echo "${CONDOR_TETHER_RUN:-displaced}"', on=host)
    job.wait_done()
    assert job.output() == "displaced\n"

    # The files are right again, and the startd has not read them.
    host.run(f"rm {EARLY}")
    assert_each_named(findings(host, "note"), f"the startd goes by SLOT_TYPE_1_START in {EARLY}, line 2")
    host.write(EARLY, "SLOT_TYPE_1_START = $(START) && true\n")
    configure([host], None)
    wait_for(lambda: not any("START" in note for note in findings(host, "note")), "the startd to be right")
