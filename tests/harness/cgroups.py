"""The harness's own part of this machine's cgroup v2 tree."""

from __future__ import annotations

import os
from pathlib import Path

from .waiting import wait_for

SUBTREE = "condor-tether-tests"


def own(name: str) -> Path:
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, mount_point, kind, *_ = line.split()
        if kind == "cgroup2":
            return Path(mount_point, SUBTREE, name)
    raise RuntimeError("the harness needs a mounted cgroup v2 tree")


def create(cgroup: Path) -> None:
    """Make the cgroup, with whatever controllers the machine hands down to our subtree."""
    if cgroup.name != SUBTREE:
        _check_ours(cgroup)
        create(cgroup.parent)
        delegate(cgroup.parent)
    cgroup.mkdir(exist_ok=True)


def delegate(cgroup: Path) -> None:
    for controller in (cgroup / "cgroup.controllers").read_text().split():
        (cgroup / "cgroup.subtree_control").write_text(f"+{controller}")


def entering(cgroup: Path) -> list[str]:
    """A command prefix that runs the rest in the cgroup, or not at all."""
    return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(cgroup / "cgroup.procs")]


def destroy(cgroup: Path) -> None:
    """Kill everything in the cgroup and remove it."""
    _check_ours(cgroup)
    if not cgroup.exists():
        return
    (cgroup / "cgroup.kill").write_text("1")
    wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), f"{cgroup} to empty")
    for directory, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(directory)


def _check_ours(cgroup: Path) -> None:
    if own("") not in cgroup.resolve().parents:
        raise ValueError(f"{cgroup} is not one of the harness's cgroups")
