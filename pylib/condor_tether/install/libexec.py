"""Our own files on a worker: the folder of programs that HTCondor and PAM run, and the folder that each job mounts.

The RPM and the Debian package ship the programs. After `pip install`, setup copies them from the package's data,
because a job's user must be able to run them wherever pip put the package, and under whatever umask.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

from ..errors import TetherError
from . import condor_config
from .edits import Edit, applied, edits_for

PACKAGED = Path("/usr/libexec/condor/tether")
LOCAL = Path("/usr/local/libexec/condor-tether")
MODULE = "pam_tether.so"
# The names of the job's client. A starter keeps their paths for as long as it lives.
STARTERS_NEED = ("exit", "prepare", "prepare-early", "update", "wrapper")
PROGRAMS = ("daemon", MODULE, "probe", *STARTERS_NEED)
# ssh_config includes this empty folder, over which HTCondor mounts a private one for each job. There the wrapper makes
# a link to the file that sends the job's ticket.
JOB_FOLDER = Path("/var/lib/condor-tether/job-ssh")
TICKET_FILE = JOB_FOLDER.with_name("ticket.conf")
RETIRED = ("login", "pam-session")  # what an earlier release put there
PACKAGE = Path(__file__).resolve().parent.parent
NOBODY = 65534


def location() -> Path:
    return PACKAGED if (PACKAGED / "daemon").exists() else LOCAL


def in_use() -> Path:
    return Path(condor_config.value("TETHER_LIBEXEC") or location())


def edits(folder: Path) -> list[Edit]:
    if folder == PACKAGED:
        return []
    if not (PACKAGE / "hooks" / MODULE).is_file():
        raise TetherError(f"{PACKAGE} has no hooks. Install a package or the wheel; setup cannot run from a checkout.")
    files = {name: ((PACKAGE / "hooks" / name).read_bytes(), 0o755) for name in PROGRAMS}
    # The digest makes any change to the package a change to this folder, after which the daemon is restarted.
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))).hexdigest()
    head = os.fsencode(f"#!{sys.executable} -I\n# For the package with the digest {digest[:16]}.\n")
    files["daemon"] = (head + files["daemon"][0].partition(b"\n")[2], 0o755)
    files["tether.conf"] = ((PACKAGE / "config/tether.conf").read_bytes(), 0o644)
    new = [edit for name, (content, mode) in files.items() for edit in edits_for(folder / name, content, mode)]
    return new + [Edit(it, it.read_bytes(), None, 0o755) for name in RETIRED if (it := folder / name).exists()]


def prepare(folder: Path) -> None:
    """Label the programs, and see that the daemon's interpreter has its modules."""
    imports = "import psutil, pyroute2, condor_tether.condor.bindings"
    if complaint := _failure([sys.executable, "-I", "-c", imports]):
        raise TetherError(
            f"`{sys.executable} -I` could not run the daemon: {complaint}. "
            "Install condor-tether, psutil, pyroute2 and HTCondor's bindings for that interpreter, not for one user."
        )
    # A new file takes its folder's SELinux label. `doctor` tells if this fails.
    if restorecon := shutil.which("restorecon", path="/usr/sbin:/sbin"):
        _failure([restorecon, "-R", str(folder)])


def tidy(folder: Path) -> None:
    """The hooks of 0.2.0 import from this folder, so it stays for as long as a failure would put them back."""
    if folder == LOCAL:
        shutil.rmtree(folder / "lib", ignore_errors=True)


def problem(folder: Path) -> str:
    """Why these programs cannot be relied on, or ""."""
    if missing := [name for name in (*PROGRAMS, "tether.conf") if not (folder / name).is_file()]:
        return f"{folder} lacks {', '.join(missing)}"
    for path in (folder, PACKAGE, Path(sys.executable)):
        if loose := changeable_by_others(path):
            return f"root would run {path}, but a user other than root can change {loose}"
    # Without arguments the wrapper only prints its usage.
    if "usage: wrapper" not in (complaint := _failure([str(folder / "wrapper")], user=NOBODY)):
        return f"a job's user cannot run {folder}/wrapper: {complaint}"
    if closed := [name for name in (*STARTERS_NEED, "probe") if ~(folder / name).stat().st_mode & 0o005]:
        return f"a job's user cannot run {folder / closed[0]}"
    # In a process of its own, because a damaged library can crash what loads it.
    load = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).pam_sm_open_session"
    if complaint := _failure([sys.executable, "-BIS", "-c", load, str(folder / MODULE)]):
        return f"sshd cannot load {folder / MODULE}: {complaint}"
    return ""


def changeable_by_others(top: Path) -> Path | None:
    """A file or folder through which anyone but root could change what is at or below `top`.

    The group's bits count whichever group it is. They also show what an ACL grants.
    """
    below = [Path(folder, name) for folder, folders, files in os.walk(top) for name in folders + files]
    code = {path.resolve() for path in (top, *below)}
    above = {parent.resolve() for path in (top, *code) for parent in path.parents} - code
    for path in sorted(code | above):
        with contextlib.suppress(FileNotFoundError):  # Python may be compiling a module
            status = path.stat()
            sticky = path in above and status.st_mode & stat.S_ISVTX
            if status.st_uid != 0 or (status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not sticky):
                return path
    return None


def _failure(command: list[str], user: int | None = None) -> str:
    """The last line that a failing command printed, or "" if it succeeds."""
    try:
        done = subprocess.run(command, capture_output=True, cwd="/", user=user, group=user, umask=0o022, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    lines = os.fsdecode(done.stdout + done.stderr).strip().splitlines() or [f"exit status {done.returncode}"]
    return lines[-1] if done.returncode else ""


def remove(folder: Path, starters_live: bool) -> None:
    if starters_live:
        for name in {*PROGRAMS, "tether.conf"} - {*STARTERS_NEED}:
            (folder / name).unlink(missing_ok=True)
    elif folder.exists():
        shutil.rmtree(folder)


def has_job_folder() -> bool:
    modes = {JOB_FOLDER.parent: 0o755, JOB_FOLDER: 0o755, TICKET_FILE: 0o644}
    return all(it.exists() and (it.stat().st_uid, it.stat().st_mode & 0o777) == (0, modes[it]) for it in modes)


def make_job_folder() -> None:
    # As an edit, because ssh fails on a file that it cannot read: this one must appear with its mode.
    with applied(edits_for(TICKET_FILE, b"SendEnv CONDOR_TETHER_TICKET_*\n", 0o644)):
        for folder in (JOB_FOLDER.parent, JOB_FOLDER):
            folder.mkdir(0o755, exist_ok=True)
            os.chown(folder, 0, 0)
            folder.chmod(0o755)
        os.chown(TICKET_FILE, 0, 0)


def remove_job_folder() -> None:
    TICKET_FILE.unlink(missing_ok=True)
    for folder in (JOB_FOLDER, JOB_FOLDER.parent):
        with contextlib.suppress(OSError):  # the upper one may hold the off switch
            folder.rmdir()
