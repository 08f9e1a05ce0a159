"""When the enforcer removes a leftover IPC object."""

import pytest

from condor_tether.daemon.enforcer import Enforcer
from condor_tether.handles import IpcObject
from condor_tether.linux import harm, leftovers
from condor_tether.ownership.model.actions import ClearIpc, Note
from condor_tether.ownership.model.policy import Proof
from unit.rig import ALICE, JOB, with_knobs


@pytest.mark.parametrize(("knob", "ended", "count"), [(True, "exited", 1), (False, "exited", 0), (True, "", 0)])
def test_it_takes_both_the_knob_and_the_jobs_end(monkeypatch, knob, ended, count):
    found, removed = IpcObject("shm", "1"), []
    monkeypatch.setattr(leftovers, "still_there", lambda *_: {found: False})
    monkeypatch.setattr(harm, "remove_ipc", removed.append)
    enforcer = Enforcer(lambda: with_knobs(remove_ipc=knob), lambda _: None, bool, str, "")
    enforcer.carry_out(ClearIpc([found], Proof(ALICE, JOB, ended), Note("ipc", None, {})))
    assert removed == [found] * count
