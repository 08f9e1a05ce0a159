"""No report says that all is well, or that it is complete, when that is not so. Cases H1, H3, H4 and H6."""

import json
import re
import time

from harness import in_parallel, wait_for
from scenes import (
    DOCS,
    IGNORING_TERM,
    LEASE,
    ON_NODE_0,
    assert_documented,
    configure,
    daemon_pid,
    journal,
    leave_on,
    new_tag,
    report,
    script_of,
    slot_value,
    start_daemon,
    starter_of,
    stop_daemon,
    tell,
    wait_census,
    wait_event,
    with_ranks,
)

METRICS = "/var/tmp/wiring.prom"
INCLUDE = "/etc/condor/config.d/99-tether.conf"
SLOW_TO_EVALUATE = {"MY.X0": 1, **{f"MY.X{n}": f"X{n - 1} + X{n - 1}" for n in range(1, 41)}}


def from_the_manual(page, start):
    return next(line for line in (DOCS / page).read_text().splitlines() if line.startswith(start))


def ask(host, command, user="root"):
    return host.run(f"condor-tether {command}", user=user, check=False, timeout=120)


def problems(pool):
    return [worker["problem"] for worker in report(pool.head, "status --pool", check=False)["workers"]]


def metric(host):
    return re.findall(r"(?m)^condor_tether_healthy (\d)", host.run(f"cat {METRICS}", check=False).stdout)


def test_h6_the_pools_status_knows_of_lines_that_are_gone_and_of_a_narrowed_worker(tethered):
    pool, files = tethered, dict(zip(tethered.workers, ("/etc/pam.d/sshd", "/etc/ssh/sshrc", INCLUDE)))
    configure(pool.workers[1:], f"TETHER_METRICS_FILE = {METRICS}")
    configure([pool.n1], f"TETHER_METRICS_FILE = {METRICS}\n{from_the_manual('installing.md', 'TETHER_ENFORCE_IF')}")
    hint = "Protected: 3 of 3 workers, 1 of them only for some jobs.\nOn n1.pool.test, only jobs for which TETHER_ENF"
    wait_for(lambda: hint in ask(pool.head, "status").stdout, "the narrowed worker to be named")
    assert_documented(report(pool.head, "status --pool", check=False))
    try:
        for host, file in files.items():
            host.run(f"cp -a {file} /var/tmp/wired; sed -i -E '/pam_tether|ssh-session|^include/d' {file}")
        wait_for(lambda: all(problems(pool)), "each worker to be unhealthy", 120)
        for problem, expected in zip(problems(pool), ("/etc/pam.d/sshd", "/etc/ssh/sshrc", "does not include")):
            assert (problem.startswith("not wired in: "), expected in problem) == (True, True), problem
        checked = ask(pool.head, "status --pool --check")
        assert (checked.returncode, "Protected: 0 of 3" in checked.stdout) == (1, True)
        assert len(report(pool.head, "audit", check=False)["missing"]) == 3
        assert set(pool.head.run(from_the_manual("attributes.md", "condor_status")).stdout.split()) >= {
            host.fqdn for host in pool.workers
        }
        wait_for(lambda: list(map(metric, pool.workers)) == [["0"]] * 3, "the metrics to say so")
    finally:
        for host, file in files.items():
            host.run(f"cp -a /var/tmp/wired {file}")
    wait_for(lambda: not any(problems(pool)), "each worker to be healthy again")

    # So it goes where the daemon is stopped before it has seen the change.
    configure([pool.n3], f"TETHER_METRICS_FILE = {METRICS}")
    wait_for(lambda: metric(pool.n3) == ["1"], "n3's metrics to be healthy")
    stop_daemon(pool.n3)
    assert metric(pool.n3) == ["0"]
    wait_for(lambda: problems(pool)[2] == "the daemon does not answer", "n3 to be missed")
    assert pool.n3.address in slot_value(pool, pool.n3, "TetherAddresses")[0].split()
    start_daemon(pool.n3)

    for command in ("off", "on", "doctor", "why 1", "end 1", "ps --unowned"):
        done = ask(pool.head, command)
        assert (done.returncode, done.stdout, "this is a submit host" in done.stderr) == (1, "", True), command
    pool.head.run("test ! -e /var/lib/condor-tether/off")
    for host, command in ((pool.head, "audit"), (pool.n1, "audit"), (pool.head, "ps"), (pool.n1, "ps")):
        done = ask(host, f"{command} --user alcie")
        assert (done.returncode, "there is no user alcie" in done.stderr) == (1, True)


def test_explain_and_audit_have_the_ending_at_once_after_condor_wait(tethered, bystander):
    pool = tethered

    def at_once(job, host, command):
        wait = f"condor_wait {job.dir}/job.log >/dev/null && condor-tether {command} --json"
        return json.loads(host.run(wait, user="root", timeout=150).stdout)

    def submit(script=""):
        return pool.submit(f"{script}\n{leave_on(['n2'], new_tag(), IGNORING_TERM)}\nsleep 0.5", on="n1")

    # A query that named this attribute would keep the schedd busy for days.
    slow = {**SLOW_TO_EVALUATE, "MY.ChirpTetherByNode": "X40"}
    held = pool.submit("true", on="n1", hold="true", **slow)
    lookup = (
        f"from condor_tether.condor import summary; print(summary.programs_of([('{pool.head.fqdn}', '{held.id}')], 0))"
    )
    assert held.id in pool.head.run(f'python3 -c "{lookup}"', timeout=60).stdout

    jobs = [submit("for _ in $(seq 4); do ssh n2 true; done"), submit(), submit(), submit()]
    questions = [(pool.head, f"explain {jobs[0].id}"), (pool.n2, f"explain {jobs[1].id}")]
    questions += [(pool.head, "audit"), (pool.n2, "audit")]
    answers = in_parallel(lambda it: at_once(it[0], *it[1]), list(zip(jobs, questions)))
    assert [answer["complete"] for answer in answers] == [True] * 4
    for story in answers[:2]:
        assert {"attempt-ended", "ended", "killed", "usage"} <= {event["event"] for event in story["events"]}
    assert answers[0]["outcome"] == "completed, with exit code 0"
    for job, audit in zip(jobs[2:], answers[2:]):
        assert [row["ended"] for row in audit["jobs"] if row["job"] == job.id] == [1]
    assert_documented(answers)
    for host in (pool.head, pool.n2):
        [line] = re.findall(r"login .*", ask(host, f"explain {jobs[0].id}").stdout)
        assert "n1 > n2, 5 times until" in line


def test_h4_a_job_that_runs_only_in_the_queue_is_named_and_its_restart_is_explained(tethered, bystander, suite):
    pool, tag = tethered, new_tag()
    lost = pool.submit(f"mkdir once || exit 0\n{leave_on(['n2'], tag)}\nsleep 600", on="n1", log=None)
    cut, cut_tag = with_ranks(pool, ["n2"], on="n3")
    parallel, _ = with_ranks(pool, ["n3"], nodes=["n2", "n3"])
    wait_census(pool, tag, {"n2": 1})
    [shadow] = [p.pid for p in pool.head.processes() if p.args.startswith("condor_shadow") and f" {lost.id} " in p.args]
    pool.head.run(f"kill -STOP {shadow}")
    try:
        pool.n1.run(f"kill -KILL {starter_of(pool.n1, lost)}")
        pool.n2.run(f"condor-tether end --job {cut.id} --yes")
        notice = wait_for(lambda: cut.ad().get("ChirpTetherEndedNotice"), "the notice")
        assert ("an administrator ran" in notice, "left running" in notice) == (True, False)
        wait_census(pool, cut_tag, {})

        listed = wait_for(lambda: report(pool.head, "status --pool", check=False)["lost_jobs"], "the job", 60)
        assert [(it["job"], it["node"]) for it in listed] == [(lost.id, pool.n1.fqdn)]
        assert_documented(listed)
        assert report(pool.head, "status --pool", "bob", check=False)["lost_jobs"] == []
        story = ask(pool.head, f"explain {lost.id}", "alice").stdout
        assert story.startswith(f"Job {lost.id} of alice on head.pool.test is running only in the queue\n")
        for told in (story, ask(pool.head, "status --pool").stdout):
            assert "n1.pool.test has no slot that runs it. Its condor_shadow" in told
    finally:
        pool.head.run(f"kill -KILL {shadow}")
    assert lost.wait_done(90)["ExitCode"] == 0
    assert "The schedd has started it 2 times" in ask(pool.head, f"explain {lost.id}", "alice").stdout

    cut.vacate()
    wait_for(lambda: cut.ad()["NumShadowStarts"] == 2, "the restart")
    reason = "vacated: ScheddVacate = 1" if suite == "forky" else "vacated: it keeps no reason"
    assert f"started it 2 times ({reason})" in ask(pool.head, f"explain {cut.id}", "alice").stdout

    # The history gets whichever proc leaves first. A test cannot choose that, so it changes the record.
    parallel.remove()
    parallel.wait_done(90)
    history = pool.head.run("condor_config_val HISTORY").stdout.strip()
    records = re.findall(r"(?ms).*?^\*\*\* .*?\n", pool.head.read(history))
    as_proc_1 = (
        it.replace("ProcId = 0", "ProcId = 1") if f"ClusterId = {parallel.cluster} " in it else it for it in records
    )
    pool.head.write(history, "".join(as_proc_1))
    assert set(pool.head.run(f"condor_history {parallel.cluster} -af ProcId").stdout.split()) == {"1"}
    for selection in (parallel.cluster, parallel.id):
        told = report(pool.head, f"explain {selection}", "alice", check=False)
        assert (told["job"], told["outcome"].partition(":")[0], told["more_jobs"]) == (parallel.id, "removed", [])
    [row] = [row for row in report(pool.head, "audit", check=False)["jobs"] if row["job"] == parallel.id]
    assert [it["ending"] for it in row["endings"]] == ["stopped"]


def test_h1_h3_the_manuals_policies_hold_requeue_and_free_and_let_the_job_finish_afterwards(tethered):
    def example(name):
        return (DOCS / "examples" / name).read_text()

    def deadlock_while(condition):
        # The last run outlasts several evaluations of the policy, and works meanwhile.
        return f"{ON_NODE_0}[ -p never ] || mkfifo never\n{condition} && ssh n2 cat $PWD/never\n{working} 25"

    pool, working = (
        tethered,
        "python3 -uc 'import sys, time\nfor _ in range(int(sys.argv[1])): time.sleep(0.2); print()'",
    )
    configure(pool.workers[:2], "TETHER_STALL_AFTER = 4")
    configure([pool.n3], f"TETHER_STALL_AFTER = 4\nKILLING_TIMEOUT = 1\n{example('free-ghosts.conf')}")
    configure([pool.head], example("hold-stalled.conf") + example("requeue-stalled.conf"))
    own_policy = from_the_manual("submitters.md", "periodic_hold").partition(" = ")[2]
    hers = pool.submit(deadlock_while("mkdir once"), on="n1", periodic_hold=own_policy)
    once = pool.submit(deadlock_while("mkdir once"), nodes=["n1", "n2"])
    always = pool.submit(deadlock_while("[ ! -e finish ]"), on="n1")
    # The shadow of 23.9 waits out the lease of a claim that is gone.
    haunted = pool.submit(f"mkdir once || exit 0\n{working} 3000\nexit 1", on="n3", job_lease_duration=LEASE)

    wait_event(pool.n3, haunted, "attempt-started")
    script = script_of(pool.n3, haunted)
    pool.n3.run(f"kill -STOP {starter_of(pool.n3, haunted)}; kill -KILL {script.pid}")

    assert "PeriodicHold" in wait_for(lambda: hers.ad().get("HoldReason"), "her own policy to hold it", 90)
    story = ask(pool.head, f"explain {hers.id}", "alice").stdout
    assert sorted(re.findall(r"(n\d) +stalled: no CPU or I/O for \d+ s \(\d+ sleeping", story)) == ["n1", "n2"]
    [stall] = journal(pool.n2, hers, "stalled")
    assert ("S", f"cat {hers.dir}/never") in [(it["state"], it["command"]) for it in stall["processes"]]
    hers.release()

    def is_held_for_good():
        ad = always.ad()
        return (ad["JobStatus"], ad.get("NumShadowStarts")) == (5, 3)

    wait_for(is_held_for_good, "the third hold", 180)
    assert "last held: The job stalled" in ask(pool.head, f"explain {always.id}", "alice").stdout
    assert is_held_for_good()
    tell(always)
    always.release()
    ads = [job.wait_done(90) for job in (hers, once, always, haunted)]
    assert [(ad["ExitCode"], ad["NumShadowStarts"]) for ad in ads] == [(0, 2), (0, 2), (0, 4), (0, 2)]
    assert "The job stalled" in always.log()
    assert "is Busy with nothing" in ask(pool.head, f"explain {haunted.id}", "alice").stdout


def test_a_large_cluster_is_told_whole_in_little_of_the_daemons_memory_or_said_not_to_be(tethered):
    def peak_megabytes():
        return int(re.search(r"VmHWM:\s*(\d+)", pool.n1.read(f"/proc/{daemon_pid(pool.n1)}/status"))[1]) / 1000

    pool, jobs, path = tethered, 67_600, "/home/alice/large.jsonl"
    line = {"v": 1, "time": time.time(), "node": pool.n1.fqdn, "event": "attempt-started", "job": "90000.%d"}
    line |= {"schedd": pool.head.fqdn, "owner": "alice", "attempt": "%016x", "slot": "slot1@n1", "slots": 1}
    text = json.dumps(line, separators=(",", ":")) + "\n"
    pool.outside(path).write_text("".join(text % (number, number) for number in range(jobs)))
    configure([pool.n1], f"TETHER_JOURNAL = {path}")
    pool.n1.run(f"echo 5 >/proc/{daemon_pid(pool.n1)}/clear_refs")
    before, told = peak_megabytes(), ask(pool.n1, "explain 90000", "alice").stdout
    assert f"\n{jobs - 1} more jobs with nothing to tell" in told
    assert peak_megabytes() - before < 20
    assert "nothing is known of a job" in ask(pool.n1, "explain 90000", "bob").stderr
    configure([pool.n1], None)
    pool.outside(path).unlink()

    configure([pool.head], "HISTORY_HELPER_MAX_HISTORY = 2")
    description = "executable = /bin/true\nhold = true\nqueue 5\n"
    cluster = int(pool.head.run("condor_submit -terse", user="alice", input=description).stdout.partition(".")[0])
    for proc in range(5):
        pool.head.run(f"condor_rm {cluster}.{proc}", user="alice")
        wait_for(lambda proc=proc: not pool.head.run(f"condor_q {cluster}.{proc} -af ProcId").stdout, "it to leave")
    done = ask(pool.head, f"explain {cluster}", "alice")
    assert (done.returncode, "no longer tells of at least 3 jobs" in done.stdout) == (1, True)
