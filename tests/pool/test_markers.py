"""Case B17: a job's marker in a person's environment does not make her processes the job's."""

import pytest

from scenes import UNTIL_TOLD, configure, leave_on, new_tag, remove, report, sleepers, stays, wait_census


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("sleep {}; true", id="foreground", marks=pytest.mark.usually_on("trixie")),
        pytest.param("setsid sleep {} </dev/null &>/dev/null &", id="detached", marks=pytest.mark.usually_on("forky")),
        pytest.param("echo exec sleep {} | at now", id="at", marks=pytest.mark.usually_on("trixie")),
    ],
)
def test_b17_what_a_person_starts_with_a_jobs_environment_outlives_the_job(tethered, bystander, command):
    pool, rank, own = tethered, new_tag(), new_tag()
    configure([pool.n1], "TETHER_SWEEP_INTERVAL = 1")
    # HTCondor's procd itself ends what has the _CONDOR_ variables.
    job = pool.submit(f"export -p | grep -v ' _CONDOR_' >job.env\n{leave_on(['n2'], rank)}\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, rank, {"n2": 1})
    pool.head.start(f"ssh -n n1 '. {job.dir}/job.env; {command.format(own)}'", user="alice")
    wait_census(pool, own, {"n1": 1})
    (hers,) = sleepers(pool.n1, own)
    assert "CONDOR_TETHER_RUN=" in pool.n1.run(f"cat /proc/{hers.pid}/environ", user="alice").stdout
    stays(pool, own, {"n1": 1}, 2.5)  # through two sweeps
    remove(pool, job)
    wait_census(pool, rank, {})
    stays(pool, own, {"n1": 1}, 2.5)
    assert sleepers(pool.n1, own)[0].cgroup == hers.cgroup
    assert report(pool.n1, f"why {hers.pid}")["verdict"] != "job"
