"""The daemon comes before the jobs, and takes nothing of HTCondor's along."""

import pytest

from scenes import daemon_pid, wait_daemon


def niceness(host, pid):
    """Its own, and its session's, where the kernel has autogroups."""
    own = int(host.read(f"/proc/{pid}/stat").rpartition(")")[2].split()[16])
    return own, int(host.run(f"cat /proc/{pid}/autogroup || echo {own}").stdout.split()[-1])


@pytest.mark.usually_on("forky")
def test_a_restarted_daemon_steps_back_once_it_answers(tethered):
    host = tethered.n2
    master = min(host.condor_pids("condor_master"))
    before = niceness(host, master)
    host.run(f"kill -KILL {(old := daemon_pid(host))}")
    wait_daemon(host, other_than=old)
    assert niceness(host, daemon_pid(host)) == (-5, -5)
    assert niceness(host, master) == before != (-5, -5)
