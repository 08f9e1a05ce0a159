"""Whether this host is a worker, a submit host, both or neither, by the daemons that its master is to run."""

from __future__ import annotations

import contextlib
import functools
from typing import NamedTuple

from ..errors import TetherError
from . import tools


class Roles(NamedTuple):
    worker: bool
    submit_host: bool


@functools.cache
def of_this_host() -> Roles:
    """While the configuration cannot be read it is a worker, as that is where a command may be urgent."""
    with contextlib.suppress(TetherError):
        daemons = tools.run("condor_config_val", "-subsystem", "MASTER", "DAEMON_LIST").upper()
        return Roles(worker="STARTD" in daemons, submit_host="SCHEDD" in daemons)
    return Roles(worker=True, submit_host=False)
