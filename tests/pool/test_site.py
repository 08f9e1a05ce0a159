"""The main scenes on a pool that is configured like a site's."""

import pytest

from harness import in_parallel
from harness.site import HOOK_LOG
from scenes import (
    UNTIL_TOLD,
    leave_on,
    new_tag,
    remove,
    report,
    restartable,
    starter_of,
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


def test_doctor_passes(site):
    for found in in_parallel(lambda pair: report(pair[0], f"doctor {pair[1]}"), [(site.n1, "n2"), (site.n2, "n3")]):
        assert found["holds"]
