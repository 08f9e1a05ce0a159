"""Doctor on a worker that is sound, and on one that is broken in each way that it knows."""

import json

import pytest

from harness import wait_for

CONFIG = "/etc/condor/config.d"
LIBEXEC = "/usr/local/libexec/condor-tether"
SITE = f"{CONFIG}/zz-site.conf"


@pytest.fixture
def host(tethered):
    return tethered.n1


def doctor(host, peer=""):
    """The exit status, and the text of each topic's findings that are not "ok"."""
    done = host.run(f"condor-tether doctor {peer} --json", check=False)
    report = json.loads(done.stdout)
    assert report["holds"] == (done.returncode == 0)
    topics = {}
    for finding in report["findings"]:
        if finding["level"] != "ok":
            assert finding["fix"]
            topics[finding["topic"]] = topics.get(finding["topic"], "") + f"{finding['text']}\n"
    return done.returncode, topics


def test_each_fault_is_named(host):
    no_pam = "/etc/ssh/sshd_config.d/00-no-pam.conf"
    overrides = r"START = true\nSTARTD_CRON_JOBLIST =\n"
    try:
        # What only weakens the node is a note.
        host.run(f"printf '{overrides}' >{SITE}")
        status, found = doctor(host)
        assert status == 0, found
        assert f"START in {SITE}, line 1 overrides ours" in found["config"]
        assert f"STARTD_CRON_JOBLIST in {SITE}, line 2 overrides ours" in found["config"]

        host.run(f"""
            echo 'DAEMON_LIST = MASTER STARTD' >{SITE}; echo 'UsePAM no' >{no_pam}; chmod 700 {LIBEXEC}/update
            sed -i.sound /pam_tether/d /etc/pam.d/sshd; touch /run/condor-tether/off
        """)
        status, found = doctor(host)
        assert status == 1
        assert f"DAEMON_LIST in {SITE}, line 1 overrides ours" in found["config"]
        assert "does not use PAM" in found["sshd"]
        assert "a job's user cannot run" in found["programs"]
        assert "does not run our helper" in found["pam"]
        assert "switched off" in found["switch"]
    finally:
        host.run(f"""
            rm -f {SITE} {no_pam} /run/condor-tether/off; chmod 755 {LIBEXEC}/update
            mv /etc/pam.d/sshd.sound /etc/pam.d/sshd || true
        """)


@pytest.mark.usually_on("trixie")
def test_a_peer_is_tried(host):
    assert doctor(host, "n2")[0] == 0
    status, found = doctor(host, "head")
    assert (status, "the daemon on head cannot be reached" in found["peers"]) == (1, True)


@pytest.mark.usually_on("forky")
def test_lines_shipped_by_hand_are_accepted_and_left_alone(host):
    ours, theirs = f"{CONFIG}/99-tether.conf", f"{CONFIG}/60-puppet.conf"
    lines = f"TETHER_LIBEXEC={LIBEXEC}\r\n  INCLUDE: {LIBEXEC}/tether.conf\r\n"
    host.run(f"mv {ours} /var/tmp")
    try:
        host.configure(lines, "60-puppet.conf")
        wait_for(lambda: "audit mode records" in doctor(host)[1].get("mode", ""), "doctor to fault audit mode")
        assert "Set TETHER_MODE = enforce there" in host.run("condor-tether setup --mode enforce", check=False).stderr
        host.run(f"echo TETHER_MODE = enforce >>{theirs}")
        shipped = host.read(theirs)
        host.run(f"condor-tether setup && test ! -e {ours}")
        assert (doctor(host)[0], host.read(theirs)) == (0, shipped)
    finally:
        host.run(f"rm -f {theirs}; mv /var/tmp/99-tether.conf {ours}; condor-tether setup")
