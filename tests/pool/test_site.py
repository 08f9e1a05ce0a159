"""The main scenes on a pool that is configured like a site's, and case S8."""

import json

import pytest

from harness import in_parallel, wait_for
from harness.host import DIRECT
from harness.site import HOOK_LOG, TOKEN
from scenes import (
    UNTIL_TOLD,
    alarms,
    configure,
    leave_on,
    new_tag,
    remove,
    report,
    restartable,
    slot_value,
    start_daemon,
    starter_of,
    stays,
    stop_daemon,
    tell,
    wait_census,
    with_ranks,
)

pytestmark = pytest.mark.on_site

EVERYWHERE = {"n1": 1, "n2": 1, "n3": 1}


def test_a_job_that_exits_leaves_nothing_and_the_sites_wrapper_and_hooks_run(outcome, bystander):
    pool, tag = outcome.pool, new_tag()
    job = pool.submit(f"echo $SITE_WRAPPER $PPID $_CONDOR_SLOT\n{leave_on(EVERYWHERE, tag)}\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, tag, EVERYWHERE)
    tell(job)
    assert job.wait_done()["ExitCode"] == 0
    outcome.after_the_job(tag, EVERYWHERE)
    # Its parent is the first process of a pid namespace, and its slot is a dynamic one.
    assert job.output() == "ran 1 slot1_1\n"
    assert f"prepare {job.cluster}" in pool.n1.read(HOOK_LOG).splitlines()


@pytest.mark.parametrize("where", [{"on": "n1"}, {"nodes": ["n1", "n2"]}], ids=["vanilla", "parallel"])
def test_a_removed_job_leaves_nothing(outcome, bystander, where):
    job, tag = with_ranks(outcome.pool, EVERYWHERE, **where)
    remove(outcome.pool, job)
    outcome.after_the_job(tag, EVERYWHERE)


def test_a_job_that_is_evicted_or_loses_its_starter_starts_again_on_clean_nodes(site, bystander):
    for end in ("condor_vacate", "kill -KILL {starter}"):
        tag = new_tag()
        job = site.submit(restartable(tag), on="n1", job_max_vacate_time=1)
        wait_census(site, tag, EVERYWHERE)
        site.head.run(f"condor_qedit {job.id} Requirements 'Machine == \"n3.pool.test\"'", user="alice")
        site.n1.run(end.format(starter=starter_of(site.n1, job)))
        assert job.wait_file("found", timeout=60) == "0\n"


def test_s8_the_brokers_host_is_not_taken_for_a_worker(site):
    """It is the submit host too, and refuses connections to the peer port as a worker's restarting daemon would."""
    ours = "TetherHealthy =!= undefined"
    # On n1 for the sake of the reconfig, at which an idle startd of 23.9 updates the collector.
    wait_for(lambda: "true" in site.n1.run(f"condor_status {DIRECT} -af '{ours}'").stdout, "the probe on n1")
    configure([site.n1, site.n2], "TETHER_OTHER_LOGINS = deny")
    wait_for(lambda: slot_value(site, site.n1, "Name", ours), "the collector to know of n1's daemon")
    assert f"CCBID={site.head.address}" in slot_value(site, site.n1, "MyAddress", ours)[0]
    refused = site.head.run("ssh n2 true", user="bob", check=False)
    assert "login refused: bob has no job on n2.pool.test" in refused.stdout + refused.stderr
    assert site.head.run("ssh n3 whoami", user="bob").stdout == "bob\n"
    assert not alarms(site.n2) | alarms(site.n3)


@pytest.mark.usually_on("forky")
def test_a_worker_is_known_by_an_address_that_htcondor_does_not_use(site, bystander):
    """So a guest's login over that network waits for the source's daemon to come back."""
    tag = new_tag()
    job = site.submit(f"touch ready\n{UNTIL_TOLD}\n{leave_on(['n3-ib'], tag)}\nsleep 600", on="n1")
    job.wait_file("ready")
    wait_for(lambda: slot_value(site, site.n1, "Name", "TetherHealthy"), "the collector to know of n1's daemon")
    stop_daemon(site.n1)
    tell(job)
    stays(site, tag, {})
    start_daemon(site.n1)
    wait_census(site, tag, {"n3": 1})
    job.remove()
    wait_census(site, tag, {})


def findings(host, level):
    """Of doctor's, about the pool."""
    found = json.loads(host.run("condor-tether doctor --json", check=False).stdout)["findings"]
    return [f"{it['text']}. {it['fix']}" for it in found if (it["topic"], it["level"]) == ("pool", level)]


def test_doctor_passes_and_names_each_missing_authorization(site):
    assert report(site.n1, "doctor n2")["holds"]
    assert findings(site.n1, "note") == []

    site.n2.run(f"mv {TOKEN} /root/token")
    try:
        for daemon, name in {"SCHEDD": site.head.fqdn, "COLLECTOR": "the collector"}.items():
            # WRITE implies READ.
            only_tokens = {"SEC_READ_AUTHENTICATION": "REQUIRED", "ALLOW_READ": "condor@*", "ALLOW_WRITE": "condor@*"}
            configure([site.head], "\n".join(f"{daemon}.{knob} = {value}" for knob, value in only_tokens.items()))
            with_token, [without] = in_parallel(lambda host: findings(host, "problem"), [site.n1, site.n2])
            assert not with_token
            assert f"READ authorization at {name}" in without
    finally:
        site.n2.run(f"mv /root/token {TOKEN}")
