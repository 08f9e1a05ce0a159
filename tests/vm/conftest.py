"""Fixtures for the tests in a VM. Each VM boots once: scenes are played on stock HTCondor, then we are installed."""

import pytest

from harness import VirtualMachine
from vm.stage import PASSWORD, Puppet, own_process

SITE = f"""set -e
echo alice:{PASSWORD} | chpasswd --crypt-method SHA256
echo KbdInteractiveAuthentication yes >/etc/ssh/sshd_config.d/interactive.conf
printf '[Login]\\nRemoveIPC=yes\\nUserStopDelaySec=1\\n' >/etc/systemd/logind.conf
systemctl reload-or-restart ssh systemd-logind
"""


def pytest_configure(config):
    config.addinivalue_line("markers", "on_stock(scene): the fixture `stock` is what scene(vm) gave on stock HTCondor")


def pytest_itemcollected(item):
    """Under pytest-xdist, one process runs all the tests of one VM."""
    special = [name for name in ("vm_v1", "vm_selinux") if name in item.fixturenames]
    machine = special[0] if special else item.callspec.params["suite"]
    item.add_marker(pytest.mark.xdist_group(machine))


@pytest.fixture(scope="session")
def stock_vm(suite):
    with VirtualMachine(suite) as machine:
        machine.n1.run(SITE)
        yield machine


@pytest.fixture(scope="session")
def played_on_stock(request, stock_vm):
    items = [item for item in request.session.items if "played_on_stock" in item.fixturenames]
    markers = [item.get_closest_marker("on_stock") for item in items if item.callspec.params["suite"] == stock_vm.suite]
    scenes = dict.fromkeys(marker.kwargs["scene"] for marker in markers if marker)
    # This keeps alice's systemd running, which each of her logins would otherwise have to start.
    own_process(stock_vm)
    return {scene: scene(stock_vm) for scene in scenes}


@pytest.fixture
def stock(request, played_on_stock):
    return played_on_stock[request.node.get_closest_marker("on_stock").kwargs["scene"]]


@pytest.fixture(scope="session")
def vm(stock_vm, played_on_stock):
    """The VM with condor-tether enforcing."""
    stock_vm.reset()
    stock_vm.install()
    stock_vm.n1.run("condor-tether setup --mode enforce", timeout=stock_vm.patience)
    return stock_vm


@pytest.fixture(scope="session")
def bystander(vm):
    return own_process(vm)


@pytest.fixture(scope="module")
def two_slots(vm, bystander):
    """A parallel job with two slots on the node."""
    puppet = Puppet(vm, machine_count=2)
    yield puppet
    puppet.remove()
