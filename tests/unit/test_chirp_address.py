"""Where the daemon connects to, when a job names its starter's Chirp port."""

import asyncio
import socket
from types import SimpleNamespace

import pytest

from condor_tether.daemon.telemetry import job_ads

CHECKED, OTHER = "127.0.0.1", "127.0.0.2"


@pytest.mark.parametrize(
    ("host", "added_to_port", "reached"),
    [(CHECKED, 0, [CHECKED]), (f"{CHECKED}%other.test", 0, [CHECKED]), (OTHER, 0, []), (CHECKED, 65536, [])],
)
def test_only_the_address_that_was_checked_is_called(monkeypatch, host, added_to_port, reached):
    def answer(reader, writer):
        called.append(writer.get_extra_info("sockname")[0])
        writer.close()

    async def send():
        async with await asyncio.start_server(answer, CHECKED, 0) as own:
            port = own.sockets[0].getsockname()[1]
            async with await asyncio.start_server(answer, OTHER, port):
                resolved = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (OTHER, port))]
                monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: resolved)
                node = SimpleNamespace(network=SimpleNamespace(is_local=CHECKED.__eq__))
                run = SimpleNamespace(chirp=f"{host} {port + added_to_port} cookie", starter=1)
                await job_ads.JobAds(node, SimpleNamespace(latest={1: run}), None)._send(run, job_ads._Outbox())

    called = []
    asyncio.run(send())
    assert called == reached
