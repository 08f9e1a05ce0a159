"""What an ssh client's command line asks for."""

import shlex

import pytest

from condor_tether.linux.ssh_clients import Wish, wish_of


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
