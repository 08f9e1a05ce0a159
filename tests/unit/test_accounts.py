"""The daemon's user lookups, with a directory service that turns slow."""

import asyncio
import threading
from types import SimpleNamespace

from condor_tether.condor.knobs import Settings
from condor_tether.daemon import logins
from condor_tether.linux.accounts import Account


def test_the_last_answer_stands_while_the_lookup_hangs(monkeypatch):
    responsive = threading.Event()
    monkeypatch.setattr(logins, "ACCOUNT_SECONDS", 0.5)
    monkeypatch.setattr(logins, "ACCOUNT_LIFETIME", 0)
    monkeypatch.setattr(logins.accounts, "look_up", lambda user, groups: responsive.wait() and Account(user, 2001))

    async def scene():
        daemon = logins.Logins(SimpleNamespace(settings=Settings()), None, None, None, None)
        responsive.set()
        first = await daemon.account("alice")
        responsive.clear()
        return first, *await asyncio.gather(daemon.account("alice"), daemon.account("bob"))

    try:
        assert asyncio.run(scene()) == (Account("alice", 2001), Account("alice", 2001), None)
    finally:
        responsive.set()
