"""The ends of a host's logs, for the report of a failed test."""

from __future__ import annotations

from .host import CommandTimedOut, Host, HostDown

LOGS = "/var/log/condor/{StarterLog.slot*,ShadowLog,MasterLog,TetherLog} /var/log/condor-tether/journal.jsonl"
LINES = 12
WIDTH = 300


def tails(host: Host, seconds: float) -> str:
    """The last lines of the logs that were written to in the last so many seconds."""
    recent = f"find {LOGS} -newermt '-{seconds + 1:.0f} seconds' 2>/dev/null"
    try:
        return host.run(f"{recent} | xargs -r tail -v -n {LINES} | cut -c -{WIDTH}", check=False, timeout=10).stdout
    except (HostDown, CommandTimedOut) as error:
        return str(error)
