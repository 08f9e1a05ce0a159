"""What the role's module decides, given what the commands say. tests/pool/test_debian.py runs it under Ansible."""

import dataclasses
import json
import runpy
import sys
from types import SimpleNamespace

import pytest

from condor_tether import __version__
from condor_tether.install import daemon_checks
from condor_tether.install.findings import PROBLEM, Finding
from harness.cache import CHECKOUT

UNREACHABLE = {"code": "peer-unreachable", "text": "the daemon at 10.0.0.2 does not answer"}


@pytest.fixture
def role(monkeypatch):
    monkeypatch.setitem(sys.modules, "ansible.module_utils.basic", SimpleNamespace(AnsibleModule=None))
    path = CHECKOUT / "packaging/ansible/roles/condor_tether/library/condor_tether_worker.py"
    return SimpleNamespace(**runpy.run_path(str(path)))


class Node:
    """Stands in for AnsibleModule, on a worker that is set up. Its doctor has the real one's words."""

    def __init__(self, file, mode):
        self.file, self.mode, self.taken_up = file, mode, None
        self.alarms, self.findings, self.refusal, self.changes = [], [], "", []

    def converge(self, role, check=False, **params):
        self.check_mode = check
        self.params = {"mode": "keep", "sessions": None, "knobs": {}, "knobs_file": self.file, "peer": "", **params}
        worker = role.Worker(self)
        worker.converge()
        return worker.result["changed"]

    def get_bin_path(self, name):
        return name

    def run_command(self, words, **_):
        knobs = self.file.read_text() if self.file.exists() else None
        if words[1] == "doctor":
            status = {"version": __version__, "pid": 1, "node": "n1", "mode": self.mode, "alarms": self.alarms}
            status.update(settings_errors=[], tracking="lineage", peer_port=296, listening=True, withheld=[])
            findings = [*daemon_checks.judge(status, self.mode), *self.findings]
            return 1, json.dumps({"findings": [dataclasses.asdict(finding) for finding in findings]}), ""
        if words[1] == "status":
            return 0, "", ""
        if self.refusal and knobs != self.taken_up:
            return 1, "", f"condor-tether: {self.refusal}\n"
        wanted = (words[3] if "--mode" in words else self.mode), knobs
        if "--check" in words:
            return int(wanted != (self.mode, self.taken_up)), "", ""
        self.mode, self.taken_up = wanted
        self.options = words[2:]
        self.changes.append(self.mode)
        return 0, "", ""


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path / "98-tether-knobs.conf", "audit")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (10, " 10"),
        (False, " False"),
        (None, ""),
        ([], ""),
        (["alice", 1001], " alice, 1001"),
        ("15 * $(MINUTE)", " 15 * $(MINUTE)"),
        ('Owner == "alice" ||\n  Owner == "bob"\n', ' Owner == "alice" || Owner == "bob"'),
        ("5\r\nSTART = false", " 5 START = false"),
    ],
)
def test_a_knob_as_yaml_gives_it_is_one_line(role, value, text):
    assert role.knob_line("TETHER_X", value) == f"TETHER_X ={text}\n"


@pytest.mark.parametrize(
    ("knobs", "said"),
    [
        ({"tether_mode": "enforce"}, "condor_tether_mode sets the mode"),
        ({"KILL_GRACE": 5}, "begin with TETHER_"),
        ({"TETHER_X\nSTART": 5}, "begin with TETHER_"),
        ({"TETHER_PEERS": {"n1": 1}}, "must be text"),
        ({"TETHER_PEERS": "n1 \\"}, "backslash"),
    ],
)
def test_a_knob_that_cannot_be_written_is_named(role, node, knobs, said):
    with pytest.raises(role.Failure, match=said):
        node.converge(role, knobs=knobs)
    assert not node.file.exists()


def test_a_file_of_the_sites_is_not_replaced(role, node):
    node.file.write_text("TETHER_EXEMPT_USERS = backup\n")
    with pytest.raises(role.Failure, match="was not written by this role"):
        node.converge(role)
    assert node.file.read_text() == "TETHER_EXEMPT_USERS = backup\n"


def test_check_mode_foresees_each_change_and_makes_none(role, node):
    knobs = {"TETHER_KILL_GRACE": 1}
    for params in ({"knobs": knobs}, {"knobs": knobs, "mode": "enforce"}, {}, {"mode": "audit"}):
        before = node.file.exists(), len(node.changes)
        assert node.converge(role, check=True, **params)
        assert (node.file.exists(), len(node.changes)) == before
        assert node.converge(role, **params)
        assert not node.converge(role, **params) and not node.converge(role, check=True, **params)
    assert node.changes == ["audit", "enforce", "enforce", "audit"]


@pytest.mark.parametrize("by", ["setup", "doctor"])
def test_wrong_knobs_are_taken_back(role, node, by):
    node.converge(role, knobs={"TETHER_KILL_GRACE": 1})
    good = node.file.read_text()
    if by == "setup":
        node.refusal = "that is wrong"
    else:
        node.findings = [Finding(PROBLEM, "settings", "that is wrong")]
    with pytest.raises(role.Failure, match=r"(?s)that is wrong.*is as it was before"):
        node.converge(role, knobs={"TETHER_KILL_GRACE": "soon"}, mode="enforce")
    assert (node.file.read_text(), node.taken_up, node.mode) == (good, good, "audit")


def test_a_new_exemption_stays_when_doctor_fails_for_another_reason(role, node):
    node.findings = [Finding(PROBLEM, "sshd", "sshd does not use PAM")]
    with pytest.raises(role.Failure, match="sshd does not use PAM"):
        node.converge(role, knobs={"TETHER_EXEMPT_USERS": "bob"})
    assert "bob" in node.taken_up


def test_a_worker_without_a_daemon_yet_holds_up_only_enforcing(role, node):
    node.alarms = [UNREACHABLE]
    node.converge(role)
    with pytest.raises(role.Failure, match="peer-unreachable"):
        node.converge(role, mode="enforce")
    assert node.mode == "audit"


def test_the_way_back_to_audit_does_not_wait_for_doctor(role, node):
    node.mode, node.findings = "enforce", [Finding(PROBLEM, "sshd", "sshd does not use PAM")]
    with pytest.raises(role.Failure):
        node.converge(role, mode="audit")
    assert node.mode == "audit"


@pytest.mark.parametrize(("sessions", "options"), [(None, []), (True, ["--sessions"]), (False, ["--no-sessions"])])
def test_setup_is_told_of_sessions_only_if_the_site_has_chosen(role, node, sessions, options):
    node.converge(role, sessions=sessions, knobs={"TETHER_KILL_GRACE": 1})
    assert node.options == options
