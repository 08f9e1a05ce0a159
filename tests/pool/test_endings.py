"""The ending sequence, when something comes between its start and its end."""

import pytest

from harness import wait_for
from scenes import (
    IGNORING_TERM,
    UNTIL_TOLD,
    configure,
    journal,
    leave_on,
    new_tag,
    restart_daemon,
    stays,
    stop_daemon,
    tell,
    wait_census,
    wait_event,
)

pytestmark = pytest.mark.usually_on("trixie")

GRACE = 10


def in_its_grace_period(pool, hosts, tag):
    job = pool.submit(f"{leave_on(hosts, tag, IGNORING_TERM)}\n{UNTIL_TOLD}", on="n1", job_max_vacate_time=GRACE)
    wait_census(pool, tag, dict.fromkeys(hosts, 1))
    tell(job)
    for host in hosts:
        wait_event(pool.host(host), job, "ended")
    return job


def test_the_next_daemon_finishes_an_ending_without_signalling_again(tethered, bystander):
    pool, tag = tethered, new_tag()
    job = in_its_grace_period(pool, ["n2"], tag)
    restart_daemon(pool.n2)
    wait_census(pool, tag, {})
    killed, [signalled] = wait_event(pool.n2, job, "killed"), journal(pool.n2, job, "ended")
    assert killed["time"] - signalled["time"] > GRACE / 2


def test_the_switch_stops_an_ending_that_has_begun(tethered, bystander):
    pool, tag = tethered, new_tag()
    job = in_its_grace_period(pool, ["n2", "n3"], tag)
    pool.n2.run("condor-tether off")
    wait_event(pool.n2, job, "would-end")
    wait_census(pool, tag, {"n2": 1})
    stays(pool, tag, {"n2": 1})
    pool.n2.run("condor-tether on")
    wait_census(pool, tag, {})


def test_a_crowd_that_ignores_the_signal_is_killed_at_once(tethered, bystander):
    pool, tag, size = tethered, new_tag(), 600
    crowd = f'trap "" TERM; for _ in {{1..{size}}}; do sleep {tag} </dev/null >/dev/null 2>&1 & done'
    job = pool.submit(f"ssh n2 '{crowd}'\n{UNTIL_TOLD}", on="n1", job_max_vacate_time=1)
    wait_census(pool, tag, {"n2": size}, timeout=60)
    tell(job)
    wait_census(pool, tag, {})
    assert wait_event(pool.n2, job, "killed")["count"] >= size


def test_wait_for_all_goes_by_the_schedd_while_the_last_node_has_no_daemon(tethered, bystander):
    pool, tag = tethered, new_tag()
    script = f"""if [ "$_CONDOR_PROCNO" = 0 ]; then {leave_on(["n2"], tag)}; until [ -e leave ]; do sleep 0.1; done
else {UNTIL_TOLD}; fi"""
    job = pool.submit(script, nodes=["n1", "n3"], **{"MY.ParallelShutdownPolicy": '"WAIT_FOR_ALL"'})
    wait_census(pool, tag, {"n2": 1})
    stop_daemon(pool.n3)
    tell(job, "leave")
    wait_for(lambda: not pool.n1.condor_pids("condor_starter"), "node 0 to exit")
    stays(pool, tag, {"n2": 1}, seconds=12)  # past the first question to the schedd
    tell(job)
    job.wait_done()
    wait_census(pool, tag, {})
    assert wait_event(pool.n1, job, "attempt-ended")["reason"] == "not-running"


def test_a_post_script_can_log_in_for_longer_than_the_grace_period(tethered, bystander):
    pool, tag = tethered, new_tag()
    configure([pool.n2], "TETHER_KILL_GRACE = 0")
    pool.n1.write("/usr/local/bin/tidy", "#!/bin/sh\nssh n2 'sleep 2; echo tidied' >tidied\n", 0o755)
    job = pool.submit(f"{leave_on(['n2'], tag)}\n{UNTIL_TOLD}", on="n1", **{"MY.PostCmd": '"/usr/local/bin/tidy"'})
    wait_census(pool, tag, {"n2": 1})
    tell(job)
    job.wait_done()
    assert job.read("tidied") == "tidied\n"
    wait_census(pool, tag, {})
