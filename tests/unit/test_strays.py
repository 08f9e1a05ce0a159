"""Which of a job's processes outside its slot are claimed."""

import pytest

from condor_tether.handles import Account, Pid
from condor_tether.knobs import Settings
from condor_tether.ownership.model import actions
from condor_tether.ownership.model.facts import Sighting, Survey
from condor_tether.ownership.model.policy import Policy
from unit.rig import ALICE, Rig, in_slot

SETTINGS = Settings(mode="enforce", exempt_users=("backup",), exempt_groups=("staff",))


@pytest.mark.parametrize(
    "exempt",
    [Account("root", 0), Account("mail", 8), Account("backup", 3000), Account("carol", 3001, ("staff",))],
    ids=lambda account: account.name,
)
def test_a_stray_is_exempt_by_its_own_uid_and_not_the_jobs(exempt):
    def look_up(asked):
        account = exempt if asked.user == exempt.uid else ALICE
        return Account(account.name, account.uid, account.groups, asked.groups)

    rig = Rig("a", Policy(SETTINGS), in_slot(), answers={actions.LookUpAccount: look_up})
    strays = [Sighting(Pid(20, 1), exempt.uid, parent_in="r"), Sighting(Pid(21, 1), ALICE.uid, parent_in="r")]
    rig.answers[actions.Sweep] = lambda _: Survey(outsiders=strays)
    rig.wait(SETTINGS.sweep_interval + 1)
    assert [act.roots for act in rig.seen(actions.Admit)] == [[Pid(21, 1)]]
    assert (list(rig.node.annexes), rig.node.claims, rig.node.suspects) == (["id_2001"], {}, {})
