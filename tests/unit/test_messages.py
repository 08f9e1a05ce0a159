"""The parsers of both sockets, fuzzed, and the messages of other releases."""

import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from condor_tether.codec import Malformed
from condor_tether.daemon.api import server
from condor_tether.ownership.model.facts import Finding, Origin
from condor_tether.ownership.model.records import Job, Report
from condor_tether.peers import messages

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck)
)
JOB = Job("1.0", "schedd", "alice@x", "alice", ["slot1@a", "slot1@b"], parallel=True, grace=3)
SAMPLES = [
    messages.Hello("a", "boot", "nonce"),
    messages.Whose(1, "10.0.0.1 40000 10.0.0.2 22"),
    messages.Found(1, Finding("evidence", Origin("id", JOB, "a", 2001, ["a"]))),
    messages.Watch("id", Report()),
    messages.AttemptState("id", True, "exited"),
    messages.AwaitClean(2, JOB.key, 5),
]
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("message", SAMPLES, ids=lambda message: type(message).__name__)
def test_a_message_comes_back_as_it_was_sent(message):
    assert messages.parse(messages.render(message)) == message


@seeded
@given(st.sampled_from(SAMPLES), st.integers(0, 99), values)
def test_a_message_with_any_value_anywhere_is_refused_or_well_typed(sample, position, value):
    fields = json.loads(messages.render(sample))
    spots = list(places(fields))
    container, key = spots[position % len(spots)]
    container[key] = value
    with contextlib.suppress(Malformed):
        parsed = messages.parse(json.dumps(fields).encode())
        assert messages.parse(messages.render(parsed)) == parsed


@seeded
@given(st.sampled_from(SAMPLES), st.integers(0, 600), st.integers(0, 20), st.binary(max_size=8))
def test_damaged_bytes_raise_nothing_but_malformed(sample, start, length, junk):
    for parse, line in ((messages.parse, messages.render(sample)), (server.parse, b'{"v":1,"verb":"why","pid":"1"}')):
        cut = start % len(line)
        with contextlib.suppress(Malformed):
            assert parse(line[:cut] + junk + line[cut + length :])


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"[" * 100_000,
        b"\xff",
        b'{"type":"ping","id":1}',
        b'{"v":1,"type":"ping"}',
        b'{"v":1,"type":"ping","id":true}',
        b'{"v":1,"type":"ping","id":' + b"9" * 5000 + b"}",
        b'{"v":1,"type":"watch","attempt":"a","report":{"quiet_seconds":NaN}}',
    ],
    ids=lambda line: line[:50].decode("latin-1"),
)
def test_what_is_no_message_is_refused(line):
    with pytest.raises(Malformed):
        messages.parse(line)


def test_a_later_releases_fields_and_types_are_tolerated():
    assert messages.parse(b'{"v":2,"type":"ping","id":4,"colour":[]}') == messages.Ping(4)
    assert messages.parse(b'{"v":2,"type":"migrate","id":4}') == messages.CannotAnswer(4)
