"""No task dies unnoticed."""

import asyncio

from condor_tether.tasks import Supervisor, within


def test_a_chore_that_dies_is_reported_and_started_again(monkeypatch):
    monkeypatch.setattr(Supervisor, "RESTART_AFTER", 0)
    reports, bugs = [], [ValueError(), KeyError()]

    async def scene():
        survived = asyncio.Event()

        async def chore():
            if bugs:
                raise bugs.pop()
            survived.set()

        Supervisor(lambda name, text: reports.append((name, text.partition(";")[0]))).keep(chore, "sweep")
        await within(30, survived.wait())

    asyncio.run(scene())
    assert reports == [("sweep", "sweep failed with KeyError"), ("sweep", "sweep failed with ValueError")]
