"""Those of `doctor`'s checks that the daemon has made of its own node: whether our lines are still in its files."""

from __future__ import annotations

from itertools import chain

from ..condor import tools
from ..daemon.telemetry.wiring import change_times
from ..errors import TetherError
from . import condor_config, libexec, pam, ssh_checks, ssh_config, wiring
from .findings import PROBLEM


def _check() -> dict[str, object]:
    """The first problem, and the files that the answer depends on, as they were before it."""
    files = [*condor_config.files(), *pam.SshdStack().file.parent.glob("*"), ssh_config.SSHRC, ssh_config.DECLINED]
    files += [ssh_config.CLIENT, ssh_config.DROP_IN, *(line.file for line in ssh_config.server_lines())]
    times = change_times(str(path) for file in files for path in (file, file.parent))
    folder = libexec.in_use()
    checks = wiring.check_essentials(folder), ssh_checks.check_pam(folder), ssh_checks.check_session_lines(folder)
    try:
        return {"files": times, "problem": next((it.text for it in chain(*checks) if it.level == PROBLEM), "")}
    except TetherError as error:
        return {"files": times, "problem": str(error)}


if __name__ == "__main__":
    tools.answer(_check)
