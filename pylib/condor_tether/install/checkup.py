"""Run every check. One that cannot be made is a finding too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from ..client.channel import exchange
from ..errors import TetherError
from . import (
    condor_config,
    daemon_checks,
    firewall_checks,
    libexec,
    node_checks,
    pool_checks,
    running,
    selinux_checks,
    setting_checks,
    slot_checks,
    ssh_checks,
    starter_checks,
    wiring,
)
from .findings import OK, PROBLEM, Finding, from_message


def examine(peer: str | None) -> Iterator[Finding]:
    try:
        condor_config.files()
    except TetherError as error:
        yield from_message("config", str(error))
        return
    folder = Path(condor_config.value("TETHER_LIBEXEC") or libexec.location())
    checks: dict[str, Iterable[Finding]] = {
        "versions": node_checks.check_versions(),
        "programs": node_checks.check_programs(folder),
        "config": _check_config(folder),
        "jobs": starter_checks.check_coverage(),
        "settings": setting_checks.check_settings(),
        "pam": node_checks.check_pam(folder),
        "sshd": chain(ssh_checks.check_sshd(), ssh_checks.check_each_listener(folder)),
        "sessions": ssh_checks.check_sessions(folder),
        "selinux": selinux_checks.check_selinux(folder),
        "switch": node_checks.check_switch(),
        "daemon": _check_daemon(peer),
        "firewall": firewall_checks.check_firewall(),
        "pool": pool_checks.check_pool(),
    }
    for topic, findings in checks.items():
        try:
            yield from findings
        except (TetherError, OSError) as error:
            yield from_message(topic, str(error))
        except ImportError:
            yield Finding(PROBLEM, topic, "HTCondor's Python bindings are missing", "Install python3-condor.")


def _check_config(folder: Path) -> Iterator[Finding]:
    yield from list(wiring.check_essentials(folder)) or [
        Finding(OK, "config", "the daemon and the wrapper are wired in")
    ]
    if wiring.included():
        # The slot ads show what no file does, such as a change made with `condor_config_val -rset`.
        yield from list(wiring.check_startd()) or slot_checks.check_slots()
        yield from starter_checks.check_hooks(folder)


def _check_daemon(peer: str | None) -> Iterator[Finding]:
    status = running.daemon_status()
    if not status:
        yield _silence()
        return
    yield from daemon_checks.judge(status, condor_config.mode())
    if peer:
        if "error" in (reply := exchange("ping", host=peer)):
            raise TetherError(reply["text"])
        yield daemon_checks.judge_ping(peer, reply, status["peer_port"])


def _silence() -> Finding:
    if not running.processes("condor_master"):
        return Finding(PROBLEM, "daemon", "HTCondor is not running, and so neither is the daemon", "Start HTCondor.")
    if daemon := running.daemon_process():
        text = f"the daemon (pid {daemon.pid}) does not answer"
        return Finding(PROBLEM, "daemon", text, "Unless it has only just started, run `condor-tether setup`.")
    fix = "Run `condor-tether setup`."
    if wiring.daemon_listed():
        fix = f"Run condor_reconfig. If it stays down, see {running.log('MasterLog')}."
    return Finding(PROBLEM, "daemon", "the daemon is not running", fix)
