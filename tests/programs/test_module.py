"""pam_tether.so under the real libpam. Each login also shows that descriptors and signals are as they were."""

import contextlib
import itertools
import os
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from condor_tether.install.pam import line_for
from harness import wait_for
from programs.fake_daemon import RUN_DIR, FakeDaemon, in_pieces, mutations, waited

REFUSAL = b"refuse no job here\nend\n"
DENIED = ["said no job here", "denied"]
ADMITTED = ["admitted"]
SIZE = 16384
FOR_EVER = 10**9


@pytest.fixture
def daemon():
    with contextlib.closing(FakeDaemon("root-socket")) as daemon:
        yield daemon


def log_in(folder, user="alice", connection="10.0.0.1 40000 10.0.0.2 22", count=1, module_in=None, **environment):
    draft = Path(f"sshd.{time.monotonic_ns()}")
    draft.write_text(f"session required pam_permit.so\n{line_for(module_in or folder)}\n")
    draft.rename("sshd")
    environment = {name: str(value) for name, value in environment.items()}
    command = [folder / "login", user, connection, str(count)]
    return subprocess.check_output(command, env=environment, text=True, timeout=120).splitlines()


@pytest.mark.parametrize(("user", "status"), [("root", 0), ("alice", -signal.SIGSYS)])
def test_only_root_returns_before_any_system_call(shipped, user, status):
    Path("sshd").write_text("session required pam_permit.so\n")
    assert subprocess.run([shipped / "login", user, shipped / "pam_tether.so"]).returncode == status


def test_a_refusal_is_shown_as_it_is_and_denies(built, daemon):
    daemon.answer(b"wait\nwait\nrefuse 100%s %n sure\nend\n")
    assert log_in(built) == ["said 100%s %n sure", "denied"]
    connection = "10.0.0.1 40000 10.0.0.2 22"
    assert daemon.requests == [{"v": 1, "lines": "yes", "verb": "session", "user": "alice", "connection": connection}]


def test_variables_are_set_and_unknown_lines_passed_over(built, daemon):
    daemon.answer(b"set A=1 2=3\nlater thing\nset EMPTY=\nset A\nend\n")
    assert log_in(built) == ["has A=1 2=3", "has EMPTY=", "admitted"]


def test_any_name_reaches_the_daemon_and_a_long_one_is_cut(sanitized, daemon):
    odd = os.fsdecode(b'a"\\\n\x01\xff')
    daemon.answer(b"end\n", b"end\n")
    log_in(sanitized, odd, "")
    log_in(sanitized, "u" * 3000, "c" * 3000)
    assert [(asked["user"], asked["connection"]) for asked in daemon.requests] == [(odd, ""), ("u" * 256, "c" * 256)]


def test_a_mount_is_the_logins_alone_and_one_that_fails_costs_nothing(built, daemon, tmp_path):
    for name in ("source/inside", "target"):
        Path(name).mkdir(parents=True)
    daemon.answer(f"mount /nowhere /nothing\nmount\nmount x\nmount {tmp_path}/target {tmp_path}/source\nend\n".encode())
    # As under systemd, where a mount in a new namespace would otherwise come back.
    subprocess.run(["mount", "--bind", "--make-shared", tmp_path, tmp_path], check=True)
    try:
        assert log_in(built, AFTERWARDS=f"ls {tmp_path}/target") == ["admitted", "inside"]
        assert list((tmp_path / "target").iterdir()) == []
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("content", [None, b"", b"no library\n"], ids=["missing", "empty", "junk"])
def test_a_module_that_cannot_be_loaded_denies_nobody(shipped, daemon, tmp_path, content):
    if content is not None:
        Path("pam_tether.so").write_bytes(content)
    daemon.answer(REFUSAL)
    assert log_in(shipped, module_in=tmp_path) == ADMITTED


USELESS = {
    "cut short": b"refuse no\n",
    "cut in the last line": b"refuse no\nend",
    "end within a line": b"refuse the end\n",
    "more after the end": REFUSAL + b"set A=1\n",
    "terminal codes": b"refuse \x1b[2J\nend\n",
    "a NUL": REFUSAL + b"\0",
    "not ASCII": b"refuse \xff\nend\n",
    "an earlier release's": b'{"error": "no such verb"}\n',
    "too long": b"refuse " + b"x" * SIZE + b"\nend\n",
    "endless": itertools.repeat(REFUSAL),
}


@pytest.mark.parametrize("case", USELESS)
def test_a_useless_answer_changes_nothing(built, daemon, case):
    daemon.answer(USELESS[case])
    assert log_in(built) == ADMITTED


def test_a_socket_that_another_user_listens_on_is_not_believed(built, daemon):
    os.seteuid(65534)
    try:
        daemon.answer(REFUSAL)
    finally:
        os.seteuid(0)
    assert log_in(built) == ADMITTED


def test_a_daemon_that_hangs_up_raises_no_sigpipe(built, daemon):
    # Among so many, some hang up between the module's connect and its send.
    (RUN_DIR / "down").touch()
    os.utime(RUN_DIR / "down", (0, 0))
    daemon.answer(*[lambda connection: connection.shutdown(socket.SHUT_RDWR)] * 300)
    assert log_in(built, count=300) == ADMITTED * 300


def test_without_a_socket_nobody_waits(sanitized):
    assert (log_in(sanitized, POLL_TAKES_MS=FOR_EVER), waited()) == (ADMITTED, 0)


def test_switched_off_the_daemon_is_not_asked(built, daemon):
    (RUN_DIR / "off").touch()
    daemon.answer(REFUSAL)
    assert (log_in(built), daemon.requests) == (ADMITTED, [])


def test_a_dead_daemon_is_waited_for_only_while_it_may_be_restarting(sanitized, daemon):
    assert log_in(sanitized, POLL_TAKES_MS=FOR_EVER) == ADMITTED
    assert 0 < waited() <= 20_000
    for age in (11, -3600):  # the clock may have been set back
        os.utime(RUN_DIR / "down", (time.time() - age,) * 2)
        assert (log_in(sanitized, POLL_TAKES_MS=FOR_EVER), waited()) == (ADMITTED, 0)


def test_a_daemon_that_restarts_is_asked_again(built, daemon):
    with ThreadPoolExecutor() as executor:
        login = executor.submit(log_in, built)
        wait_for((RUN_DIR / "down").exists, "the login to find the daemon dead")
        daemon.answer(b"wait\n", REFUSAL)
        assert login.result() == DENIED


def test_a_hung_daemon_costs_only_the_first_login_five_seconds(sanitized, daemon):
    daemon.hang()
    assert [(log_in(sanitized, POLL_TAKES_MS=FOR_EVER), waited()) for _ in "12"] == [(ADMITTED, 5000), (ADMITTED, 100)]


def test_a_hung_daemons_full_backlog_holds_nobody(built, daemon):
    (RUN_DIR / "hung").touch()
    daemon.hang(backlog=0)
    assert log_in(built, count=3) == ADMITTED * 3


@pytest.mark.parametrize("interrupted", [{}, {"INTERRUPTED": 1}], ids=["in peace", "under signals"])
def test_logins_wait_their_turn_at_a_full_backlog(shipped, daemon, interrupted):
    def slowly():
        time.sleep(0.05)
        yield REFUSAL

    daemon.answer(*(slowly() for _ in range(8)), backlog=0)
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(lambda _: log_in(shipped, **interrupted), range(8))) == [DENIED] * 8


def test_a_daemon_that_only_says_wait_is_given_up_on(sanitized, daemon):
    daemon.answer(itertools.repeat(b"wait\n"))
    assert (log_in(sanitized, POLL_TAKES_MS=1000), waited()) == (ADMITTED, 20_000)


def test_an_answer_that_drips_and_never_ends_is_given_up_on(sanitized, daemon):
    def drip(connection):
        connection.sendall(REFUSAL)
        while True:
            time.sleep(0.002)
            connection.sendall(b"x")

    daemon.answer(drip)
    assert (log_in(sanitized, POLL_TAKES_MS=1000), waited()) == (ADMITTED, 20_000)


def expected(answer):
    """The protocol, stated a second time."""
    answer = re.sub(rb"\A(wait\n)*", b"", answer)
    if len(answer) >= SIZE - 1 or not re.fullmatch(rb"([ -~]*\n)*end\n", answer):
        return ADMITTED
    variables, said = {}, []
    for line in answer.decode().splitlines():
        if line.startswith("refuse "):
            said = [f"said {line[7:]}"]
            break
        if found := re.fullmatch("set ([^=]+)=(.*)", line):
            variables[found[1]] = found[2]
    return [*said, *(f"has {name}={value}" for name, value in variables.items()), "denied" if said else "admitted"]


def test_fuzzed_answers(sanitized, daemon):
    (RUN_DIR / "down").touch()
    os.utime(RUN_DIR / "down", (0, 0))  # so that an empty answer is not asked for again
    lines = [b"refuse no job\n", b"set A=1\n", b"set B=two words\n", b"mount none1 none2\n", b"wait\n", b"other\n"]
    answers = list(mutations(lines, SIZE, 2000))
    daemon.answer(*(in_pieces(answer, seed) for seed, answer in enumerate(answers)))
    printed = iter(log_in(sanitized, count=len(answers)))
    for answer in answers:
        wanted = expected(answer)
        assert list(itertools.islice(printed, len(wanted))) == wanted, answer[-200:]
    assert sum(expected(answer)[-1] == "denied" for answer in answers) > 100
