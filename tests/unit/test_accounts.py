"""The daemon's user lookups, with a directory service that turns slow."""

import asyncio
import grp
import threading

import pytest

from condor_tether.daemon.sensors import logins
from condor_tether.handles import Account
from condor_tether.linux import accounts
from condor_tether.ownership.model.actions import LookUpAccount


def test_the_last_answer_stands_while_the_lookup_hangs(monkeypatch, tmp_path):
    responsive = threading.Event()
    monkeypatch.setattr(logins, "ACCOUNT_SECONDS", 0.5)
    monkeypatch.setattr(logins, "ACCOUNT_LIFETIME", 0)
    monkeypatch.setattr(logins.accounts, "look_up", lambda user, groups: responsive.wait() and Account(user, 2001))

    monkeypatch.setattr(logins, "ANSWERED", str(tmp_path / "workers"))
    alice, bob = LookUpAccount("alice", ()), LookUpAccount("bob", ())

    async def scene():
        tracer = logins.LoginTracer(None, None, None, None, None, None)
        responsive.set()
        first = await tracer.look_up(alice)
        responsive.clear()
        return first, *await asyncio.gather(tracer.look_up(alice), tracer.look_up(bob), return_exceptions=True)

    try:
        first, again, never_seen = asyncio.run(scene())
        assert first == again == Account("alice", 2001)
        assert isinstance(never_seen, TimeoutError)
    finally:
        responsive.set()


def test_a_group_that_stops_resolving_is_no_proof_that_the_user_has_left_it(monkeypatch, tmp_path):
    monkeypatch.setattr(accounts, "KNOWN_GROUPS", tmp_path / "groups")
    directory = {"staff": grp.getgrgid(0)}
    monkeypatch.setattr(grp, "getgrnam", directory.__getitem__)
    assert accounts.look_up("root", ("staff", "never-here")).groups == ("staff",)
    directory.clear()
    with pytest.raises(OSError, match="group staff"):
        accounts.look_up("root", ("staff", "never-here"))
