"""Who gets to read an alarm's text."""

from types import SimpleNamespace

import pytest

from condor_tether.daemon.alarms import Alarms
from condor_tether.daemon.journal import Journal
from condor_tether.daemon.telemetry.status import Status
from condor_tether.knobs import Settings
from unit.rig import Rig


@pytest.mark.parametrize("program_names", [False, True])
@pytest.mark.parametrize("code", ["act-failed", "cannot-tell", "peer-unreachable", "a-new-one"])
def test_an_alarm_that_may_quote_a_user_is_for_root(code, program_names):
    settings, network = Settings(program_names=program_names), SimpleNamespace(outward_addresses=[])
    host = SimpleNamespace(name="a", settings=settings, tree=None, config=SimpleNamespace(errors=[]), network=network)
    journal, parts = (
        Journal("a", lambda: settings),
        SimpleNamespace(problem="", number_programs=None, ghosts={}, port=1),
    )
    alarms = Alarms(journal, parts)
    status = Status(host, Rig("a").node, journal, alarms, parts, parts, parts, parts)
    alarms.set(code, "", "cannot read /home/alice/secret")
    assert "secret" in status.summary(for_root=True)["problem"]
    for public in (str(status.summary()), status._node_lines()):
        assert ("secret" in public, code in public or program_names) == (program_names, True)
