"""What setup makes of a site's OpenSSH files."""

from pathlib import Path

import pytest

from condor_tether.install import ssh_config
from condor_tether.install.edits import applied, content_of
from condor_tether.install.ssh_config import ACCEPT, CLIENT_LINES

LIBEXEC = Path("/libexec")


@pytest.fixture
def etc(tmp_path, monkeypatch):
    for name in ("SSHRC", "DECLINED", "CLIENT", "SERVER", "DROP_IN", "CLIENT_DROP_IN"):
        path = tmp_path.joinpath(*getattr(ssh_config, name).parts[3:])
        path.parent.mkdir(exist_ok=True)
        monkeypatch.setattr(ssh_config, name, path)
    ssh_config.CLIENT.write_text("Host gate\n  User x")
    ssh_config.SERVER.write_text('XAuthLocation "/opt/X 11/xauth"\n')
    return tmp_path


@pytest.fixture
def sshrc(etc):
    return ssh_config.SSHRC


def files(etc):
    return {path: path.read_bytes() for path in etc.rglob("*") if path.is_file()}


def settings(file):
    return [line.strip() for line in file.read_text().splitlines() if not line.startswith("#")]


def carry_out(edits):
    with applied(edits):
        return edits


@pytest.mark.parametrize(
    "sites", [None, b"", b"exit", b"#!/bin/sh", b"#!/bin/sh\nexit\n", b"#!/bin/sh\r\nexit\r\n", b"\xef\xbb\xbf# \xff\n"]
)
def test_our_line_comes_before_any_command_and_undo_restores_every_byte(sshrc, sites):
    if sites is not None:
        sshrc.write_bytes(sites)
    carry_out(ssh_config.edits(Path("/lib exec")))
    first = next(line for line in sshrc.read_bytes().splitlines() if not line.startswith(b"#!"))
    assert b"'/lib exec/wrapper' --ssh-session" in first
    assert ssh_config.edits(Path("/lib exec")) == []
    carry_out(ssh_config.undo())
    assert content_of(sshrc) == sites


@pytest.mark.parametrize("place", [1, 4, 99])
def test_a_line_that_the_site_has_put_into_our_sshrc_outlasts_setup_and_undo(sshrc, place):
    carry_out(ssh_config.edits(Path("/old")))
    lines = sshrc.read_text().splitlines(keepends=True)
    sshrc.write_text("".join([*lines[:place], "logger login\n", *lines[place:]]))
    carry_out(ssh_config.edits(Path("/new")))
    assert (sshrc.read_text().count("--ssh-session"), "/old" in sshrc.read_text()) == (1, False)
    carry_out(ssh_config.undo())
    assert sshrc.read_text() == "".join([*lines[1:place], "logger login\n", *lines[place:]])


def test_our_sshrc_runs_the_sites_xauth(sshrc):
    carry_out(ssh_config.edits(LIBEXEC))
    assert "| '/opt/X 11/xauth' -q -" in sshrc.read_text()


@pytest.mark.parametrize(
    ("before", "after", "by_drop_in"),
    [
        ("", "+", False),
        ("Include sshd_config.d/*.conf|AcceptEnv A", "Include sshd_config.d/*.conf|AcceptEnv A", True),
        ('include="sshd_config.d/*"', 'include="sshd_config.d/*"', True),
        ("Include other/* # sshd_config.d/*", "+|Include other/* # sshd_config.d/*", False),
        ("Match User a|Include sshd_config.d/*", "+|Match User a|Include sshd_config.d/*", False),
        ("Match User a|acceptenv=A|Match User b|Banner x", "+|Match User a|+|acceptenv=A|Match User b|Banner x", False),
        ("+|Match all|AcceptEnv A|+", "+|Match all|AcceptEnv A|+", False),
    ],
)
def test_sshd_gets_our_line_wherever_a_list_of_variables_begins(etc, before, after, by_drop_in):
    ssh_config.SERVER.write_text(before.replace("|", "\n").replace("+", ACCEPT))
    stock = files(etc)
    carry_out(ssh_config.edits(LIBEXEC))
    assert "|".join(settings(ssh_config.SERVER)).replace(ACCEPT, "+") == after
    assert (ssh_config.DROP_IN.exists(), ssh_config.edits(LIBEXEC)) == (by_drop_in, [])
    carry_out(ssh_config.undo())
    assert files(etc) == stock if "+" not in before else ACCEPT not in ssh_config.SERVER.read_text()


def test_our_line_leaves_an_included_match_block_with_the_sites(etc):
    """Alone there, it would hide the global list from that block's users."""
    ssh_config.SERVER.write_text("Include sshd_config.d/*.conf\nAcceptEnv LANG\n")
    site = etc / "sshd_config.d/10-site.conf"
    site.write_text("Match User a\nAcceptEnv A\n")
    carry_out(ssh_config.edits(LIBEXEC))
    assert settings(site) == ["Match User a", ACCEPT, "AcceptEnv A"]
    assert ACCEPT not in settings(ssh_config.SERVER)
    site.write_text(site.read_text().replace("AcceptEnv A\n", ""))
    carry_out(ssh_config.edits(LIBEXEC))
    assert site.read_text() == "Match User a\n"


def test_the_clients_lines_come_before_any_host_and_shipped_ones_count(etc):
    ssh_config.CLIENT_DROP_IN.write_text("SendEnv CONDOR_TETHER_RUN\n")
    carry_out(ssh_config.edits(LIBEXEC))
    assert settings(ssh_config.CLIENT) == [*CLIENT_LINES, "Host gate", "User x"]
    assert not ssh_config.CLIENT_DROP_IN.exists()
    ssh_config.CLIENT.write_text("\n".join(["Compression no", *CLIENT_LINES, "Host *"]))
    assert ssh_config.edits(LIBEXEC) == []


def test_no_sessions_holds_until_sessions_are_asked_for(etc):
    stock = files(etc)
    carry_out(ssh_config.plan(LIBEXEC, None))
    set_up = files(etc)
    carry_out(ssh_config.plan(LIBEXEC, False))
    assert files(etc) == {**stock, ssh_config.DECLINED: ssh_config.DECLINED.read_bytes()}
    assert ssh_config.plan(LIBEXEC, None) == ssh_config.plan(LIBEXEC, False) == []
    carry_out(ssh_config.plan(LIBEXEC, True))
    assert files(etc) == set_up != stock
