"""The STARTD_CRON probe: keep the daemon's attributes in the slot ads."""

import posix
import time

from .channel import exchange, switched_off

PERIOD = 2.0


def _current_ads() -> str:
    try:
        return str(exchange("slot-ads")["ads"])
    except (OSError, KeyError):
        problem = "switched off" if switched_off() else "the daemon does not answer"
        return f'TetherHealthy = false\nTetherProblem = "{problem}"\nTetherWithheldSlots = ""\n- update:true\n'


def main() -> int:
    startd = posix.getppid()
    published = ""
    while posix.getppid() == startd:
        ads = _current_ads()
        if ads != published:
            print(ads, end="", flush=True)
            published = ads
        time.sleep(PERIOD)
    return 0
