"""What a run was made on."""

import os
import platform
import subprocess
from pathlib import Path

from harness.cache import CHECKOUT

PACKAGES = "condor slurmd openssh-server python3"


def describe(cluster):
    versions = cluster.head.run(f"dpkg-query --show {PACKAGES}").stdout
    return {
        "cpu": Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip("\t :"),
        "cores": os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "kernel": platform.release(),
        "cgroup_controllers": (cluster.cgroup / "cgroup.controllers").read_text().split(),
        "packages": dict(line.split() for line in versions.splitlines()),
    }


def revision():
    command = ["git", "-C", CHECKOUT, "describe", "--always", "--dirty"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return ""
