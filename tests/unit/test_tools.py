import pytest

from condor_tether.condor import tools
from condor_tether.errors import TetherError


@pytest.mark.parametrize("urgent", [True, False])
def test_a_failure_names_the_module_and_not_what_starts_it(urgent):
    with pytest.raises(TetherError, match=r"^no_such_module failed: .*No module named"):
        tools.apart("no_such_module", {}, 60, urgent)
