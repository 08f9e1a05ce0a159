"""What the daemon's status says about the promise."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .. import __version__
from .findings import NOTE, OK, PROBLEM, Finding

WEAKER_TRACKING = {
    "private-cgroup2": (
        "cgroup v2 is not mounted, so the daemon uses a mount of its own: processes are tracked and ended, "
        "but those that came over ssh have no memory or CPU limit",
        "Boot with systemd.unified_cgroup_hierarchy=1.",
    ),
    "lineage": (
        "no cgroup can be made, so processes are tracked by lineage and marker: what came over ssh has no limit, "
        "and we can lose a process that detaches quickly and clears its environment",
        "Mount cgroup v2 read-write at /sys/fs/cgroup.",
    ),
}
CONTROLLERS = {"memory": "memory limit", "cpu": "CPU weight"}
ALARMS = {
    "pam-missed": (PROBLEM, "Correct any pam, sshd or selinux finding. The next login that passes PAM clears this."),
    "lead-silent": (PROBLEM, "Run doctor on the job's first node, and `condor-tether doctor THAT-NODE` here."),
    "peer-unreachable": (PROBLEM, "Run `condor-tether doctor PEER`. If that host is no worker, set TETHER_PEERS."),
    "unkillable": (PROBLEM, "`condor-tether ps` shows the process. Free what it waits for, or reboot the node."),
    "cannot-tell": (PROBLEM, "Correct what it names. Until then nothing that depends on it is ended or forgotten."),
    "act-failed": (PROBLEM, "Correct what it names. The daemon keeps trying."),
    "task-failed": (PROBLEM, "This is a bug in condor-tether. Report it, with the traceback in TetherLog."),
    "name-unresolved": (PROBLEM, "Mend the name service, or take the name out of TETHER_PEERS."),
    "annex-unknown": (PROBLEM, "`condor-tether ps` lists it as unproved. If its job is over, `condor-tether end` it."),
    "state-unsaved": (PROBLEM, "Free some space in /run; until then a restart of the daemon loses figures."),
    "journal-unwritable": (NOTE, "Free some space for TETHER_JOURNAL, or set it to another file."),
}


def judge(status: dict[str, Any], configured_mode: str) -> Iterator[Finding]:
    if status["version"] == __version__:
        yield Finding(OK, "daemon", f"pid {status['pid']} on {status['node']}")
    else:
        text = f"the daemon is version {status['version']}, but {__version__} is installed"
        yield Finding(PROBLEM, "daemon", text, "Run `condor-tether setup`, which restarts it.")
    yield _mode(status, configured_mode)
    if status.get("enforce_if"):
        text = f"only jobs for which TETHER_ENFORCE_IF is true are enforced: {status['enforce_if']}"
        yield Finding(NOTE, "mode", text, "Unset it to enforce every job.")
    yield from _cgroups(status)
    port = status["peer_port"]
    if status["listening"]:
        yield Finding(OK, "peers", f"listening on port {port}; `condor-tether doctor PEER` tries the way to another")
    else:
        fix = "Free that port, or set TETHER_PEER_PORT to another on every worker."
        yield Finding(PROBLEM, "peers", f"the daemon cannot listen on port {port}", fix)
    for alarm in status["alarms"]:
        level, fix = ALARMS.get(alarm["code"], (PROBLEM, "See the journal."))
        yield Finding(level, "alarms", f"{alarm['code']}: {alarm['text']}", fix)
    for slot in status["withheld"]:
        text = f"slot {slot['slot']} takes no job: {slot['reason']}"
        yield Finding(NOTE, "slots", text, "It returns by itself when the process is gone.")


def _mode(status: dict[str, Any], configured: str) -> Finding:
    if status["settings_errors"]:
        text = f"the daemon refused its settings and is in {status['mode']} mode: {status['settings_errors'][0]}"
        return Finding(PROBLEM, "mode", text.rstrip("."), "Run condor_reconfig once they are correct.")
    if status["mode"] != configured:
        text = f"the daemon is in {status['mode']} mode, but the configuration says {configured}"
        return Finding(PROBLEM, "mode", text, "Run condor_reconfig.")
    if status["mode"] != "enforce":
        text = "audit mode records what a job leaves behind, and ends nothing"
        return Finding(PROBLEM, "mode", text, "When the journal looks right, run `condor-tether setup --mode enforce`.")
    return Finding(OK, "mode", "enforce")


def _cgroups(status: dict[str, Any]) -> Iterator[Finding]:
    if status["tracking"] in WEAKER_TRACKING:
        yield Finding(NOTE, "cgroups", *WEAKER_TRACKING[status["tracking"]])
    elif missing := [name for name in CONTROLLERS if name not in status["controllers"]]:
        yield Finding(
            NOTE,
            "cgroups",
            f"cgroup v2 has no {' or '.join(missing)} controller here, "
            f"so what came over ssh has no {' or '.join(CONTROLLERS[name] for name in missing)}",
            "Enable it in the kernel, and delegate it to HTCondor's cgroup (Delegate=true in condor.service).",
        )
    else:
        yield Finding(OK, "cgroups", f"cgroup v2 with {', '.join(status['controllers'])}")


def judge_ping(peer: str, reply: dict[str, Any], port: int) -> Finding:
    if reply["reachable"]:
        return Finding(OK, "peers", f"{peer}: {reply['detail'] or 'its daemon answers'}")
    return Finding(
        PROBLEM,
        "peers",
        f"the daemon on {peer} cannot be reached: {reply['detail']}",
        f"Run doctor there. Open TCP port {port} between the workers, and give them the same TETHER_PEERS and keys.",
    )
