"""What one user's questions can make a real daemon hold."""

import json
import os
import pwd
from contextlib import ExitStack

from condor_tether.reports import journal
from kernel.real_daemon import running_daemon
from kernel.test_daemon_sockets import as_user, until_closed

GREEDY, OTHER = pwd.getpwnam("daemon"), pwd.getpwnam("bin")
EVENTS = b'{"v":1,"verb":"journal","job":"7"}\n'


def lines(account, number):
    line = {"v": 1, "event": "login", "job": "7.0", "owner": account.pw_name, "evidence": "x" * 10_000}
    return [journal.line_of({**line, "time": time}) for time in range(number)]


def test_an_answer_is_bounded_and_unread_ones_cost_only_their_user(_isolated_and_tidy):
    journal.append("/run/journal", 1 << 30, lines(OTHER, 100) + lines(GREEDY, 1000))
    try:
        with running_daemon(), ExitStack() as unread:
            waiting = [unread.enter_context(as_user(GREEDY.pw_uid)).makefile("rwb") for _ in range(6)]
            for each in waiting:
                unread.enter_context(each).write(EVENTS)
                each.flush()
                while each.peek(1).startswith(b'{"pending"'):
                    each.readline()
            assert "yet to read" in answer_to(GREEDY)["text"]
            hers = answer_to(OTHER)
            assert (len(hers["lines"].splitlines()), hers["next"]) == (100, "")
            first = waiting[0].readline()
            assert journal.PAGE_BYTES <= len(first) < 1.1 * journal.PAGE_BYTES
            assert json.loads(first)["next"]
    finally:
        os.unlink("/run/journal")


def answer_to(account):
    return json.loads(until_closed(as_user(account.pw_uid), EVENTS).splitlines()[-1])
