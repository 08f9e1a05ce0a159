"""A real daemon does not hide its own bugs."""

import signal

from condor_tether.client.channel import exchange
from harness import wait_for
from kernel.real_daemon import running_daemon


def test_a_task_that_dies_makes_the_status_unhealthy():
    with running_daemon(logs_a_bug=True) as daemon:
        assert exchange("status")["problem"] == ""
        daemon.send_signal(signal.SIGUSR1)
        wait_for(lambda: not exchange("status")["healthy"], "the daemon to be unhealthy")
        status = exchange("status")
        assert "doomed_chore failed with ZeroDivisionError" in status["problem"]
        assert [alarm["code"] for alarm in status["alarms"]] == ["task-failed"]
