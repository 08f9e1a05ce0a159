"""Fixtures for the tests on a real pool."""

import pytest

from harness import Pool, in_parallel

INCLUDE = "/etc/condor/config.d/99-tether.conf"
KNOBS = "/etc/condor/config.d/50-test.conf"


@pytest.fixture(scope="session")
def pool(suite):
    with Pool(suite) as pool:
        yield pool


@pytest.fixture
def installed(pool):
    """The pool with the package on every host, whether or not it is set up."""
    if any(in_parallel(lambda host: host.run("command -v condor-tether", check=False).returncode, pool.hosts)):
        pool.install()
    yield pool
    pool.heal()
    in_parallel(_drop_knobs, [host for host in pool.hosts if host.up])
    pool.reset()


@pytest.fixture
def stock(installed):
    installed.each(f"[ ! -e {INCLUDE} ] || condor-tether setup --undo")
    return installed


@pytest.fixture
def tethered(installed):
    installed.each(f"grep -qsx 'TETHER_MODE = enforce' {INCLUDE} || condor-tether setup --mode enforce")
    return installed


def _drop_knobs(host):
    if host.run(f"test -e {KNOBS}", check=False).returncode == 0:
        host.configure(None)
