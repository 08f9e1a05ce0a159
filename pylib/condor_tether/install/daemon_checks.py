"""Whether the daemon runs and is well, and whether the pool lets it ask what it needs. Root has its tokens."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import __version__
from ..client.channel import exchange
from ..condor import collector, config, roster, schedd
from ..errors import TetherError
from ..text import count
from . import condor_config, running
from .findings import NOTE, OK, PROBLEM, Finding

MOST_SCHEDDS, AT_ONCE = 32, 8
LEAK = "processes stay if their job's first node is lost"
WEAKER_TRACKING = {
    "private-cgroup2": (
        "cgroup v2 is not mounted, so the daemon uses a mount of its own: ranks over ssh have no memory or CPU limit",
        "Boot with systemd.unified_cgroup_hierarchy=1.",
    ),
    "lineage": (
        "no cgroup can be made, so processes are tracked by lineage and marker: a rank over ssh has no limit, "
        "and is lost if it detaches quickly and clears its environment",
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


def check_daemon(peer: str | None) -> Iterator[Finding]:
    if not (status := running.daemon_status()):
        yield Finding(PROBLEM, "daemon", *_why_silent())
        return
    yield from judge(status, condor_config.mode())
    if peer:
        yield _try_peer(peer, status["peer_port"])


def _why_silent() -> tuple[str, str]:
    if not running.processes("condor_master"):
        return "HTCondor is not running, and so neither is the daemon", "Start HTCondor."
    if daemon := running.daemon_process():
        return f"the daemon (pid {daemon.pid}) does not answer", "Unless it is new, run `condor-tether setup`."
    return "the daemon is not running", f"Run `condor-tether setup`. If it stays down, see {running.log('MasterLog')}."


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
    yield _cgroups(status)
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


def _cgroups(status: dict[str, Any]) -> Finding:
    if status["tracking"] in WEAKER_TRACKING:
        return Finding(NOTE, "cgroups", *WEAKER_TRACKING[status["tracking"]])
    if lost := [limit for name, limit in CONTROLLERS.items() if name not in status["controllers"]]:
        text = f"cgroup v2 lacks a controller here, so ranks over ssh have no {' or '.join(lost)}"
        return Finding(NOTE, "cgroups", text, "Enable it in the kernel, and set Delegate=true in condor.service.")
    return Finding(OK, "cgroups", f"cgroup v2 with {', '.join(status['controllers'])}")


def _try_peer(peer: str, port: int) -> Finding:
    if "error" in (reply := exchange("ping", host=peer)):
        raise TetherError(reply["text"])
    if reply["reachable"]:
        return Finding(OK, "peers", f"{peer}: {reply['detail']}")
    fix = f"Run doctor there. Open TCP port {port} between the workers, and give them the same TETHER_PEERS and keys."
    return Finding(PROBLEM, "peers", f"the daemon on {peer} cannot be reached: {reply['detail']}", fix)


def check_pool() -> Iterator[Finding]:
    loaded = config.load()
    try:
        schedds = collector.schedds()
    except TetherError as error:
        yield _refused("the collector", LEAK if loaded.settings.peers else "no other worker's login is traced", error)
        return
    tried = sorted(schedds)[:MOST_SCHEDDS]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        tries = {name: threads.submit(schedd.try_asking, name, schedds[name]) for name in tried}
    problems = [_refused(name, LEAK, why) for name, it in tries.items() if (why := it.exception())]
    yield from problems or [Finding(OK, "pool", f"the collector and {count(len(tried), 'schedd')} can be asked")]
    if len(schedds) > len(tried):
        text = f"only {len(tried)} of the {len(schedds)} schedds were tried"
        yield Finding(NOTE, "pool", text, "Try another with `condor_ping -type schedd -name NAME READ`.")
    yield from _check_reports(loaded)


def _check_reports(loaded: config.Config) -> Iterator[Finding]:
    """What `explain`, `audit` and `ps` on a submit host depend on."""
    known = roster.take(roster.Wanted())
    for note in known.notes:
        yield Finding(NOTE, "pool", note.rstrip("."), "Start it, or take it out of COLLECTOR_HOST.")
    if loaded.node not in known.workers and not collector.allows("UPDATE_STARTD_AD"):
        text = "the collector takes no slot ad from this worker, so no report of the pool has or misses it"
        yield Finding(PROBLEM, "pool", text, "Give this worker ADVERTISE_STARTD authorization, also in its token.")
    elif not loaded.settings.story_days:
        text = "TETHER_STORY_DAYS is 0, so every report of the pool names this worker as missing"
        yield Finding(NOTE, "pool", text, "Unset it, if `explain`, `audit` and `ps` are to work on submit hosts.")


def _refused(where: str, cost: str, error: BaseException) -> Finding:
    fix = f"Give this worker READ authorization at {where}, also in its token, and open HTCondor's port there to it."
    return Finding(PROBLEM, "pool", f"{where} cannot be asked, so {cost}: {str(error).rstrip('.')}", fix)
