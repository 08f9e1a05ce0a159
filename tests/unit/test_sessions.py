"""What `setup --sessions` makes of a site's sshrc, and what an ssh client's command line asks for."""

import shlex
from pathlib import Path

import pytest

from condor_tether.install import sessions
from condor_tether.install.edits import applied
from condor_tether.linux.ssh_clients import Wish, wish_of


@pytest.fixture
def sshrc(tmp_path, monkeypatch):
    for name in ("CLIENT", "SERVER", "SSHRC"):
        monkeypatch.setattr(sessions, name, tmp_path / name)
    monkeypatch.setattr(sessions, "_sshd_setting", lambda name: ["/opt/X 11/xauth"])
    return sessions.SSHRC


def carry_out(edits):
    with applied(edits):
        return edits


@pytest.mark.parametrize(
    "sites", [None, b"", b"exit", b"#!/bin/sh", b"#!/bin/sh\nexit\n", b"#!/bin/sh\r\nexit\r\n", b"\xef\xbb\xbf# \xff\n"]
)
def test_our_line_comes_before_any_command_and_undo_restores_every_byte(sshrc, sites):
    if sites is not None:
        sshrc.write_bytes(sites)
    carry_out(sessions.edits(Path("/lib exec")))
    first = next(line for line in sshrc.read_bytes().splitlines() if not line.startswith(b"#!"))
    assert b"'/lib exec/wrapper' --ssh-session" in first
    assert sessions.edits(Path("/lib exec")) == []
    carry_out(sessions.undo())
    assert [path.read_bytes() for path in sshrc.parent.iterdir()] == ([] if sites is None else [sites])


@pytest.mark.parametrize("place", [1, 4, 99])
def test_a_line_that_the_site_has_put_into_our_sshrc_outlasts_setup_and_undo(sshrc, place):
    carry_out(sessions.edits(Path("/old")))
    lines = sshrc.read_text().splitlines(keepends=True)
    sshrc.write_text("".join([*lines[:place], "logger login\n", *lines[place:]]))
    carry_out(sessions.edits(Path("/new")))
    assert (sshrc.read_text().count("--ssh-session"), "/old" in sshrc.read_text()) == (1, False)
    carry_out(sessions.undo())
    assert sshrc.read_text() == "".join([*lines[1:place], "logger login\n", *lines[place:]])


@pytest.mark.parametrize(
    ("line", "wish"),
    [
        ("ssh n2 ls -t", Wish("n2")),
        ("ssh -x -o BatchMode=yes -J head alice@n2 -tt top", Wish("n2", terminal=True)),
        ("ssh -oForwardAgent=no -l alice -- n2 -t", Wish("n2")),
        ("ssh ssh://alice@n2:2200/", Wish("n2")),
        ("ssh -W [n2]:22 head", Wish(tunnel_to="n2")),
        ("ssh -fN -L 1:n2:22 head", Wish()),
        ("ssh -O check n2", Wish()),
        ("ssh --no-such-option n2", Wish()),
        ("'ssh: /home/alice/control-n2 [mux]'", Wish()),
    ],
)
def test_which_session_a_client_wants(line, wish):
    assert wish_of(shlex.split(line)) == wish
