"""The hooks, which must run the site's own and hold no job, whatever the daemon does."""

import contextlib
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from condor_tether.condor import chirp, site_programs
from condor_tether.daemon.api import lines
from programs.fake_daemon import RUN_DIR, in_pieces, mutations, waited

AD = b'ClusterId = 1\nEnvironment = "' + b"x" * 200_000 + b'"\n'  # more than a pipe holds
SIZE = 8192


@pytest.fixture(autouse=True)
def _site(_own_folders):
    """./site is a hook of the site's, but the site's file names none."""
    Path("site").write_text('#!/bin/sh\necho "site $* $(wc -c) $KEPT"; exit 7\n')
    Path("site").chmod(0o755)
    record()


def record(**programs):
    site_programs.record({**dict.fromkeys(site_programs.ROLES, ""), **programs})


def run(hook, *arguments, ad=AD, **environment):
    """Its status and output. Writing the ad fails if a prepare hook has not read it."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([hook, *arguments], env=environment, **pipes) as process:
        if "prepare" in Path(hook).name:
            process.stdin.write(ad)
            ad = None
        output, errors = process.communicate(ad, timeout=120)
    assert b"Sanitizer" not in errors and b"runtime error" not in errors, errors.decode()
    return process.returncode, (output + errors).decode()


def sent_back(reason):
    return 0, f'HookStatusCode = 300\nHookStatusMessage = "{reason}"\n'


@pytest.mark.parametrize("role", ["prepare", "update", "exit"])
def test_the_sites_hook_runs_with_and_without_the_daemon(built, daemon, role):
    as_the_site = (7, f"site evict {len(AD)} yes\n")
    daemon.answer(b"wait\nchain ./site\nend\n", b"chain \nend\n", b"chain ./other\n", b"end\n")
    assert run(built / role, "evict", KEPT="yes") == as_the_site
    record(**{role: "./site"})
    assert run(built / role) == (0, "")
    for _ in ("cut short", "empty"):
        assert run(built / role, "evict", KEPT="yes") == as_the_site
    (RUN_DIR / "off").touch()
    assert run(built / role, "evict", KEPT="yes") == as_the_site
    assert daemon.requests == [{"v": 1, "lines": "yes", "verb": role}] * 4


def test_the_update_hook_does_not_wait_for_an_ad_that_an_exiting_starter_never_sends(built):
    with subprocess.Popen([built / "update"], env={}, stdin=subprocess.PIPE) as hook:
        assert hook.wait(120) == 0


def test_a_hook_of_the_sites_that_cannot_start_is_named(built):
    record(exit="./missing")
    said = "condor-tether: cannot execute the site's exit hook ./missing: No such file or directory\n"
    assert run(built / "exit", ad=b"") == (1, said)


def test_none_runs_itself_or_a_hook_that_the_starter_runs(built, daemon):
    Path("link").symlink_to(built / "prepare")
    daemon.answer(*(lines.encode({"chain": path}) for path in (built / "prepare", "./link", "./site", "./site")))
    assert [run(built / name) for name in ("prepare", "prepare", "prepare-early")] == [(0, "")] * 3
    assert run(built / "exit", "--post-cmd", ad=b"") == (0, "")
    assert [request["verb"] for request in daemon.requests] == ["prepare"] * 3 + ["exit"]


def test_the_first_argument_does_not_choose_the_role(built, daemon):
    daemon.answer(b"chain \nend\n")
    assert subprocess.check_output(["update", "/bin/echo", "job"], executable=built / "wrapper") == b"job\n"


@pytest.mark.parametrize("name", ["prepare", "prepare-early"])
def test_a_refusal_sends_the_job_back_and_stays_text(built, daemon, name):
    daemon.answer(lines.encode({"chain": "./site", "refuse": 'a "b" \\ \x1b\udcff\nCmd = 1'}))
    assert run(built / name, ad=b"") == sent_back("a ?b? ? ???Cmd = 1")


@pytest.mark.parametrize("told_by", ["daemon", "file"])
def test_prepare_checks_the_sites_programs_as_a_starter_would(built, daemon, told_by):
    Path("open").mkdir()
    Path("open").chmod(0o777)
    os.link("site", "open/site")
    Path("loose").touch()
    Path("loose").chmod(0o777)
    missing, loose = "cannot be executed on this node", "or its folder is writable by everyone"
    cases = [
        ("wrapper", "./missing", AD, missing),
        ("wrapper", "./missing", AD + b"wantDocker = true\n", ""),
        ("wrapper", "./missing", b"WantContainer = true\n" + AD, ""),
        ("wrapper", "./loose", AD, ""),
        ("update", "./missing", b"WantDocker = true\n", missing),
        ("update", "./loose", AD, loose),
        ("exit", "open/site", AD, loose),
        ("exit", "./site", AD, ""),
    ]
    if told_by == "daemon":
        daemon.answer(*(lines.encode({"chain": "", role: path}) for role, path, _, _ in cases))
    for role, path, ad, fault in cases:
        if told_by == "file":
            record(**{role: path})
        expected = sent_back(f"the site's {role} program {path} {fault}") if fault else (0, "")
        assert run(built / "prepare", ad=ad) == expected


def test_without_the_daemon_and_the_sites_file_only_prepare_sends_the_job_back(sanitized):
    site_programs.FILE.unlink()
    reason = f"the site's wrapper and hooks are not known: cannot read {site_programs.FILE}"
    assert (run(sanitized / "prepare", ad=b"", POLL_TAKES_MS="1000"), waited()) == (sent_back(reason), 10_000)
    assert (run(sanitized / "update", POLL_TAKES_MS="1000"), waited()) == ((0, ""), 10_000)


def test_a_hung_daemon_is_given_up_on(sanitized, daemon):
    (RUN_DIR / "lock").touch()
    daemon.hang()
    assert (run(sanitized / "prepare", POLL_TAKES_MS="999999"), waited()) == ((0, ""), 5000)


@contextlib.contextmanager
def chirp_port(host="127.0.0.1"):
    """A starter's, which the file ./chirp names."""
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
        server.settimeout(60)
        Path("chirp").write_text(f"{host} {server.getsockname()[1]} secret\n")
        yield server


def heard(server):
    with server.accept()[0] as connection, connection.makefile("rb") as requests:
        return [connection.sendall(b"0\n") or line for line in requests]


@pytest.mark.parametrize(("role", "host"), [("update", "127.0.0.1"), ("exit", "::1")])
def test_the_figures_reach_the_starter_also_with_no_output_open(built, daemon, role, host):
    figures = chirp.requests({"ChirpA": "1", "ChirpB": '"a b\\"'})
    daemon.answer(lines.encode({"chain": "", "chirp": figures}))
    with chirp_port(host) as server, ThreadPoolExecutor() as pool:
        requests = pool.submit(heard, server)
        assert run("/bin/sh", "-c", f"exec {built / role} >&- 2>&-", _CONDOR_CHIRP_CONFIG="chirp") == (0, "")
    assert requests.result() == [
        b"cookie secret\n",
        b"set_job_attr_delayed ChirpA 1\n",
        b'set_job_attr_delayed ChirpB "a\\ b\\\\"\n',
    ]


def test_a_starter_that_is_silent_or_cannot_be_found_costs_only_the_figures(sanitized, daemon):
    configs = ["", "127.0.0.1", "127.0.0.1 0 secret", "x" * 1000, "x 1 " + "%n" * 1000]
    daemon.answer(*[b"chain ./site\nchirp a\nend\n"] * (len(configs) + 1))
    with chirp_port():
        assert run(sanitized / "update", _CONDOR_CHIRP_CONFIG="chirp", POLL_TAKES_MS="1")[0] == 7
    for config in configs:
        Path("chirp").write_text(config)
        assert run(sanitized / "update", _CONDOR_CHIRP_CONFIG="chirp")[0] == 7


def test_the_answers_of_0_2_0_are_understood(built, daemon):
    """Its daemon runs until the end of an upgrade."""
    daemon.answer(b"chain \ndisplaced {'update': './site'}\nend\n", b"chain ./site\nattributes {'ChirpA': '1'}\nend\n")
    assert (run(built / "prepare"), run(built / "update")[0]) == ((0, ""), 7)


@pytest.mark.parametrize("role", ["prepare", "update"])
def test_fuzzed_answers(sanitized, daemon, role):
    parts = [b"chain \n", b"refuse no\n", b"update ./missing\n", b"chirp a\n", b"chirp \n", b"wait\n"]
    answers = [answer for answer in mutations(parts, SIZE, 150) if not re.search(rb"chain [^\n]", answer)]
    daemon.answer(*(in_pieces(answer, seed) for seed, answer in enumerate(answers)))
    Path("chirp").write_text("127.0.0.1 0 " + "x" * 1000)
    outcomes = [run(sanitized / role, ad=b"", _CONDOR_CHIRP_CONFIG="chirp") for _ in answers]
    assert {status for status, _ in outcomes} == {0}
    said = [output for _, output in outcomes if output]
    assert all(re.fullmatch(sent_back(r"[ !#-\[\]-~]*")[1], output) for output in said)
    assert len(said) > 10 if role == "prepare" else not said
