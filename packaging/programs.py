"""Usage: python3 packaging/programs.py FOLDER

Compiles the wrapper, the hooks and the PAM module into FOLDER. CC, CPPFLAGS, CFLAGS and LDFLAGS are honoured.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HOOKS = Path(__file__).resolve().parent.parent / "hooks"
FLAGS = "-std=gnu11 -O2 -Wall -Wextra -Wformat=2 -Werror -fstack-protector-strong -fstack-clash-protection"
FORTIFY = "-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2"
LINKING = "-Wl,-z,relro,-z,now,-z,noexecstack"
# Not -static-pie, which some architectures lack. The wrapper has no privilege that the job has not.
STATIC = "-static"
SHARED = "-fPIC -shared -Wl,-z,defs -lpam"
CLIENT = ("client.c", "channel.c", "wrapper.c", "hooks.c")
PROGRAMS = {"wrapper": (CLIENT, STATIC), "pam_tether.so": (("pam_tether.c",), SHARED)}
# Copies of the wrapper. During an upgrade, a link could lead to the wrapper of a release in which it was no hook.
HOOK_NAMES = ("prepare", "prepare-early", "update", "exit")

# What may be missing, a header and the flags that need it, and its package on EL and on Debian.
NEEDS = (
    ("a C compiler", "stdio.h", "", "gcc", "gcc libc6-dev"),
    ("the static C library", "stdio.h", STATIC, "--enablerepo=crb glibc-static", "libc6-dev"),
    ("PAM's headers", "security/pam_ext.h", SHARED, "pam-devel", "libpam0g-dev"),
)


def compiler_complaint(sources: list[Path], kind: str, output: Path) -> str:
    """What the compiler says if it fails, or ""."""
    theirs = " ".join(os.environ.get(name, "") for name in ("CPPFLAGS", "CFLAGS", "LDFLAGS"))
    flags = f"{FLAGS} {'' if '_FORTIFY_SOURCE' in theirs else FORTIFY} {LINKING} {theirs} {kind}"
    command = [*shlex.split(os.environ.get("CC") or "cc"), "-o", str(output), *map(str, sources), *shlex.split(flags)]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    except OSError as error:
        return f"{command[0]}: {error.strerror}\n"
    return f"{shlex.join(command)}\n{done.stdout}" if done.returncode else ""


def advice() -> str:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "try.c")
        for thing, header, kind, on_el, on_debian in NEEDS:
            source.write_text(f"#include <{header}>\nint main(void) {{ return 0; }}\n")
            if compiler_complaint([source], kind, source.with_suffix("")):
                return f"It needs {thing}. Run `dnf install {on_el}` on EL, or `apt install {on_debian}` on Debian."
    return "The compiler's message is above."


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (sources, kind) in PROGRAMS.items():
        if complaint := compiler_complaint([HOOKS / source for source in sources], kind, folder / name):
            sys.exit(f"{complaint}condor-tether: cannot compile {name}. {advice()}")
    for name in HOOK_NAMES:
        shutil.copy(folder / "wrapper", folder / name)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
