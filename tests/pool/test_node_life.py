"""Cases F15 to F17 and S3: stops, restarts and drains of a node."""

import pytest

from harness import wait_for
from scenes import (
    ON_NODE_0,
    UNTIL_TOLD,
    configure,
    daemon_pid,
    finish,
    leave_on,
    new_tag,
    report,
    script_of,
    sleepers,
    slot_value,
    stays,
    tell,
    until,
    wait_census,
    wait_daemon,
    wait_event,
    with_ranks,
)

# It needs two seconds after its signal, and says when it has had them.
SAVING = 'trap "sleep 2; touch $PWD/saved.\\$(hostname -s); exit" TERM; sleep {tag} & wait'


def saving_ranks(hosts, tag):
    line = SAVING.format(tag=tag).replace('"', '\\"').replace("\\$(", "\\\\\\$(")
    return "\n".join(f"ssh {host} \"setsid bash -c '{line}' </dev/null >/dev/null 2>&1 &\"" for host in hosts)


def stop_master(host, signal):
    host.run(f"kill -{signal} {min(host.condor_pids('condor_master'))}")
    wait_for(lambda: not host.condor_pids("condor_master"), "HTCondor to stop", 60)


@pytest.mark.on_site
@pytest.mark.parametrize(
    "signal",
    [pytest.param("TERM", id="graceful", marks=pytest.mark.usually_on("forky")), pytest.param("QUIT", id="fast")],
)
def test_f15_a_stop_ends_the_nodes_jobs_everywhere_with_their_grace_and_leaves_guests(site, bystander, signal):
    pool, tag = site, new_tag()
    # 23.9 often fails to start a parallel job on partitionable slots.
    where = {"nodes": ["n1", "n2"]} if pool.suite == "forky" else {"on": "n1"}
    script = f"{ON_NODE_0}{saving_ranks(['n1', 'n2', 'n3'], tag)}\nsleep 600"
    job = pool.submit(script, **where, job_max_vacate_time=10, requirements="NumJobStarts == 0")
    guests_job, guest = with_ranks(pool, ["n1"], on="n3", user="bob")
    wait_census(pool, tag, {"n1": 1, "n2": 1, "n3": 1})
    stop_master(pool.n1, signal)
    wait_census(pool, tag, {}, timeout=10)
    for name in ("n1", "n2", "n3"):
        job.wait_file(f"saved.{name}")
    stays(pool, guest, {"n1": 1})
    pool.n1.start_condor()
    finish(pool, guests_job, guest)


@pytest.mark.usually_on("forky")
def test_f16_the_daemon_is_back_after_a_crash_a_hang_and_an_upgrade_during_a_peaceful_restart(tethered, bystander):
    pool, n1 = tethered, tethered.n1
    job, tag = with_ranks(pool, ["n2"], on="n1")
    startd = n1.condor_pids("condor_startd")
    n1.run("condor_restart -peaceful")
    wait_for(lambda: any("Retiring" in slot for slot in n1.slots()), "the drain to begin")
    upgrade = "echo >>$(condor_config_val TETHER); condor-tether setup"
    for fault in ("kill -KILL {pid}", upgrade, "kill -STOP {pid}"):
        pid = daemon_pid(n1)
        n1.run(fault.replace("{pid}", str(pid)))
        wait_daemon(n1, other_than=pid, timeout=45)
    stays(pool, tag, {"n2": 1})
    assert n1.condor_pids("condor_startd") == startd
    finish(pool, job, tag)
    wait_for(lambda: set(n1.condor_pids("condor_startd")) - set(startd), "the restart", 60)
    wait_daemon(n1)


def drain(pool, host):
    pool.head.run(f"condor_drain -fast {host.fqdn}")
    wait_for(lambda: {state for _, state, *_ in host.slots()} == {"Drained"}, "the drain")


@pytest.fixture
def undrain(installed):
    yield
    installed.head.run(f"condor_drain -cancel {installed.n2.fqdn}", check=False)


@pytest.mark.on_site
@pytest.mark.usually_on("forky")
@pytest.mark.usefixtures("undrain")
def test_f17_a_drain_ends_the_ranks_on_that_node_alone(outcome, bystander):
    pool = outcome.pool
    job, tag = with_ranks(pool, ["n1", "n2", "n3"], nodes=["n1", "n2"])
    job.wait_running()
    wait_for(lambda: sleepers(pool.n2, 600), "the script on n2")
    drain(pool, pool.n2)
    left = {"n1": 1, "n3": 1, **({} if outcome.tethered else {"n2": 1})}
    wait_census(pool, tag, left)
    stays(pool, tag, left)
    assert job.ad()["JobStatus"] == 2
    if outcome.tethered:
        story = pool.n2.run(f"condor-tether explain {job.id}", user="alice", check=False).stdout
        assert "ended 1 process with SIGTERM: the node was drained" in story
        finish(pool, job, tag)


def ranks_outlive_their_claim_until_it_is_reused(pool, **whole_node):
    """HTCondor ends an idle claim after CLAIM_WORKLIFE, also in the middle of a healthy job."""
    tag, slot = new_tag(), 'SlotID == 1 || Machine != "n2.pool.test"'
    configure([pool.n2], "CLAIM_WORKLIFE = 1")
    script = f'[ "$_CONDOR_PROCNO" = 0 ] || {{ {until("exit")}; exit; }}\n{saving_ranks(["n2"], tag)}\n{UNTIL_TOLD}'
    job = pool.submit(script, nodes=["n1", "n2"], requirements=slot)
    wait_census(pool, tag, {"n2": 1})
    own = wait_for(lambda: [name for name, _, activity, *_ in pool.n2.slots() if activity == "Busy"], "its slot on n2")
    tell(job, "exit")

    def is_unclaimed():
        """The dedicated scheduler often has a spare claim too, and may keep it past UNUSED_CLAIM_TIMEOUT."""
        claimed = {name for name, state, *_ in pool.n2.slots() if state != "Unclaimed"}
        for spare in claimed.difference(own):
            pool.head.run(f"condor_vacate -name {spare}", check=False)
        return not claimed

    wait_for(is_unclaimed, "the claim to end")
    stays(pool, tag, {"n2": 1}, 2)
    bobs = pool.submit("touch started", user="bob", on="n2", requirements=slot, **whole_node)
    bobs.wait_file("started")
    stays(pool, tag, {}, 0)
    assert (job.path / "saved.n2").stat().st_mtime <= (bobs.path / "started").stat().st_mtime
    assert (job.ad()["JobStatus"], wait_event(pool.n2, job, "slot-lost")["reason"]) == (2, "reused")


@pytest.mark.usually_on("forky")
def test_f17_ranks_end_before_another_job_starts_in_their_slot(tethered, bystander):
    ranks_outlive_their_claim_until_it_is_reused(tethered)


@pytest.mark.usually_on("forky")
def test_f17_ranks_end_before_another_job_gets_their_part_of_a_partitionable_slot(site, bystander):
    ranks_outlive_their_claim_until_it_is_reused(site, request_cpus=4)


@pytest.mark.usually_on("trixie")
@pytest.mark.usefixtures("undrain")
def test_a_guest_on_a_drained_node_shows_can_be_ended_and_is_not_followed_by_others(tethered, bystander):
    pool, tag, n2 = tethered, new_tag(), tethered.n2
    configure([n2], "TETHER_GUESTS = undrained")
    job = pool.submit(
        f"{leave_on(['n2', 'n3'], tag)}\n{until('again')}\n{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1"
    )
    _, bobs = with_ranks(pool, ["n2"], on="n3", user="bob")
    wait_census(pool, tag, {"n2": 1, "n3": 1})
    drain(pool, n2)
    wait_for(lambda: set(slot_value(pool, n2, "TetherGuests")) == {"2"}, "the slot ads to show the guests")
    (row,) = [worker for worker in report(pool.head, "status --pool")["workers"] if worker["node"] == n2.fqdn]
    assert (row["runs"], row["annexes"], row["guests"]) == (0, 2, 2)
    refused = pool.submit("ssh n2 true", on="n1")
    assert refused.wait_done()["ExitCode"] != 0
    assert "takes no guests while it is draining or drained" in refused.output()

    end = f"condor-tether end --job {job.id}"
    assert n2.run(f"{end} --yes", user="alice", check=False).returncode != 0
    declined = n2.run(end, input="n\n", check=False)
    assert (declined.returncode != 0, f"sleep {tag}" in declined.stdout) == (True, True)
    stays(pool, tag, {"n2": 1, "n3": 1}, 0)
    assert "Ended 1 process." in n2.run(f"{end} --yes").stdout
    stays(pool, tag, {"n3": 1}, 0)
    stays(pool, bobs, {"n2": 1}, 0)

    n2.run("condor_off -fast -daemon STARTD")
    wait_for(lambda: not n2.condor_pids("condor_startd"), "the startd to stop")
    refused = pool.submit("ssh n2 true", on="n1")
    refused.wait_done()
    assert "while its startd is down" in refused.output()
    n2.run("condor_on -daemon STARTD")
    n2.wait_condor()
    tell(job, "again")
    wait_census(pool, tag, {"n2": 1, "n3": 1})
    finish(pool, job, tag)


def test_s3_a_job_stays_in_the_cgroup_that_htcondor_has_made_under_any_base(tethered, bystander):
    pool = tethered
    for knob in ("STARTER.BASE_CGROUP", "SLOT_TYPE_1.BASE_CGROUP"):
        configure([pool.n1], f"{knob} = batch")
        job, tag = with_ranks(pool, ["n1", "n2"], on="n1")
        cgroup = script_of(pool.n1, job).cgroup
        assert ("/batch/" in cgroup, "execute_slot" in cgroup, "tether_" in cgroup) == (True, True, False)
        assert sleepers(pool.n1, tag)[0].cgroup == cgroup
        finish(pool, job, tag)
