"""Compiles the wrapper and the PAM module into the package. Everything else is declared in setup.cfg.

CC, CPPFLAGS, CFLAGS and LDFLAGS are honoured.
"""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_ext import build_ext

try:
    from setuptools.command.bdist_wheel import bdist_wheel
except ImportError:  # before setuptools 70.1
    from wheel.bdist_wheel import bdist_wheel

FLAGS = "-std=gnu11 -O2 -Wall -Wextra -Wformat=2 -Werror -fstack-protector-strong -fstack-clash-protection"
FORTIFY = "-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2"
LINKING = "-Wl,-z,relro,-z,now,-z,noexecstack"
STATIC = "-fPIE -static-pie"
SHARED = "-fPIC -shared -Wl,-z,defs -lpam"
PROGRAMS = {"wrapper": ("hooks/wrapper.c", STATIC), "pam_tether.so": ("hooks/pam_tether.c", SHARED)}

# What may be missing, a header and the flags that need it, and its package on EL and on Debian.
NEEDS = (
    ("a C compiler", "stdio.h", "", "gcc", "gcc libc6-dev"),
    ("the static C library", "stdio.h", STATIC, "--enablerepo=crb glibc-static", "libc6-dev"),
    ("PAM's headers", "security/pam_ext.h", SHARED, "pam-devel", "libpam0g-dev"),
)


def compiler_complaint(source: str, kind: str, output: str) -> str:
    """What the compiler says if it fails, or ""."""
    theirs = " ".join(os.environ.get(name, "") for name in ("CPPFLAGS", "CFLAGS", "LDFLAGS"))
    flags = f"{FLAGS} {'' if '_FORTIFY_SOURCE' in theirs else FORTIFY} {LINKING} {theirs} {kind}"
    command = [*shlex.split(os.environ.get("CC") or "cc"), "-o", output, source, *shlex.split(flags)]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    except OSError as error:
        return f"{command[0]}: {error.strerror}\n"
    return f"{shlex.join(command)}\n{done.stdout}" if done.returncode else ""


def advice() -> str:
    with tempfile.TemporaryDirectory() as folder:
        for thing, header, kind, on_el, on_debian in NEEDS:
            Path(folder, "try.c").write_text(f"#include <{header}>\nint main(void) {{ return 0; }}\n")
            if compiler_complaint(f"{folder}/try.c", kind, f"{folder}/try"):
                return f"It needs {thing}. Run `dnf install {on_el}` on EL, or `apt install {on_debian}` on Debian."
    return "The compiler's message is above."


class BuildPrograms(build_ext):
    def run(self) -> None:
        folder = Path(self.build_lib, "condor_tether/hooks")
        folder.mkdir(parents=True, exist_ok=True)
        for name, (source, kind) in PROGRAMS.items():
            if complaint := compiler_complaint(source, kind, str(folder / name)):
                raise SystemExit(f"{complaint}condor-tether: cannot compile {source}. {advice()}")


class PlatformWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """Neither program uses Python, so one wheel serves every Python 3."""
        return "py3", "none", super().get_tag()[2]


class WithPrograms(Distribution):
    def has_ext_modules(self) -> bool:
        return True


if __name__ == "__main__":
    setup(distclass=WithPrograms, cmdclass={"build_ext": BuildPrograms, "bdist_wheel": PlatformWheel})
