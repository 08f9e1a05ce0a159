"""Notice when config management takes our lines off the node.

`doctor`'s own checks say so. They cost a process, so they run only after one of the files that they read has changed.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Iterable

from ...condor import tools
from ...errors import TetherError
from ...reports.survey import UNWIRED
from ...tasks import log, offload

CHECKS = "condor_tether.install.self_check"
LOOK_EVERY, LOOK_EVERY_WHILE_UNWIRED = 15, 1
# After a problem or a failure, whose cause may be in no file.
CHECK_AGAIN_AFTER = 120


def change_times(paths: Iterable[str]) -> dict[str, int]:
    times = dict.fromkeys(paths, 0)
    for path in times:
        with contextlib.suppress(OSError):
            times[path] = os.stat(path).st_ctime_ns
    return times


class Wiring:
    problem = ""

    async def keep_checking(self) -> None:
        files: dict[str, int] = {}
        due = 0.0
        while True:
            await asyncio.sleep(LOOK_EVERY_WHILE_UNWIRED if self.problem else LOOK_EVERY)
            if time.monotonic() >= due or await offload(change_times, files) != files:
                due = time.monotonic() + CHECK_AGAIN_AFTER
                try:
                    told = await offload(tools.apart, CHECKS, {}, CHECK_AGAIN_AFTER)
                except TetherError as error:
                    files = {}
                    log.warning("cannot check whether this node is wired in: %s", error)
                else:
                    files, self.problem = told["files"], told["problem"] and f"{UNWIRED}: {told['problem']}"
                    due = due if self.problem else math.inf
