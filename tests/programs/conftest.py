"""The two C programs, as shipped and with sanitizers. These tests run only under `python -m harness.isolate`."""

import contextlib
import os
import runpy
import shutil
import subprocess
import sys

import pytest

from harness.cache import CHECKOUT
from programs.fake_daemon import RUN_DIR, FakeDaemon

HERE = CHECKOUT / "tests/programs"
BUILD = runpy.run_path(CHECKOUT / "packaging/programs.py")


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped")
    subprocess.run([sys.executable, CHECKOUT / "packaging/programs.py", folder], check=True)
    subprocess.run(["cc", "-o", folder / "login", HERE / "login.c", "-lpam", "-ldl"], check=True)
    return folder


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    """With ASan, UBSan and the clock of clock.c."""
    folder = tmp_path_factory.mktemp("sanitized")
    cc = ["cc", "-g", "-O1", "-U_FORTIFY_SOURCE", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    clock = [HERE / "clock.c", "-Wl,--wrap=poll,--wrap=clock_gettime"]
    # Without PIE, because an older ASan crashes at random where the kernel randomizes 32 bits of an address.
    for name, arguments in {
        "wrapper": ["-no-pie", *(CHECKOUT / "hooks" / source for source in BUILD["CLIENT"]), *clock],
        "pam_tether.so": ["-fPIC", "-shared", CHECKOUT / "hooks/pam_tether.c", *clock, "-lpam"],
        "login": ["-no-pie", HERE / "login.c", "-lpam", "-ldl"],
    }.items():
        subprocess.run([*cc, "-o", folder / name, *arguments], check=True)
    for name in BUILD["HOOK_NAMES"]:
        shutil.copy(folder / "wrapper", folder / name)
    return folder


@pytest.fixture(params=["shipped", "sanitized"])
def built(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def daemon():
    with contextlib.closing(FakeDaemon("socket")) as daemon:
        yield daemon


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    assert os.environ.get("TETHER_TEST_ISOLATED"), "run these with ./run-tests programs"
    monkeypatch.chdir(tmp_path)
    RUN_DIR.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", "/var/lib"], check=True)
    yield
    subprocess.run(["umount", "/var/lib"], check=True)
    shutil.rmtree(RUN_DIR)
