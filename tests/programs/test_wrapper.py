"""The wrapper, which must start the job as it would have started, whatever the daemon does."""

import errno
import itertools
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from arbitrary import file_names
from condor_tether.condor import site_programs
from condor_tether.daemon.api import lines
from condor_tether.linux import processes
from harness import wait_for
from programs.fake_daemon import RUN_DIR, in_pieces, mutations, waited

PLAIN = b"run abc\nchain \nend\n"
JOB = ["/bin/sh", "-c", 'echo "run=$CONDOR_TETHER_RUN site=$SITE"']
SESSION = ["--ssh-session"]
SIZE = 8192


@pytest.fixture(autouse=True)
def _site(_own_folders):
    """./site is the site's wrapper, but the site's file names none."""
    script("site", 'SITE=yes exec "$@"')
    record("")


def record(wrapper):
    site_programs.record({**dict.fromkeys(site_programs.ROLES, "./hook"), "wrapper": wrapper})


def script(path, line):
    Path(path).write_text(f"#!/bin/sh\n{line}\n")
    Path(path).chmod(0o755)
    return Path(path)


def start(folder, job=JOB, by_root=False, **environment):
    environment = {name: str(value) for name, value in environment.items()}
    command = [folder / "wrapper", *job]
    if job == SESSION and not by_root:
        shutil.copy(command[0], command := "/run/wrapper")
        command = ["/usr/bin/setpriv", "--reuid", "65534", command, *job]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=120)
    assert b"Sanitizer" not in done.stderr and b"runtime error" not in done.stderr, done.stderr.decode()
    return done


def output(folder, **environment):
    return start(folder, **environment).stdout.decode().strip()


def test_the_job_gets_its_marker_and_the_sites_wrapper(built, daemon):
    Path("ad").write_text('LastRemoteHost = "a"\nAllRemoteHosts = "a,b"\n')
    Path("chirp").write_bytes(b'127.0.0.1 1 "\xff\n')
    daemon.answer(b"wait\nrun abc\nchain ./site\nend\n")
    assert output(built, _CONDOR_JOB_AD="ad", _CONDOR_CHIRP_CONFIG="chirp") == "run=abc site=yes"
    chirp = '127.0.0.1 1 "\udcff\n'
    assert daemon.requests == [{"v": 1, "lines": "yes", "verb": "start", "hint": "parallel", "chirp": chirp}]


@pytest.mark.parametrize("pids", ["", "812 830"])
def test_it_tells_what_the_starter_runs_already(built, daemon, pids):
    daemon.answer(b"run abc\nchain \nend\n")
    output(built, _CONDOR_JOB_PIDS=pids)
    assert [request["job_pids"] for request in daemon.requests] == [pids]


def test_files_that_never_end_do_not_hold_it(built, daemon):
    os.mkfifo("fifo")
    daemon.answer(PLAIN, PLAIN)
    for path in ("fifo", "/dev/zero"):
        assert output(built, _CONDOR_JOB_AD=path, _CONDOR_CHIRP_CONFIG=path) == "run=abc site="


@pytest.mark.parametrize("answer", [b"chain \nend\n", b""], ids=["daemon", "no daemon"])
def test_the_job_starts_in_the_state_that_the_starter_left(shipped, daemon, answer):
    def as_the_starter():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGCHLD])

    def seen(*wrapper):
        environment = {"LD_PRELOAD": "/no/such.so", "LD_LIBRARY_PATH": "/no/where", "ODD": "a\n\udcff", "_TL": ""}
        jobs = [
            ["/usr/bin/env"],
            ["/bin/ls", "/proc/self/fd"],
            ["/bin/grep", "-E", "^(Sig[PBIC]|ShdPnd|Umask)", "/proc/self/status"],
            ["/usr/bin/printf", "[%s]", "", "a b", "-x"],
        ]
        options = {"env": environment, "preexec_fn": as_the_starter, "stderr": subprocess.STDOUT}
        return [subprocess.check_output([*wrapper, *job], **options) for job in jobs]

    daemon.answer(*[answer] * 4)
    assert seen(shipped / "wrapper") == seen()


def test_it_runs_in_a_small_address_space(shipped, daemon):
    daemon.answer(PLAIN)
    assert subprocess.check_output(["prlimit", f"--as={4 << 20}", shipped / "wrapper", *JOB]) == b"run=abc site=\n"


USELESS = {
    "nothing": b"",
    "cut short": b"run abc\nchain ./si",
    "no end": b"run abc\nchain \n",
    "too long": b"run abc\nchain \n" + b"x" * SIZE + b"\nend\n",
    "endless": itertools.repeat(PLAIN),
    "hangs up": lambda connection: None,
}


@pytest.mark.parametrize("case", USELESS)
def test_after_a_useless_answer_the_sites_file_names_its_wrapper(built, daemon, case):
    record("./site")
    daemon.answer(USELESS[case])
    assert output(built, CONDOR_TETHER_RUN="another job's", _CONDOR_USER_JOB_WRAPPER="the job's") == "run= site=yes"


def test_a_daemon_that_hangs_up_raises_no_sigpipe(shipped, daemon):
    # Among so many, some hang up between the wrapper's connect and its send.
    daemon.answer(*[lambda connection: connection.shutdown(socket.SHUT_RDWR)] * 300)
    assert {start(shipped, ["/bin/true"]).returncode for _ in range(300)} == {0}


@pytest.mark.parametrize("content", [None, "", "wrapper ./si", "update \n"])
def test_without_the_daemon_and_a_whole_file_the_job_is_given_back(sanitized, tmp_path, content):
    site_programs.FILE.unlink() if content is None else site_programs.FILE.write_text(content)
    Path("scratch").mkdir()
    done = start(sanitized, _CONDOR_WRAPPER_ERROR_FILE=tmp_path / "scratch/error", POLL_TAKES_MS=1000)
    assert (done.returncode, done.stdout, waited()) == (126, b"", 10_000)
    assert str(site_programs.FILE) in Path("scratch/error").read_text()


def test_it_waits_for_the_sites_file(built):
    site_programs.FILE.unlink()
    with subprocess.Popen([built / "wrapper", *JOB], stdout=subprocess.PIPE) as wrapper:
        wait_for(lambda: processes.look(wrapper.pid).state == "S", "the wrapper to wait")
        record("./site")
        assert wrapper.stdout.read() == b"run= site=yes\n"


def test_arbitrary_paths_of_the_sites_programs(built):
    for name in file_names(50, b"wrapper "):
        if b"\n" not in name:
            path = os.fsdecode(b"./x" + name)
            record(str(script(path, 'SITE=yes exec "$@"').absolute()))
            assert output(built) == "run= site=yes"


@pytest.mark.parametrize(("age", "requests"), [(0, 3), (60, 1), (-60, 1)])
@pytest.mark.parametrize("arguments", [JOB, SESSION])
def test_it_waits_out_a_restart_and_no_longer_outage(built, daemon, arguments, age, requests):
    (RUN_DIR / "lock").touch()
    os.utime(RUN_DIR / "lock", (time.time() - age,) * 2)
    daemon.answer(b"", b"", PLAIN)
    assert start(built, arguments, CONDOR_TETHER_RUN="abc").returncode == 0
    assert len(daemon.requests) == (0 if age and arguments == SESSION else requests)


def test_the_time_that_a_daemon_has_worked_before_it_dies_is_no_hang_and_no_outage(sanitized, daemon):
    (RUN_DIR / "lock").touch()
    daemon.answer(*[lines.WAIT] * 3, PLAIN)
    start(sanitized, SESSION, CONDOR_TETHER_RUN="abc", POLL_TAKES_MS=4000)
    assert [request["marker"] for request in daemon.requests] == ["abc"] * 4


@pytest.mark.parametrize("reply", [{}, {"error": "refused"}])
@pytest.mark.parametrize("arguments", [JOB, SESSION])
def test_an_answer_with_nothing_in_it_is_whole(built, daemon, arguments, reply):
    (RUN_DIR / "lock").touch()
    daemon.answer(lines.encode(reply), PLAIN)
    assert start(built, arguments, CONDOR_TETHER_RUN="abc").returncode == 0
    assert len(daemon.requests) == 1


@pytest.mark.parametrize(
    ("names", "ticket"), [([], ""), (["_a"], "a@n1"), (["_a", ""], ""), (["_a", "_b"], "")], ids=lambda it: f"{it}"
)
def test_a_session_has_a_ticket_only_if_just_one_has_come(built, daemon, names, ticket):
    (RUN_DIR / "lock").touch()
    daemon.answer(PLAIN)
    start(built, SESSION, **{f"CONDOR_TETHER_TICKET{name}": name and f"{name[1]}@n1" for name in names})
    assert [(request["marker"], request["ticket"]) for request in daemon.requests] == [("", ticket)]


def test_roots_session_waits_for_nothing_and_nobodys_for_a_hung_daemon(built, daemon):
    (RUN_DIR / "lock").touch()
    daemon.answer(PLAIN)
    start(built, SESSION, by_root=True)
    (RUN_DIR / "hung").touch()
    start(built, SESSION)
    assert daemon.requests == []


def test_another_jobs_tickets_are_not_passed_on(built, daemon):
    daemon.answer(PLAIN)
    others = {"CONDOR_TETHER_TICKET_a": "a@n1", "KEPT": "yes", "CONDOR_TETHER_TICKET": ""}
    assert start(built, ["/usr/bin/env"], **others).stdout.split() == [b"KEPT=yes", b"CONDOR_TETHER_RUN=abc"]


def test_switched_off_the_daemon_is_not_asked(built, daemon):
    (RUN_DIR / "off").touch()
    daemon.answer(PLAIN)
    assert (output(built), daemon.requests) == ("run= site=", [])


def test_a_hung_daemon_is_given_up_on(sanitized, daemon):
    (RUN_DIR / "lock").touch()
    daemon.hang()
    assert (output(sanitized, POLL_TAKES_MS=10**9), waited()) == ("run= site=", 5000)


def test_a_daemon_that_only_says_wait_is_given_up_on(sanitized, daemon):
    daemon.answer(itertools.repeat(b"wait\n"))
    assert output(sanitized, POLL_TAKES_MS=4000) == "run= site="
    assert 3_600_000 <= waited() <= 3_630_000


def test_it_never_chains_itself(built, daemon):
    Path("link").symlink_to(built / "wrapper")
    daemon.answer(b"run abc\nchain ./link\nend\n")
    assert (output(built), len(daemon.requests)) == ("run=abc site=", 1)


def test_a_missing_site_wrapper_is_told_to_the_starter_and_nothing_of_the_job_to_anyone(built, tmp_path):
    names = ["input", ".job.ad", "folder/file"]
    Path("scratch/folder").mkdir(parents=True)
    for name in names:
        Path("scratch", name).write_text("secret")
    Path("scratch").chmod(0o700)
    record("./missing")

    def readable_by_bob():
        paths = ["error", *names, *(path.relative_to("scratch") for path in Path("scratch").glob("*/input"))]
        return subprocess.run(["cat", *paths], cwd="scratch", user=2002, group=2002, capture_output=True).stdout

    sshd = ["/usr/sbin/sshd", "-i", "-e", "-f", f"{tmp_path}/scratch/.condor_ssh_to_job_1/sshd_config"]
    assert start(built, sshd, _CONDOR_WRAPPER_ERROR_FILE=tmp_path / "scratch/error").returncode == 127
    assert sorted(os.listdir("scratch")) == [".job.ad", "folder", "input"]
    assert start(built, ["/bin/true"], _CONDOR_WRAPPER_ERROR_FILE=tmp_path / "scratch/error").returncode == 127
    assert readable_by_bob() == b"cannot execute ./missing: No such file or directory\n"


@pytest.mark.parametrize(
    ("chain", "program", "status", "error", "culprit"),
    [
        ("", "./missing", 127, errno.ENOENT, "job"),
        ("", "/dev/null", 126, errno.EACCES, "job"),
        ("./no-interpreter", "/bin/true", 127, errno.ENOENT, "site"),
    ],
)
def test_a_program_that_cannot_start_is_reported(built, daemon, chain, program, status, error, culprit):
    script("no-interpreter", "").write_text("#!/no/such\n" + "x" * 1000)
    os.chmod(".", 0o755)
    first = f"run abc\nchain {chain}\nend\n".encode()
    daemon.answer(first, b"told yes\nend\n", first, b"")
    told = start(built, [program], _CONDOR_WRAPPER_ERROR_FILE=os.path.abspath("error"))
    assert (told.returncode, told.stderr, Path("error").exists()) == (status, b"", False)
    assert [daemon.requests[1][key] for key in ("verb", "errno", "culprit")] == ["failed", str(error), culprit]
    alone = start(built, [program], _CONDOR_WRAPPER_ERROR_FILE=os.path.abspath("error"))
    assert (alone.returncode, Path("error").exists()) == (status, True)
    assert f"cannot execute {chain or program}: {os.strerror(error)}" in alone.stderr.decode()


def test_fuzzed_answers(sanitized, daemon):
    answers = list(mutations([b"run abc\n", b"run \n", b"chain \n", b"wait\n", b"other\n"], SIZE, 400))
    # A damaged "chain" line would have the job replaced, and the failure reported on a second connection.
    answers = [answer for answer in answers if not re.search(rb"chain [^\n]", answer)]
    daemon.answer(*(in_pieces(answer, seed) for seed, answer in enumerate(answers)))
    marked = 0
    for answer in answers:
        text = re.sub(rb"\A(wait\n)*", b"", answer)
        whole = len(text) < SIZE - 1 and b"\nend\n" in (text := text.partition(b"\0")[0])
        run = re.search(rb"(?m)^run (.*)\n", text) if whole else None
        marked += bool(run)
        done = start(sanitized, [shutil.which("printenv"), "CONDOR_TETHER_RUN"])
        assert (done.returncode, done.stdout) == ((0, run[1] + b"\n") if run else (1, b"")), answer[-200:]
    assert marked > 50
