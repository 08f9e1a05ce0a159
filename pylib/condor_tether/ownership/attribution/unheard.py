"""A connection that is nobody's, and whose sessions do not reach us. What they start is reported, and never ended.

That is so for a user with a `~/.ssh/rc`, after `setup --no-sessions`, and while the daemon is down or off.
"""

from __future__ import annotations

from ...handles import Holding
from ..ending import suspects
from ..model.actions import AskSource, FindLoose
from ..model.arrivals import Login
from ..model.facts import About, Finding, Question, Unknown
from ..model.node import Node
from ..model.records import LONG_AGO
from . import origins, placing

FIRST_PAUSE, LONGEST_PAUSE = 1, 10
# A session can begin a little after its job has ended.
SLACK = 2


async def watch(node: Node, login: Login, finding: Finding) -> None:
    since, looked_at = node.deaf_since if login.seen.predates_us else -LONG_AGO, -LONG_AGO if login.found else node.now
    candidates, was_closed = [finding.origin], False
    while not was_closed:
        await node.join(login.end, node.now + min(max(node.now - login.since, FIRST_PAUSE), LONGEST_PAUSE))
        was_closed, was_deaf, began = login.closed, node.deaf_until > looked_at, node.now
        if login.heard and not was_deaf:
            continue
        since = max(since, node.deaf_since) if login.heard else since
        if isinstance(started := await node.answer(FindLoose(login.lineage, _accounted_for(node, login))), Unknown):
            continue
        looked_at, loose = began, {pid: time for pid, time in started.items() if time >= since}
        if not loose or (login.heard and not was_deaf):
            continue
        question = Question(About.JOBS, is_transport=finding.shared, seconds=node.now - min(loose.values()) + SLACK)
        asked = AskSource(login.seen.connection, login.user.uid, question)
        told = None if login.closed else await origins.ask(node, asked)
        if isinstance(told, Finding) and told.senders:
            candidates = [sender.origin for sender in told.senders]
        if jobs := placing.attempts_of(node, login, finding, candidates):
            why = f"{login.evidence}, and its sessions were not announced"
            suspects.add_family(node, login.user, jobs, why, Holding().following(loose), login.seen.connection)


def _accounted_for(node: Node, login: Login) -> list[Holding]:
    announced = [session.lineage for session in node.logins.values() if session.carrier is login]
    return [*announced, *(it.holding for it in node.holders()), *(it.holding for it in node.suspects.values())]
