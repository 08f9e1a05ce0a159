"""A real daemon's two sockets, under clients that are broken or greedy."""

import asyncio
import contextlib
import json
import os
import resource
import select
import socket
import sys
from pathlib import Path

import pytest

from condor_tether.client.channel import SOCKET_PATH, exchange
from condor_tether.daemon.api import server as local
from condor_tether.peers import server
from condor_tether.peers.links import Links
from condor_tether.peers.messages import Done, Hello, Ping, Whose, render
from condor_tether.peers.wire import Identity, Wire
from condor_tether.reports import journal
from condor_tether.tasks import Supervisor
from harness import wait_for
from kernel.real_daemon import running_daemon
from peer_fuzz import ROUNDS, Fuzzer

ALICE, BOB, PORT = 2001, 2002, 296
KEY = b"k" * 32
STATUS = b'{"v":1,"verb":"status"}\n'
HELLO = render(Hello("here", "boot", "nonce")) + b"\n"


@pytest.fixture
def daemon(_isolated_and_tidy):
    with running_daemon() as process:
        yield process


def as_user(uid):
    client = socket.socket(socket.AF_UNIX)
    os.seteuid(uid)
    try:
        client.connect(SOCKET_PATH)
    finally:
        os.seteuid(0)
    client.settimeout(30)
    return client


def as_peer(source_port=300, address="127.0.0.1"):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
    client.bind((address, source_port))
    client.settimeout(30)
    client.connect(("127.0.0.1", PORT))
    return client


def until_closed(client, data=b"", hang_up=False):
    """All that the daemon sends before it closes the connection."""
    received = b""
    with client, contextlib.suppress(ConnectionError):
        with contextlib.suppress(ConnectionError):
            client.sendall(data)
            if hang_up:
                client.shutdown(socket.SHUT_WR)
        while chunk := client.recv(65536):
            received += chunk
    return received


def ask_as_peer(make, keys=()):
    failures = []

    async def ask():
        supervisor = Supervisor(lambda name, text: failures.append(text))
        links = Links(Identity("here", "boot", keys), lambda: PORT, lambda *_: asyncio.sleep(0, True), supervisor)
        try:
            return await (await links.to("127.0.0.1")).request(make)
        finally:
            links.close_all()

    answer = asyncio.run(ask())
    assert failures == []
    return answer


def test_a_bad_local_request_gets_an_error_that_names_the_cause(daemon):
    requests = {
        STATUS[:-5]: "malformed",
        b"\xff\n": "malformed",
        b"[" * 4000 + b"\n": "malformed",
        b"x" * 1_000_000: "too-long",
        b'{"v":1,"verb":"dance"}\n': "unknown-verb",
        b'{"v":1,"verb":"why","pid":"../1"}\n': "refused",
        b'{"v":1,"verb":"session","user":"alice","connection":"127.0.0.1 1 127.0.0.1 22"}\n': "refused",
        b'{"v":1,"verb":"ping","host":"localhost"}\n': "refused",
    }
    replies = [json.loads(until_closed(as_user(ALICE), request, hang_up=True)) for request in requests]
    assert [reply["error"] for reply in replies] == list(requests.values())


def test_a_process_under_no_starter_gets_no_run(daemon):
    assert "run" not in json.loads(until_closed(as_user(ALICE), b'{"v":1,"verb":"start"}\n'))
    assert exchange("status")["runs"] == 0


def test_slow_clients_are_dropped_and_one_users_share_is_not_anothers(daemon):
    slow_peer, slow = as_peer(), [as_user(ALICE) for _ in range(local.MOST_OF_ONE_USER)]
    for client in [*slow, slow_peer]:
        client.send(b"{")
    assert until_closed(as_user(ALICE), STATUS) == b""
    assert json.loads(until_closed(as_user(BOB), STATUS))["node"] == exchange("status")["node"] == "here"
    assert {until_closed(client) for client in slow} == {b""}
    assert b'"hello"' in until_closed(slow_peer)
    assert until_closed(as_user(ALICE), STATUS)


def test_others_are_served_during_floods_on_both_sockets(daemon, start):
    connect = f"c = socket.socket(socket.AF_UNIX); c.connect('{SOCKET_PATH}'); c.close()"
    pings = f"c = socket.create_connection(('127.0.0.1', {PORT}), None, ('127.0.0.2', 300)); c.send({HELLO!r})"
    programs = [
        f"os.setuid({ALICE})\nfor n in itertools.count():\n {connect}\n if n == 3000: print(flush=True)",
        f"{pings}\nprint(flush=True)\nwhile True: c.sendall({render(Ping(1)) + bytes([10])!r} * 100)",
    ]
    floods = []
    for number, program in enumerate(programs):
        Path(f"/run/flood{number}.py").write_text(f"import itertools, os, socket\n{program}")
        floods.append(start(f"exec {sys.executable} /run/flood{number}.py")[0])
        floods[-1].stdin.write(b"\n")
        floods[-1].stdout.readline()
    for _ in range(10):
        assert json.loads(until_closed(as_user(BOB), STATUS))["node"] == exchange("status")["node"]
        assert ask_as_peer(Ping) == Done(1)
    assert [flood.poll() for flood in floods] == [None, None]
    for flood in floods:
        flood.kill()


@pytest.mark.parametrize(
    "data", [HELLO[:20] + b"\n", HELLO + b"x" * 1_000_000, HELLO + b'{"v":1,"type":"whose"}\n'], ids=len
)
def test_a_bad_peer_message_closes_only_its_connection(daemon, data):
    assert until_closed(as_peer(), data).count(b"\n") <= 1
    assert ask_as_peer(Ping) == Done(1)


def test_no_stream_of_peer_messages_breaks_the_daemon(daemon):
    answers = 0
    for seed in range(150 * ROUNDS):
        fuzzer = Fuzzer(seed, ["here", "id", "id@here"])
        lines = [fuzzer.line(Hello("here", "boot", "nonce")), *(fuzzer.line() for _ in range(8)), b""]
        answers += until_closed(as_peer(400 + seed % 600), b"\n".join(lines), hang_up=True).count(b"\n")
    assert (answers > 200 * ROUNDS, ask_as_peer(Ping), exchange("status")["alarms"]) == (True, Done(1), [])


def test_the_peer_port_is_closed_to_users_and_strangers_and_a_crowd_gives_way(daemon):
    assert until_closed(as_peer(source_port=40000), HELLO) == b""
    assert b'"done"' not in until_closed(as_peer(), HELLO.replace(b"here", b"else") + render(Ping(1)) + b"\n")
    crowd = []
    for number in range(server.MOST_FROM_ONE_ADDRESS):
        crowd.append(as_peer(400 + number))
        assert b"hello" in crowd[-1].recv(4096)
        crowd[-1].sendall(HELLO)
    assert ask_as_peer(Ping) == Done(1)
    assert until_closed(crowd[0]) == b""
    for client in crowd:
        client.close()
    assert os.system("ip route add local 10.2.2.2 dev lo") == 0  # no interface has it, so it is not the node's own
    try:
        assert until_closed(as_peer(address="10.2.2.2"), HELLO) == b""
    finally:
        os.system("ip route delete local 10.2.2.2 dev lo")


def test_both_sockets_wait_out_a_lack_of_descriptors_without_a_traceback(daemon):
    def alarms_raised():
        return {event["text"].partition(":")[0] for event in journal.read("/run/journal") if event["event"] == "alarm"}

    usual = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    with as_peer() as peer, as_user(ALICE) as user:
        assert select.select([peer], [], [], 1)[0] == []
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, usual)
        assert b"hello" in peer.recv(4096)
        assert b'"node":"here"' in until_closed(user, STATUS)
    expected = {"cannot accept a request", "cannot accept a peer's connection"}
    wait_for(lambda: alarms_raised() >= expected, "both alarms in the journal")


def test_a_connection_is_told_of_only_to_one_who_knows_both_its_ends(daemon):
    def told(*ends):
        return ask_as_peer(lambda number: Whose(number, " ".join(map(str, ends)))).finding.evidence

    with socket.create_server(("127.0.0.9", 0)) as listener, socket.create_connection(listener.getsockname()) as client:
        near, (address, port) = client.getsockname(), listener.getsockname()
        assert told(*near, address, port) == "its client on here is outside every job"
        for guess in ((*near, address, port + 1), (*near, "127.0.0.8", port), (*near, "0.0.0.0", 0)):
            assert "outside every job" not in told(*guess)


def test_with_a_key_a_stranger_and_a_replay_both_fail(_isolated_and_tidy):
    key_file = Path("/run/key")
    key_file.touch(0o600)
    key_file.write_bytes(b"# rotated last month\r\n" + KEY + b"\r\n")

    async def replay():
        reader, writer = await asyncio.open_connection(sock=as_peer())
        wire, sent, write = Wire(reader, writer, outbound=True), [], writer.write
        writer.write = lambda data: (sent.append(data), write(data))
        await wire.greet(Identity("here", "boot", (KEY,)))
        wire.send(Ping(7))
        assert await wire.receive() == Done(7)
        write(sent[-1])
        with pytest.raises(ConnectionError):
            await wire.receive()
        wire.close()
        return b"".join(sent)

    with running_daemon(str(key_file)):
        assert b'"done"' not in until_closed(as_peer(301), asyncio.run(replay()))
        for keys in ((), (b"x" * 32,)):
            with pytest.raises(ConnectionError):
                ask_as_peer(Ping, keys)
        assert ask_as_peer(Ping, (KEY,)) == Done(1)


def test_an_unusable_key_file_closes_the_port_and_says_why(_isolated_and_tidy):
    Path("/run/open-key").write_bytes(KEY)
    Path("/run/open-key").chmod(0o644)
    with running_daemon("/run/open-key"):
        assert "chmod 600" in exchange("status")["problem"]
        with pytest.raises(ConnectionError):
            ask_as_peer(Ping)
