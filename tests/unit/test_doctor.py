"""Doctor's verdicts on states that the pool cannot be put in, or not quickly."""

from pathlib import Path

import pytest

from condor_tether import __version__
from condor_tether.install import condor_config, wiring
from condor_tether.install.daemon_checks import ALARMS, judge
from condor_tether.install.findings import NOTE, OK, PROBLEM
from condor_tether.install.ssh_checks import judge_sshd

SOUND = {
    "version": __version__,
    "pid": 7,
    "node": "n1",
    "mode": "enforce",
    "peer_port": 296,
    "listening": True,
    "tracking": "cgroup2",
    "controllers": ["cpu", "memory"],
    "settings_errors": [],
    "alarms": [],
    "withheld": [],
}


@pytest.mark.parametrize(
    ("change", "level", "says"),
    [
        ({"version": "0.0.1"}, PROBLEM, "version 0.0.1"),
        ({"mode": "audit"}, PROBLEM, "the configuration says enforce"),
        ({"listening": False}, PROBLEM, "port 296"),
        ({"settings_errors": ["TETHER_GUESTS is wrong."]}, PROBLEM, "TETHER_GUESTS"),
        ({"controllers": ["cpu"]}, NOTE, "no memory limit"),
        ({"tracking": "private-cgroup2"}, NOTE, "a mount of its own"),
        ({"tracking": "lineage"}, NOTE, "has no limit"),
        ({"withheld": [{"slot": "slot2", "reason": "pid 9 is stuck"}]}, NOTE, "slot2 takes no job: pid 9"),
        ({"alarms": [{"code": "of-a-later-release", "text": "news"}]}, PROBLEM, "news"),
        *(
            ({"alarms": [{"code": code, "text": "why"}]}, NOTE if code == "journal-unwritable" else PROBLEM, code)
            for code in ALARMS
        ),
    ],
)
def test_each_weakness_is_one_finding_with_a_fix(change, level, says):
    [finding] = [finding for finding in judge({**SOUND, **change}, "enforce") if finding.level != OK]
    assert (finding.level, says in finding.text, bool(finding.fix)) == (level, True, True)


@pytest.mark.parametrize(
    ("shown", "level"),
    [("port 22\nusepam yes\n", OK), ("UsePAM yes\nPAMServiceName sshd-2fa\n", PROBLEM), ("", PROBLEM)],
)
def test_sshd(shown, level):
    assert judge_sshd(shown).level == level


def test_a_sites_line_for_the_probe_is_named(monkeypatch):
    places = {"STARTD_CRON_TETHER_MODE": "/ours/tether.conf, line 9", "STARTD_CRON_TETHER_SLOTS": "/etc/site, line 2"}
    monkeypatch.setattr(condor_config, "names", lambda pattern: list(places))
    monkeypatch.setattr(wiring, "line_of", lambda name: f"{name} in {places[name]}")
    assert next(wiring.check_startd(Path("/ours"))).text.startswith("STARTD_CRON_TETHER_SLOTS in /etc/site, line 2 ")
