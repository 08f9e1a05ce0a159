"""What people ask on the submit host of a site's pool, whose workers may advertise nothing but their slots."""

import json
import time
from contextlib import ExitStack

import pytest

from harness import in_parallel, wait_for
from scenes import (
    UNTIL_TOLD,
    configure,
    leave_on,
    new_tag,
    restart_daemon,
    sleepers,
    stop_daemon,
    stopped,
    tell,
    wait_census,
    wait_event,
    with_ranks,
)

N1, N2, N3 = WORKERS = [f"n{number}.pool.test" for number in (1, 2, 3)]
SPINNER = "cp /bin/sh sölver; ssh n2 \"$PWD/sölver -c 'while :; do :; done' secret\" &"


def ask(pool, command, user="root", interval=1, knobs=""):
    """The collector of a test pool is too young to vouch for workers that report every five minutes."""
    return pool.head.run(f"_CONDOR_UPDATE_INTERVAL={interval} {knobs} condor-tether {command}", user=user, check=False)


def answer(pool, command, until=lambda report: report["complete"], **how):
    """The first report that meets the condition. The exit status of each must say whether it is complete."""
    reports = []

    def met():
        done = ask(pool, f"{command} --json", **how)
        assert done.stdout, done.stderr
        reports.append(json.loads(done.stdout))
        assert done.returncode == (not reports[-1]["complete"])
        return until(reports[-1])

    try:
        wait_for(met, f"the answer to `{command}`")
    except TimeoutError as error:
        raise AssertionError(f"{error}: {reports[-1]}") from None
    return reports[-1]


def processes(report, program):
    places = [place for job in report["jobs"] for place in job["places"]]
    return [(place, it) for place in places for it in place["processes"] if it["program"] == program]


@pytest.mark.usually_on("trixie")
def test_ps_and_audit_tell_what_runs_and_what_was_left_on_every_node(site, bystander):
    began, tag = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), new_tag()
    site.n3.run("condor-tether setup --mode audit")
    # The names of programs come through the job's ad.
    configure([site.n1, site.head], "STARTER_UPDATE_INTERVAL = 2\nSHADOW_QUEUE_UPDATE_INTERVAL = 2")
    # With its probe stopped, a worker's list stays behind its slots.
    probes = [(host, it.pid) for host in site.workers for it in host.processes() if it.args.endswith("tether/probe")]
    assert len(probes) == len(WORKERS)
    with ExitStack() as meanwhile:
        for host, pid in probes:
            meanwhile.enter_context(stopped(host, pid))
        hers = site.submit(f"{SPINNER}\n{leave_on(['n3'], tag)}\n{UNTIL_TOLD}", on="n1")
        his, _ = with_ranks(site, ["n2"], on="n1", user="bob")
        wait_census(site, tag, {"n3": 1})
        early = answer(site, f"ps {hers.cluster}", lambda _: True, user="alice")
    assert (early["jobs"], [it["node"] for it in early["missing"]]) == ([], [N1])

    def is_busy(report):
        named = report["complete"] and not report["notes"]
        return named and any(it["cpu_seconds"] >= 1 for _, it in processes(report, "sölver"))

    told = answer(site, f"ps {hers.cluster}", is_busy, user="alice")
    [job], [(place, spinner)] = told["jobs"], processes(told, "sölver")
    assert (job["job"], [it["node"] for it in job["places"]]) == (hers.id, WORKERS)
    assert spinner["pid"] in [it.pid for it in site.n2.processes() if it.args.endswith("secret")]
    assert (place["node"], 0 < spinner["cores"] <= 1.1, spinner["memory_bytes"] > 0) == (N2, True, True)
    assert 0 <= place["age_seconds"] <= time.time() - hers.ad()["QDate"] + 1
    assert (N3, sleepers(site.n3, tag)[0].pid) in [(at["node"], it["pid"]) for at, it in processes(told, "sleep")]
    assert "secret" not in json.dumps(told)
    carriers = site.head.run(f"condor_status -direct {N1} -constraint 'TetherLeaks =!= undefined' -af Name")
    assert carriers.stdout.split() == [f"slot1@{N1}"]
    assert [it["job"] for it in answer(site, "ps --user bob", lambda it: it["jobs"])["jobs"]] == [his.id]
    assert "only root can ask about alice's jobs" in ask(site, "ps --user alice", user="bob").stderr
    assert f"job {hers.id} has no process on any worker" in ask(site, f"ps {hers.id}", user="bob").stderr
    for host in (site.head, site.n2):
        assert r"s\xf6lver" in host.run("PYTHONIOENCODING=ascii condor-tether ps", check=False).stdout

    tell(hers)
    his.remove()
    in_parallel(lambda job: job.wait_done(), [hers, his])

    def endings(report):
        parts = [(job["job"], part) for job in report["jobs"] for part in job["endings"]]
        return {(job, part["ending"], part["leaked"], part["ended"]) for job, part in parts}

    expected = {(hers.id, "exited", 1, 1), (his.id, "stopped", 0, 1)}
    audit = answer(site, f"audit --since {began}", lambda report: endings(report) >= expected)
    cores = {job["job"]: job["cores_busy"] for job in audit["jobs"]}
    assert (audit["nodes"], audit["complete"]) == (WORKERS, True)
    assert cores[his.id] < 0.05 < cores[hers.id] <= 1.1
    assert {it["owner"] for it in answer(site, "audit --pool --user bob --since 1h")["jobs"]} == {"bob"}
    assert answer(site, "audit --since 2100-01-01")["jobs"] == []

    checked = ask(site, "status --pool --check")
    assert (checked.returncode, N3 in checked.stdout.partition("Not protected: ")[2]) == (1, True)


@pytest.mark.usually_on("forky")
def test_no_report_is_an_all_clear_while_a_worker_or_the_collectors_memory_is_missing(site):
    # What an earlier test has left could yet raise an alarm.
    in_parallel(restart_daemon, site.workers)
    configure(site.workers, "UPDATE_INTERVAL = 3\nCCB_RECONNECT_TIME = 1")
    job, _ = with_ranks(site, ["n3"], on="n1")
    tell(job)
    wait_event(site.n3, job, "ended")

    def has_the_job(report):
        return report["nodes"] == WORKERS and job.id in [it["job"] for it in report["jobs"]]

    answer(site, "audit", has_the_job)
    wait_for(lambda: ask(site, "status --pool --check").returncode == 0, "every worker to be protected")

    with_a_dead_one = f"_CONDOR_COLLECTOR_HOST={N1}:9700,{site.head.fqdn}"
    both = answer(site, "audit", has_the_job, knobs=with_a_dead_one)
    assert (both["complete"], f"The collector {N1}:9700 does not answer" in both["notes"][0]) == (True, True)

    site.head.run("condor_off -daemon COLLECTOR")
    wait_for(lambda: not site.head.condor_pids("condor_collector"), "the collector to stop")
    assert "does not answer" in answer(site, "audit", lambda _: True)["gaps"][0]
    site.head.run("condor_on -daemon COLLECTOR")
    young = answer(site, "audit", lambda it: "does not answer" not in it["gaps"][0], interval=300)
    assert "may not know every worker" in young["gaps"][0]
    answer(site, "audit", lambda report: report["complete"] and has_the_job(report))

    stop_daemon(site.n3)
    for command in ("audit", "ps"):
        missing = answer(site, command, lambda report: report["missing"])["missing"]
        assert missing == [{"node": N3, "reason": "the daemon does not answer"}]
    assert f"Missing {N3}: the daemon does not answer.\nThis report is incomplete." in ask(site, "audit").stdout
    assert ask(site, "status --pool --check").returncode == 1
