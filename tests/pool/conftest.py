"""Fixtures for the tests on a real pool."""

import time

import pytest

from harness import Pool, SceneNotReached, in_parallel
from scenes import (
    Outcome,
    census,
    configure,
    daemon_pid,
    harm_since,
    has_traceback,
    new_tag,
    restart_daemon,
    start_daemon,
    status_of,
    wait_census,
)

INCLUDE = "/etc/condor/config.d/99-tether.conf"
KNOBS = "/etc/condor/config.d/50-test.conf"
LOG = "/var/log/condor/TetherLog"
BEGAN = pytest.StashKey[float]()


def pytest_collection_modifyitems(items):
    """The tests on stock HTCondor come first, so that the pool is set up once."""

    def on_stock(item):
        chosen = item.callspec.params.get("outcome") if hasattr(item, "callspec") else None
        return chosen == "stock" or "stock" in item.fixturenames

    items.sort(key=lambda item: not on_stock(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    item.stash[BEGAN] = time.time()
    return (yield from _retried_only_if_harmless(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    return (yield from _retried_only_if_harmless(item))


def _retried_only_if_harmless(item):
    """run-tests retries a scene that was not reached, and a wrong kill can look like one."""
    try:
        return (yield)
    except SceneNotReached as error:
        workers = item.funcargs["pool"].workers if "pool" in item.funcargs else []
        harm = [line for host in workers for line in harm_since(host, item.stash[BEGAN])]
        if not harm:
            raise
        failure = AssertionError("\n".join([str(error), "This is not retried, since we may be the cause:", *harm]))
        failure = failure.with_traceback(error.__traceback__)
    # Out here it is not chained to the first error, which the retry would match.
    raise failure


@pytest.fixture(scope="session")
def pool(request, suite):
    with Pool(suite, site=hasattr(request, "param")) as pool:
        yield pool


@pytest.fixture
def installed(pool):
    """The pool with the package on every host, set up or not. A traceback in a daemon's log fails the test."""
    if any(in_parallel(lambda host: host.run("command -v condor-tether", check=False).returncode, pool.hosts)):
        pool.install()
    in_parallel(_clear_alarms, pool.workers)
    pool.each(f"[ ! -e {LOG} ] || : >{LOG}")
    yield pool
    pool.heal()
    in_parallel(_restore, [host for host in pool.hosts if host.up])
    pool.reset()
    logs = [done.stdout for done in pool.each(f"cat {LOG}", check=False)]
    assert not any(map(has_traceback, logs)), "\n".join(logs)


@pytest.fixture
def stock(installed):
    installed.each(f"[ ! -e {INCLUDE} ] || condor-tether setup --undo")
    return installed


@pytest.fixture
def tethered(installed):
    installed.each(f"grep -qsx 'TETHER_MODE = enforce' {INCLUDE} || condor-tether setup --mode enforce")
    in_parallel(start_daemon, [host for host in installed.workers if not _listens(host)])
    return installed


@pytest.fixture
def site(tethered):
    """Like `tethered`, on the pool that is configured like a site's."""
    return tethered


@pytest.fixture(params=[pytest.param("stock", marks=pytest.mark.usually_on("trixie")), "tethered"])
def outcome(request, pool):
    return Outcome(request.getfixturevalue(request.param), request.param == "tethered")


@pytest.fixture
def bystander(pool):
    """Alice's own logins, one on each worker and from another worker. They must outlive the test.

    Name it after the fixture that sets the pool up.
    """
    tag, everywhere = new_tag(), {host.name: 1 for host in pool.workers}
    for source, target in zip(pool.workers, [*pool.workers[1:], pool.workers[0]]):
        source.start(f"ssh {target.name} sleep {tag}", user="alice")
    wait_census(pool, tag, everywhere)
    yield tag
    assert census(pool, tag) == everywhere


def _clear_alarms(host):
    """An alarm outlasts its test by minutes, and the order of the tests differs from run to run."""
    if daemon_pid(host) and status_of(host).get("alarms"):
        restart_daemon(host)


def _listens(host):
    """After a restart of HTCondor, the slots are there before the daemon is."""
    return daemon_pid(host) and "root-socket" in host.read("/proc/net/unix")


def _restore(host):
    if pid := daemon_pid(host):
        host.run(f"kill -CONT {pid}; [ ! -e /run/condor-tether/off ] || condor-tether on", check=False)
    if host.run(f"test -e {KNOBS}", check=False).returncode == 0:
        configure([host], None)
