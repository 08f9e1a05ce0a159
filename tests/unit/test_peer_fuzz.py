"""Whatever worker m asks, answers or announces, the core goes on, and the jobs that others lead lose nothing."""

import asyncio
import contextlib
import itertools
from dataclasses import replace
from types import SimpleNamespace

import pytest

from condor_tether import codec
from condor_tether.daemon import store
from condor_tether.daemon.api.peers import PeerRequests
from condor_tether.daemon.sensors.logins import checked
from condor_tether.handles import Account
from condor_tether.ownership.model import actions, events
from condor_tether.ownership.model.facts import AttemptState
from condor_tether.ownership.model.records import Report
from condor_tether.peers import messages
from peer_fuzz import ROUNDS, Fuzzer
from unit.rig import JOB, Rig, from_job, in_slot

BOB = Account("bob", 2002)
BOBS = replace(JOB, id="2.0", user="bob@x", owner="bob", slots=["slot1@m"])
NAMES = ["id", "bobs", "a", "b", "m", "slot1@a", "slot1@b", "r", "r@a", "alice", "bob", JOB.key]


class Unanswered(Exception):
    pass


class Wire:
    address, confirmed, closed, peer = "10.0.0.3", True, False, messages.Hello("m", "boot", "nonce")

    def send(self, message):
        assert messages.parse(messages.render(message)) == message


def requests_to(rig):
    tickets = itertools.count(10_000)

    async def call(make):
        rig.feed(make(ticket := next(tickets)))
        for reply in rig.seen(actions.Reply):
            if reply.ticket == ticket:
                return reply.value
        raise Unanswered

    driver, sampler = SimpleNamespace(node=rig.node, call=call), SimpleNamespace(attend=lambda attempt: None)
    return PeerRequests(driver, sampler, SimpleNamespace(has_opened=lambda nonce: False), None)


@pytest.mark.parametrize("name", ["a", "b"], ids=["at the lead", "at a node with a rank"])
def test_no_message_breaks_the_core_or_harms_another_leads_job(name):
    bobs = from_job(BOBS, "bobs", BOB.uid)
    lies = [from_job(ended="exited"), replace(bobs, origin=replace(bobs.origin, lead="m"))]
    usual = [*(messages.Found(1, lie) for lie in lies), AttemptState("id", True, "exited"), AttemptState("bobs", True)]
    usual += [messages.Watch("id", Report()), None, None, None]

    async def history(fuzzer):
        rig = Rig(name, records=in_slot() if name == "a" else ())
        alices, requests = rig.log_in(from_job()).annex, requests_to(rig)
        for _ in range(40):
            with contextlib.suppress(codec.Malformed, Unanswered):
                message = messages.parse(fuzzer.line(fuzzer.random.choice(usual)))
                if isinstance(message, messages.Found):
                    rig.log_in(checked(message.finding, "m", Wire.address), BOB)
                elif isinstance(message, AttemptState):
                    rig.feed(events.LeadSaid("m", "boot", message))
                await requests.answer(Wire(), message)
            rig.wait(fuzzer.random.choice([0, 0, 1]))
        attempt, signals = rig.node.attempts["id"], rig.seen((actions.Signal, actions.Kill))
        assert (attempt.ended, attempt.suspended, attempt.job, alices.ending) == ("", False, JOB, False)
        assert {act.proof.account.uid for act in signals} <= {BOB.uid}
        assert attempt.reports.keys() <= {"m"}
        assert rig.node.usage_everywhere(attempt).cpu_seconds >= 0
        for saved in {action.record for action in rig.seen(actions.Save)}:
            assert saved.id.replace("_", "").isalnum()
            assert store.decode(type(saved).__name__.lower(), codec.loads(store.encode(saved))).id == saved.id
        return len(signals), len(attempt.reports)

    signals, reports = map(sum, zip(*(asyncio.run(history(Fuzzer(seed, NAMES))) for seed in range(15 * ROUNDS))))
    assert (bool(signals), bool(reports)) == (True, name == "a"), "the messages no longer get past the first look"
