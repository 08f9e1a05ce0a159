"""What the build makes, and what it says on a machine that lacks something."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cache import CHECKOUT


def headers(program):
    return subprocess.check_output(["readelf", "-W", "--segments", "--dynamic", "--symbols", program], text=True)


def test_both_are_hardened_and_the_wrapper_is_static(shipped):
    wrapper, module = headers(shipped / "wrapper"), headers(shipped / "pam_tether.so")
    assert "INTERP" not in wrapper and "NEEDED" not in wrapper
    assert "BIND_NOW" in module
    for text in (wrapper, module):
        assert "GNU_RELRO" in text and "__stack_chk_fail" in text and " RWE " not in text


@pytest.mark.parametrize(
    ("hidden", "packages"),
    [
        ("compiler", ["dnf install gcc", "apt install gcc"]),
        ("libc.a", ["glibc-static", "apt install libc6-dev"]),
        ("headers", ["dnf install pam-devel", "apt install libpam0g-dev"]),
    ],
)
def test_what_is_missing_is_named_by_its_package(hidden, packages):
    Path("empty").mkdir()
    hide = {
        "compiler": "PATH=$PWD/empty",
        "libc.a": 'mount --bind /dev/null "$(cc -print-file-name=libc.a)"',
        "headers": "[ ! -e /usr/include/security ] || mount --bind empty /usr/include/security",
    }[hidden]
    build = [sys.executable, CHECKOUT / "packaging/programs.py", "out"]
    command = ["unshare", "--mount", "sh", "-ec", f'{hide}; exec "$@"', "sh", *build]
    done = subprocess.run(command, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)
    assert done.returncode == 1
    assert all(package in done.stderr.splitlines()[-1] for package in packages), done.stderr
