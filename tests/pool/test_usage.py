"""After a plain `setup`, HTCondor's own attributes and `condor-tether usage` have all that a job has used."""

import csv
import json
import re
import time

import pytest

from harness import wait_for
from loads import install_burn, made_up_history, own_times
from scenes import NO_UPDATES, assert_documented, configure, journal, metrics_in, report, stopped

METRICS = "/var/tmp/usage.prom"
# A loop that waits would burn CPU time too.
PIPE = "[ -p pipe ] || mkfifo pipe 2>/dev/null\n"
NO_LOGIN = f"""grep '^RequestMemory =' $_CONDOR_JOB_AD >request.$_CONDOR_PROCNO
{PIPE}case $_CONDOR_PROCNO in
0) burn 3 >used.0; read -r <pipe; exit ;;
1) burn 4 60 >used.1; echo >pipe ;;
esac; exec sleep 600"""
CHECKPOINTS = "burn 2 >>$USED; [ $(wc -l <$USED) = 3 ] || exit 85"
# Of a parallel job, only the first proc to leave enters the history.
KEEP_PROC_0_OUT_OF_THE_HISTORY = "ProcId == 0"
ON_A_TERMINAL = 'python3 -c \'import pty, sys; pty.spawn(["sh", "-c", sys.argv[1]])\''


def within_3_percent(seconds):
    return pytest.approx(seconds, rel=0.03)


def cpu(ad, kind=""):
    return ad[f"{kind}RemoteUserCpu"] + ad[f"{kind}RemoteSysCpu"]


def evaluated(pool, job, attribute):
    return float(pool.head.run(f"condor_history -limit 1 {job.id} -af {attribute}").stdout)


def usage_of(pool, job):
    told = report(pool.head, f"usage {job.cluster}", user=job.user)
    assert_documented(told)
    [found] = told["jobs"]
    return found, {it["node"]: it for it in found["by_node"]}


def shown(pool, arguments, user="alice"):
    text = pool.head.run(f"condor-tether usage {arguments}", user=user).stdout
    print(text)  # shown if the test fails
    return text


@pytest.fixture
def accounted(tethered):
    install_burn(tethered.workers)
    tethered.head.run("condor-tether setup")
    yield tethered
    tethered.head.run("condor-tether setup --undo")


def test_setup_on_a_submit_host_wires_in_the_accounting_and_nothing_else(installed):
    head, ours = installed.head, "/etc/condor/config.d/99-tether-accounting.conf"

    def files():
        return set(head.run("find /etc/condor /etc/pam.d /etc/ssh -type f -exec md5sum {} +").stdout.splitlines())

    before = files()
    assert head.run("condor-tether setup --check", check=False).returncode == 1
    assert files() == before
    head.run("condor-tether setup --mode enforce --sessions")
    assert [line.split()[1] for line in files() ^ before] == [ours]
    assert "CumulativeRemoteUserCpu" in head.run("condor_config_val CHIRP_DELAYED_UPDATE_PREFIX").stdout
    head.run("condor-tether setup --check && test ! -e /run/condor-tether/socket")
    head.run("_CONDOR_TETHER_STOCK_USAGE=false condor-tether setup")
    assert files() == before
    head.run("condor-tether setup && condor-tether setup --undo")
    assert files() == before

    head.write(later := "/etc/condor/config.d/zz-site.conf", "CHIRP_DELAYED_UPDATE_PREFIX = Chirp*, Site*\n")
    refusal = head.run(f"condor-tether setup; rm {later}").stderr
    assert (f"{later}, line 1 overrides ours" in refusal, files()) == (True, before)


def test_every_kind_of_job_has_all_of_its_usage_unless_it_is_audited_or_the_knob_is_off(accounted):
    pool = accounted
    configure([pool.n1], f"{NO_UPDATES}TETHER_METRICS_FILE = {METRICS}")
    configure([pool.n2], f"{NO_UPDATES}TETHER_STOCK_USAGE = false")
    configure([pool.n3], f'{NO_UPDATES}TETHER_ENFORCE_IF = Owner != "bob"')
    requests = {"request_memory": "$INT(mb)", "mb": "100 + 200 * $(Process)"}
    parallel = pool.submit(NO_LOGIN, nodes=["n1", "n2", "n3"], **requests)
    remote = pool.submit("burn 1 >used.here; ssh n2 burn 6 200 >used", on="n1", request_memory=300)
    transfer = {"should_transfer_files": "YES", "when_to_transfer_output": "ON_EXIT", "allowed_execute_duration": 3600}
    script = f"USED=/home/alice/parts.{remote.cluster}\n{CHECKPOINTS}"
    in_parts = pool.submit(script, on="n1", checkpoint_exit_code=85, request_memory=600, **transfer)
    unamended = [pool.submit("ssh n1 burn 2 200 >used", on=on, user="bob", request_memory=300) for on in ("n2", "n3")]
    ads = {job: job.wait_done(timeout=240) for job in (parallel, remote, in_parts, *unamended)}
    texts = {job: shown(pool, job.cluster, job.user) for job in ads}

    parts = pool.read_home(f"/home/alice/parts.{remote.cluster}")
    burnt = {
        remote: sum(own_times(remote)) + sum(own_times(remote, "used.here")),
        parallel: sum(own_times(parallel, "used.0")) + sum(own_times(parallel, "used.1")),
        in_parts: sum(map(float, parts.split())),
    }
    assert [round(seconds) for seconds in burnt.values()] == [7, 7, 6]
    for job, seconds in burnt.items():
        ad, (told, _) = ads[job], usage_of(pool, job)
        figures = [cpu(ad), cpu(ad, "Cumulative"), ad["ChirpTetherCpuSeconds"], told["cpu_seconds"]]
        assert figures == within_3_percent([seconds] * 4), texts[job]
        assert told["cpu_percent"] == within_3_percent(100 * seconds / told["cores"] / ad["RemoteWallClockTime"])

    told, nodes = usage_of(pool, remote)
    assert [nodes["n2"]["cpu_seconds"], told["ssh_seconds"]] == within_3_percent([sum(own_times(remote))] * 2)
    assert 200 <= evaluated(pool, remote, "MemoryUsage") < 300
    assert "It ran on n2 without a slot there." in told["remarks"]
    assert re.search(r"used 0:00:07 of CPU time, 8\d% of it over ssh", texts[remote])

    told, nodes = usage_of(pool, parallel)
    assert [nodes[name]["cpu_seconds"] for name in ("n1", "n2")] == within_3_percent([3, 4])
    requested = [int(parallel.read(f"request.{node}").split()[-1]) for node in range(3)]
    assert ([it["memory_mb"] for it in nodes.values()], len(set(requested)) > 1) == (requested, True)
    assert (told["cores"], told["memory_mb"], told["ssh_seconds"]) == (3, sum(requested), 0)
    assert 60 <= nodes["n2"]["peak_memory_mb"] < 80
    assert told["remarks"][0] == "n3 was idle while other nodes worked."

    told, _ = usage_of(pool, in_parts)
    assert (told["attempts"], told["time_limit"], "far too large" in texts[in_parts]) == (1, 3600, True)
    assert [it.get("checkpoint") for it in journal(pool.n1, in_parts, "attempt-started")] == [None, 1, 2]
    story = pool.n1.run(f"condor-tether explain {in_parts.id}", check=False).stdout
    assert re.findall(r"\n(Attempt \d|After checkpoint \d)", story) == [
        "Attempt 1",
        "After checkpoint 1",
        "After checkpoint 2",
    ]

    for job in unamended:
        assert (cpu(ads[job]), cpu(ads[job], "Cumulative"), evaluated(pool, job, "MemoryUsage") < 100) == (0, 0, True)
        assert usage_of(pool, job)[1]["n1"]["cpu_seconds"] == within_3_percent(sum(own_times(job)))

    def counted():
        samples = metrics_in(pool.n1, METRICS)
        return samples.get('condor_tether_owner_guests{owner="bob"}') and samples

    pool.submit("ssh n1 sleep 600", on="n2", user="bob")
    samples = wait_for(counted, "bob's guest in the metrics", 90)
    assert samples["condor_tether_guests"] == 1
    for name in ("cpu", "ssh_cpu"):
        assert samples[f'condor_tether_owner_{name}_seconds_total{{owner="bob"}}'] >= 4
    assert samples['condor_tether_owner_cpu_seconds_total{owner="alice"}'] >= 0.97 * (1 + 3 + 6)


def test_a_running_parallel_job_counts_each_node_once_and_its_attempts_add_up(accounted):
    pool = accounted
    # Without a memory controller, a starter reports its own figures of a running job only if it has no cgroup.
    configure([pool.n1, pool.n2], "BASE_CGROUP =")
    script = "burn 2 90 >>used; exec sleep 600"
    job = pool.submit(script, nodes=["n1", "n2"], request_memory=96, leave_in_queue=KEEP_PROC_0_OUT_OF_THE_HISTORY)

    def wait_for_updates(times):
        """Each node's starter has sent the shadow its whole CPU time by then, and ours have come in between."""
        wait_for(lambda: job.read("used").count("\n") == times, "the nodes to have burnt", 120)
        updates, whole = set(), sum(own_times(job))

        def has_settled():
            ad = job.ad()
            assert max(cpu(ad) * times / 2, cpu(ad, "Cumulative")) <= 1.03 * whole
            is_whole = ad.get("ResidentSetSize") and cpu(ad, "Cumulative") >= 0.97 * whole
            updates.update([ad["LastJobLeaseRenewal"]] if is_whole else [])
            return len(updates) >= 3

        wait_for(has_settled, "three updates with the whole CPU time", 90)
        told, nodes = usage_of(pool, job)
        shown(pool, job.id)
        assert [told["cpu_seconds"], *(2 * it["cpu_seconds"] for it in nodes.values())] == within_3_percent([whole] * 3)
        assert (told["state"], told["attempts"], told["cores"]) == ("running", times / 2, 2)
        assert [it["seconds"] for it in nodes.values()] == [told["seconds"]] * 2
        assert 2 * times / 2 <= told["seconds"] <= time.time() - job.ad()["QDate"]
        assert re.match(r"Memory on n\d was at or near its limit", told["remarks"][-1])

    wait_for_updates(2)
    job.vacate()
    wait_for_updates(4)
    job.remove()
    job.wait_done(timeout=90)
    if pool.suite == "forky":
        told, _ = usage_of(pool, job)
        assert (told["job"], told["state"], told["attempts"]) == (job.id, "removed", 2)
        assert told["cpu_seconds"] == within_3_percent(sum(own_times(job)))
        assert 4 <= told["last_seconds"] + 2 <= told["seconds"] <= time.time() - job.ad()["QDate"]
    else:
        done = pool.head.run("condor-tether usage --since 1h --json", user="alice", check=False)
        told = json.loads(done.stdout)
        assert not [it for it in told["jobs"] if it["job"].startswith(f"{job.cluster}.")]
        assert (done.returncode, f"has dropped the figures of job {job.id}" in told["gaps"][0]) == (1, True)

    never_ran = pool.submit("true", nodes=["n1", "n2"], hold="true", leave_in_queue=KEEP_PROC_0_OUT_OF_THE_HISTORY)
    never_ran.remove()
    never_ran.wait_done()
    told, _ = usage_of(pool, never_ran)
    assert (told["job"], told["remarks"]) == (never_ran.id, ["It has not run."])


def test_usage_lists_jobs_and_users_and_never_calls_a_part_complete(accounted):
    pool, head, hostile = accounted, accounted.head, "=1+1;@x \x1b[2J"
    description = f"""executable = /bin/sleep\narguments = 2\nshould_transfer_files = NO\nbatch_name = {hostile}
        hold = $CHOICE(Process, false, false, true)\n+ChirpTetherUsageByNode = ":nan:1e999,junk"\nqueue 3\n"""
    cluster = head.run("condor_submit -terse", user="alice", input=description).stdout.partition(".")[0]

    def fails(arguments, user="alice", before=""):
        done = head.run(f"{before} condor-tether usage {arguments}", user=user, check=False)
        assert done.returncode == 1
        return done.stdout + done.stderr

    def states():
        return {it["job"]: it["state"] for it in report(head, f"usage {cluster}", user="alice")["jobs"]}

    expected = {f"{cluster}.0": "completed", f"{cluster}.1": "completed", f"{cluster}.2": "held"}
    wait_for(
        lambda: states() == expected and len(head.run(f"condor_q {cluster} -af ProcId").stdout.split()) == 1,
        "two to end",
        90,
    )
    table = shown(pool, cluster)
    assert (len(table.splitlines()), table.count(r"=1+1;@x \x1b[2J")) == (4, 3)
    assert "It has not run." in shown(pool, f"{cluster}.2")
    rows = list(csv.DictReader(shown(pool, f"{cluster} --csv").splitlines()))
    assert sorted((it["cluster"], it["proc"], it["name"]) for it in rows) == [
        (cluster, proc, r"'=1+1;@x \x1b[2J") for proc in "012"
    ]
    assert {it["memory_mb"] for it in rows} == {"0" if pool.suite == "trixie" else "128"}  # HTCondor's defaults
    assert_documented(rows)
    bobs = head.run("condor-tether usage", user="bob", check=False).stdout  # an earlier test's job may be a gap
    assert (f"{cluster}.0" in bobs, bobs.startswith(("JOB ", "No job was found."))) == (False, True)
    assert "No job was found." in shown(pool, "--since 2100-01-01")
    assert "is not bob's" in fails(cluster, user="bob")
    assert "found no job 99999" in fails(99999)
    assert "nobody-has-it" in fails("--user nobody-has-it", user="root")
    assert "submit host" in pool.n1.run("condor-tether usage", check=False).stderr

    with stopped(head, head.condor_pids("condor_schedd")[0]):
        told = json.loads(fails(f"{cluster} --json", before="_CONDOR_Q_QUERY_TIMEOUT=1 _CONDOR_TIMEOUT_MULTIPLIER=0"))
    assert (len(told["jobs"]), told["complete"], told["gaps"][0][:24]) == (2, False, "The queue cannot be read")

    # Three full files, as after a rotation that has dropped an older one. A job has left each minute.
    model, now = head.run(f"condor_history -limit 1 -long {cluster}.0").stdout, int(time.time())
    [one] = report(head, f"usage {cluster}.0")["jobs"]
    head.run(f"condor_rm {cluster}")
    for name, first in {
        "history.20260101T000000": 500000,
        "history.20260102T000000": 500400,
        "history": 500800,
    }.items():
        ads = made_up_history(
            model, range(first, first + 400), lambda n: ["ann", "ben"][n % 2], lambda n: now - 60 * (501200 - n)
        )
        head.write(f"/var/tmp/made-up/{name}", "".join(ads))
    made_up = "_CONDOR_HISTORY=/var/tmp/made-up/history"
    since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now - 60 * 1000))
    told = json.loads(head.run(f"{made_up} condor-tether usage --by user --since {since} --json").stdout)
    assert_documented(told)
    assert {it["owner"]: it["jobs"] for it in told["users"] if it["owner"] != "alice"} == {"ann": 500, "ben": 500}
    assert told["users"][0]["core_hours"] == pytest.approx(500 * one["seconds"] / 3600, rel=1e-4)
    assert "The history goes back only to" in fails("--by user --since 30d", user="root", before=made_up)
    on_a_terminal = head.run(f"{made_up} {ON_A_TERMINAL} 'condor-tether usage --by user'").stdout
    print(on_a_terminal)
    assert "1,000 jobs so far" in on_a_terminal
