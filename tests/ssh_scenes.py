"""What the tests of masters, proxies and forwards have in common."""

import pytest

from scenes import report

# The site's pool has OpenSSH 10 on one suite, and 8.4 on the other.
on_both_opensshs = pytest.mark.on_site
EXPORT = "export -p | grep -v _CONDOR_ >job.env.new; mv job.env.new job.env"


def suspected_by(host, tag):
    """The ids of the jobs whose suspect that sleeper is."""
    shown = report(host, "ps")["suspects"]
    found = [it for it in shown if any(process["command"] == f"sleep {tag}" for process in it["processes"])]
    return {job for suspect in found for job in suspect.get("jobs", [suspect["job"]])}
